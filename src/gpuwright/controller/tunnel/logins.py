"""How OpenSSH logs in to a workspace through a tunnel, with the host key checked."""

import hashlib
import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gpuwright.controller.formats.oci.store import default_cache
from gpuwright.controller.tunnel.forwarding import LOOPBACK
from gpuwright.shared.errors import InputError
from gpuwright.shared.guest import hostkey
from gpuwright.shared.workspaces.blueprint import Blueprint

SSH_FAILED = 255
PORTAL_ALIAS = "gpuwright-portal"


@dataclass(frozen=True)
class SshLogin:
    host: str
    options: Sequence[tuple[str, str]]

    def config(self) -> str:
        return f"Host {self.host}\n" + "".join(f"  {key} {value}\n" for key, value in self.options)

    def argv(self, words: Sequence[str], terminal: bool) -> list[str]:
        """Return the ssh command that runs ``words`` in the workspace.

        A single word is passed as a shell command line. Several words are quoted, so each arrives unchanged.
        """
        line = words[0] if len(words) == 1 else shlex.join(words)
        options = [f"-o{key}={value}" for key, value in self.options]
        return [
            "ssh",
            "-F",
            "none",
            *options,
            "-tt" if terminal else "-T",
            "-oLogLevel=ERROR",
            self.host,
            "--",
            line,
        ]


def _quoted(path: Path) -> str:
    text = str(path)
    if not text.isprintable() or "${" in text:
        raise InputError(f"ssh cannot be given the path {text!r}.")
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%") + '"'


def prepare(blueprint: Blueprint, token: str, port: int, identity: Path | None) -> SshLogin:
    host, key = blueprint.object_name, hostkey.public(token)
    known = (
        default_cache().with_name("known_hosts") / f"{host}-{hashlib.sha256(key.encode()).hexdigest()[:12]}"
    )
    known.parent.mkdir(parents=True, exist_ok=True)
    draft = known.with_suffix(f".{os.getpid()}")
    draft.write_text(f"{host} {key}\n")
    draft.replace(known)
    identities = [identity.absolute()] if identity else [Path(path) for path in blueprint.identities]
    options = [
        ("HostName", LOOPBACK),
        ("Port", str(port)),
        ("User", "root" if blueprint.spec.root else "user"),
        ("HostKeyAlias", host),
        ("UserKnownHostsFile", _quoted(known)),
        ("StrictHostKeyChecking", "yes"),
        *(("IdentityFile", _quoted(path)) for path in identities if os.path.isfile(path)),
        *([("IdentitiesOnly", "yes")] if identity else []),
    ]
    return SshLogin(host, options)


def through_portal(workspace: str, host: str, port: int, known: Path, identity: Path | None) -> SshLogin:
    """``known`` is a known_hosts file that has the portal's key under PORTAL_ALIAS."""
    options = [
        ("HostName", host),
        ("Port", str(port)),
        ("User", workspace),
        ("HostKeyAlias", PORTAL_ALIAS),
        ("UserKnownHostsFile", _quoted(known)),
        ("StrictHostKeyChecking", "yes"),
        *([("IdentityFile", _quoted(identity.absolute())), ("IdentitiesOnly", "yes")] if identity else []),
    ]
    return SshLogin(workspace, options)
