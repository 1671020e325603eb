"""Fetch a package repository's signing key, and check it."""

import contextlib
from collections.abc import Callable

from gpuwright.controller.clients.remote import Remote
from gpuwright.controller.formats import openpgp
from gpuwright.controller.planning.model import SigningKey
from gpuwright.host import files
from gpuwright.shared.errors import GpuwrightError
from gpuwright.shared.redact import redact

Download = Callable[[str], bytes]


def for_host(remote: Remote, key: SigningKey) -> bytes:
    """Fetch the key through the host, so that the host's proxy and credentials apply."""

    def download(url: str) -> bytes:
        return files.decode(remote.call("download", {"url": url})["content"]) or b""

    return fetch(key, download, remote.name)


def fetch(key: SigningKey, download: Download, host: str) -> bytes:
    """Return the key in the format that its file needs, and prefer a copy that has not expired.

    If every copy has expired, the package manager decides whether it still accepts the repository.
    """
    first = key.otherwise or _checked(key, key.url, download, host)
    if not openpgp.has_expired(first):
        return first
    for url in [key.url, *key.renewals] if key.otherwise else key.renewals:
        with contextlib.suppress(GpuwrightError):  # A mirror may lack other releases.
            if not openpgp.has_expired(renewed := _checked(key, url, download, host)):
                return renewed
    return first


def _checked(key: SigningKey, url: str, download: Download, host: str) -> bytes:
    """Download one copy. apt would trust every key in the file, so it must hold only the expected one."""
    content = download(url)
    found = openpgp.fingerprints(content)
    if set(found) != {key.fingerprint}:
        raise GpuwrightError(
            f"{host}: {redact(url)} holds {' and '.join(found) or 'no key'}, where "
            f"gpuwright_{key.setting} expects {key.fingerprint}. Nothing was changed."
        )
    return content if key.armoured else openpgp.dearmour(content)
