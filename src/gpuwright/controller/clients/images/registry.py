"""One repository, over the registry API."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import httpx

from gpuwright.controller.clients.images.session import Session, reason_in
from gpuwright.controller.formats.oci.model import (
    DOCKER_INDEX,
    DOCKER_MANIFEST,
    INDEX,
    MANIFEST,
    Blob,
    digest_of,
)
from gpuwright.controller.formats.oci.reference import DIGEST, Reference
from gpuwright.controller.formats.oci.store import CHUNK, Store

_ACCEPT = {"Accept": ", ".join((INDEX, DOCKER_INDEX, MANIFEST, DOCKER_MANIFEST))}
_MAX_DOCUMENT = 4 << 20
_DOWNLOAD_ATTEMPTS = 3


@contextmanager
def open_repository(
    reference: Reference, setting: str, actions: str = "pull", proxy: str | None = None
) -> Iterator["Repository"]:
    """Open a repository.

    In the block, a network failure or a bad reply raises an error naming ``setting``.
    """
    with ExitStack() as resources:
        session = Session(reference, setting, actions, resources, proxy)
        try:
            yield Repository(session)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            private_ca = "CERTIFICATE_VERIFY_FAILED" in str(error)
            cause = str(error).rstrip(".") or type(error).__name__
            through = " through gpuwright_registry_proxy" if proxy else ""
            raise session.error(
                f"cannot reach {reference.endpoint}{through}: {cause}",
                "Name its certificate authority in SSL_CERT_FILE" if private_ca else "Check the network",
            ) from None
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise session.error("the registry's reply is not a Docker or OCI image") from error


class Repository:
    def __init__(self, session: Session) -> None:
        self._session = session
        self.error = session.error

    def _url(self, path: str) -> httpx.URL:
        return self._session.root.join(f"/v2/{self._session.reference.repository}/{path}")

    def _check(self, response: httpx.Response, doing: str) -> None:
        if response.is_success:
            return
        said = reason_in(response)
        if response.status_code in (401, 403):
            raise self._session.refused(said)
        if response.status_code == 429:
            raise self.error(f"the registry's rate limit is reached{said}", "Wait or log in")
        raise self.error(f"the registry answered HTTP {response.status_code} when {doing}{said}")

    def _document(self, response: httpx.Response, digest: str | None) -> dict[str, Any]:
        content = b""
        for chunk in response.iter_bytes():
            content += chunk
            if len(content) > _MAX_DOCUMENT:
                raise self.error("the registry sent a manifest or configuration of over 4 MiB")
        if digest and digest_of(content) != digest:
            raise self.error(f"the registry's content does not match its digest {digest}")
        return dict(json.loads(content))

    def manifest(self, version: str) -> dict[str, Any] | None:
        """Return the manifest or index for a tag or digest, or None if there is none."""
        with closing(self._session.request("GET", self._url(f"manifests/{version}"), _ACCEPT)) as response:
            # Docker Hub and Harbor deny a repository that does not exist yet, even to its owner.
            if response.status_code == 404 or (response.status_code == 401 and self._session.holds_token):
                return None
            self._check(response, "asked for the manifest")
            return self._document(response, version if DIGEST.fullmatch(version) else None)

    def config(self, manifest: dict[str, Any]) -> dict[str, Any]:
        digest = self.checked(manifest["config"]["digest"])
        with closing(self._session.request("GET", self._url(f"blobs/{digest}"))) as response:
            self._check(response, "asked for the image's configuration")
            return self._document(response, digest)

    def checked(self, digest: str) -> str:
        """Return a digest from the registry, after checking that it is safe in a URL and as a file name."""
        if not DIGEST.fullmatch(digest):
            raise self.error("the image has a digest that is not SHA-256")
        return digest

    def download(self, blob: Blob, store: Store) -> None:
        url = self._url(f"blobs/{self.checked(blob.digest)}")
        for remaining in reversed(range(_DOWNLOAD_ATTEMPTS)):
            try:
                with closing(self._session.request("GET", url)) as response:
                    if response.is_server_error and remaining:
                        continue
                    self._check(response, f"asked for the layer {blob.digest}")
                    if not store.put_expected(blob, response.iter_bytes(CHUNK)):
                        raise self.error(f"the layer {blob.digest} does not match its digest")
                    return
            except (httpx.ReadError, httpx.RemoteProtocolError):
                if not remaining:
                    raise

    def upload(self, blob: Blob, path: Path) -> None:
        with closing(self._session.request("HEAD", self._url(f"blobs/{blob.digest}"))) as response:
            if response.is_success:
                return
        with closing(self._session.request("POST", self._url("blobs/uploads/"))) as response:
            self._check(response, "starting an upload")
            target = response.url.join(response.headers["location"])
        # The query is the registry's signed state, so it goes back exactly as it came.
        url = target.copy_with(
            query=b"&".join(filter(None, (target.query, f"digest={blob.digest}".encode())))
        )
        headers = {"Content-Type": "application/octet-stream", "Content-Length": str(blob.size)}
        with closing(self._session.request("PUT", url, headers, lambda: _chunks(path))) as response:
            self._check(response, f"given the layer {blob.digest}")

    def put_manifest(self, version: str, media_type: str, content: bytes) -> None:
        headers = {"Content-Type": media_type, "Content-Length": str(len(content))}
        url = self._url(f"manifests/{version}")
        with closing(self._session.request("PUT", url, headers, lambda: [content])) as response:
            self._check(response, "given the manifest")


def _chunks(path: Path) -> Iterator[bytes]:
    with path.open("rb") as stream:
        while chunk := stream.read(CHUNK):
            yield chunk
