"""The folder on the host for each container that the library limits. The container gets it read-only.

It holds the library, `limits` for the library to read, the empty file `account` for its locks, the arbiter's
socket, the container's /etc/ld.so.preload, and `grant.json` for a plugin that restarts.
"""

import fcntl
import hashlib
import json
import logging
import os
import platform
import shutil
import struct
import time
from collections.abc import Collection
from dataclasses import asdict, dataclass
from pathlib import Path

from gpuwright.shared.errors import GpuwrightError
from gpuwright.shared.gpu import limits

log = logging.getLogger(__name__)

# limiter/build.py puts it there.
OWN_LIBRARY = Path(__file__).with_name("built") / f"{platform.machine()}.so"
PRELOAD = "ld.so.preload"
FORMAT = 1
# A new folder's pod may not be known to us yet, nor listed by the kubelet.
GRACE_SECONDS = 120
# struct flock: type, whence, start, length and PID.
_LOCK = struct.Struct("hhqqi4x")


@dataclass(frozen=True)
class Grant:
    """What one container got."""

    ids: list[str]
    # The MiB that each of its cards really has, by UUID.
    cards: dict[str, int]
    share_mib: int
    context_mib: int
    # How long it waits for a lease. It is 0 where it needs none.
    lease_seconds: int = 0
    # Its pod's namespace, name and UID, unless the pod could not be identified.
    pod: list[str] | None = None

    @property
    def name(self) -> str:
        """Its folder's name. The kubelet names no pod, but it gives the same IDs to only one at a time."""
        return hashlib.sha256(",".join(sorted(self.ids)).encode()).hexdigest()[:16]

    @property
    def owner(self) -> str:
        """What the containers of one pod have in common."""
        return self.pod[2] if self.pod else self.name

    def limits(self) -> str:
        fields = {
            "format": FORMAT,
            "share_mib": self.share_mib,
            "context_mib": self.context_mib,
            "lease_seconds": self.lease_seconds,
            # A collective operation could wait for a card whose turn never comes.
            "turns": int(len(self.cards) == 1),
        }
        return "".join(
            f"{key} {value}\n" for key, value in (*fields.items(), *(("card", c) for c in self.cards))
        )


class Grants:
    def __init__(self, root: Path, library: Path = OWN_LIBRARY) -> None:
        self.root, self._source = root, library
        self.by_name: dict[str, Grant] = {}
        for path in root.glob("*/grant.json"):
            try:
                stored = json.loads(path.read_text())
                if stored.pop("format") != FORMAT:
                    raise ValueError("it is from a newer gpuwright")
                self.by_name[path.parent.name] = Grant(**stored)
            except (OSError, ValueError, KeyError, TypeError) as error:
                log.warning("ignoring %s: %s", path, error)

    def write(self, grant: Grant) -> None:
        """Make the grant's folder, or raise GpuwrightError. A container must never start without it."""
        folder = self.root / grant.name
        try:
            if os.statvfs(self.root).f_flag & os.ST_NOEXEC:
                raise OSError(0, "its file system is mounted noexec, so programs could not load the library")
            # The arbiter's sockets are open to all, for containers of any user, but not to the host's users.
            self.root.chmod(0o700)
            folder.mkdir(exist_ok=True)
            folder.chmod(0o755)
            # A hard link keeps this version for the container, and all containers share one copy in memory.
            (folder / limits.LIBRARY).unlink(missing_ok=True)
            (folder / limits.LIBRARY).hardlink_to(self._installed_library())
            if not (folder / "account").exists():
                _replace(folder / "account", b"")
            _replace(folder / PRELOAD, f"{limits.CONTAINER_FOLDER}/{limits.LIBRARY}\n".encode())
            _replace(folder / "limits", grant.limits().encode())
            _replace(folder / "grant.json", json.dumps({"format": FORMAT, **asdict(grant)}).encode())
        except OSError as error:
            raise GpuwrightError(
                f"cannot set the container's limit up in {limits.HOST_FOLDER}: {error.strerror}"
            ) from None
        self.by_name[grant.name] = grant

    def _installed_library(self) -> Path:
        content = self._source.read_bytes()
        path = self.root / f"{hashlib.sha256(content).hexdigest()[:16]}.so"
        if not path.exists():
            _replace(path, content)
        return path

    def is_in_use(self, grant: Grant) -> bool:
        """Tell whether any of the container's processes has GPU memory."""
        try:
            with (self.root / grant.name / "account").open("rb") as account:
                answer = fcntl.fcntl(account, fcntl.F_GETLK, _LOCK.pack(fcntl.F_WRLCK, 0, 0, 0, 0))
        except FileNotFoundError:
            return False
        return bool(_LOCK.unpack(answer)[0] != fcntl.F_UNLCK)

    def prune(self, held_ids: Collection[str], live_pods: Collection[str]) -> None:
        """Delete the folders that no container can need again, and the libraries that only they had."""
        known = (grant.ids for grant in self.by_name.values() if grant.owner in live_pods)
        of_unknown_pods = set(held_ids).difference(*known)
        for name, grant in list(self.by_name.items()):
            if grant.owner in live_pods or not of_unknown_pods.isdisjoint(grant.ids):
                continue
            folder = self.root / name
            is_new = folder.exists() and time.time() - folder.stat().st_mtime < GRACE_SECONDS
            if not (is_new or self.is_in_use(grant)):
                shutil.rmtree(folder, ignore_errors=True)
                del self.by_name[name]
        for library in self.root.glob("*.so"):
            if library.stat().st_nlink == 1:
                library.unlink()


def _replace(path: Path, content: bytes) -> None:
    """Write a file that all can read. After a power cut it is whole, or as it was."""
    draft = path.with_name(f"{path.name}.new")
    with draft.open("wb") as stream:
        stream.write(content)
        stream.flush()
        os.fchmod(stream.fileno(), 0o644)
        os.fsync(stream.fileno())
    draft.replace(path)
