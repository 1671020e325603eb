"""Reading files for the controller, and replacing them so that a crash leaves the old or the new file."""

from __future__ import annotations

import base64
import contextlib
import os
import stat
from typing import ContextManager

from gpuwright.host.system import Failure, Json

MAX_BYTES = 1024 * 1024


def read(path: str) -> bytes | None:
    """Return the file's bytes, or None if it does not exist."""
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):
            raise Failure(f"{path} is not a regular file.")
        with open(path, "rb") as file:
            content = file.read(MAX_BYTES + 1)
    except (FileNotFoundError, NotADirectoryError):
        return None
    if len(content) > MAX_BYTES:
        raise Failure(f"{path} is larger than 1 MiB, the most that gpuwright reads.")
    return content


def encode(content: bytes | None) -> str | None:
    return None if content is None else base64.b64encode(content).decode()


def decode(text: str | None) -> bytes | None:
    return None if text is None else base64.b64decode(text)


def digest(content: bytes | None) -> str | None:
    import hashlib

    return None if content is None else hashlib.sha256(content).hexdigest()


def scratch(dir: str | None = None, prefix: str | None = None) -> ContextManager[str]:
    """Return a private temporary folder for a ``with`` block."""
    import tempfile

    return tempfile.TemporaryDirectory(dir=dir, prefix=prefix)


def ownership(path: str) -> Json:
    """Return the owner and mode that a replacement must keep. A new file gets this user and mode 0644."""
    try:
        status = os.stat(path)
    except FileNotFoundError:
        return {"uid": os.geteuid(), "gid": os.getegid(), "mode": 0o644}
    return {"uid": status.st_uid, "gid": status.st_gid, "mode": stat.S_IMODE(status.st_mode)}


def missing_parents(path: str) -> list[str]:
    """Return the folders that writing ``path`` would create, innermost first."""
    parent = os.path.dirname(path)
    return [] if os.path.isdir(parent) else [parent, *missing_parents(parent)]


def temporary_path(path: str, suffix: str) -> str:
    """Return a hidden name in the same folder as ``path``, which the kubelet and import patterns ignore."""
    folder, name = os.path.split(path)
    return os.path.join(folder, f".{name}.gpuwright-{suffix}")


def write(path: str, content: bytes, owner: Json) -> None:
    """Write a file in place and flush it to disk. Use it on a :func:`temporary_path`, then :func:`move`."""
    for folder in reversed(missing_parents(path)):
        os.mkdir(folder)
        os.chmod(folder, 0o755)
    discard(path)
    try:
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(content)
            file.flush()
            os.fchown(file.fileno(), owner["uid"], owner["gid"])
            os.fchmod(file.fileno(), owner["mode"])
            os.fsync(file.fileno())
    except OSError as error:
        discard(path)
        raise Failure(f"cannot write in {os.path.dirname(path)}: {error.strerror}.") from None


def move(source: str, path: str) -> None:
    os.rename(source, path)
    sync_folder(path)


def sync_folder(path: str) -> None:
    folder = os.open(os.path.dirname(path), os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


def replace(path: str, content: bytes, owner: Json) -> None:
    temporary = temporary_path(path, "new")
    write(temporary, content, owner)
    move(temporary, path)


def discard(path: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(path)
