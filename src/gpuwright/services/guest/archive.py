"""A home as a tar archive: writing one, unpacking one, and a digest with which two homes are compared."""

import gzip
import hashlib
import io
import json
import os
import shutil
import stat
import tarfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

from gpuwright.shared.errors import GpuwrightError
from gpuwright.shared.guest import backups

_STAGING = ".gpuwright-restore"


def _walk(path: Path) -> Iterator[tuple[Path, os.stat_result]]:
    """Yield the files, folders and links at and below a path, in a fixed order. No link is followed."""
    pending = [path]
    while pending:
        try:
            about = (current := pending.pop()).lstat()
            if stat.S_ISDIR(about.st_mode):
                pending += sorted(current.iterdir(), reverse=True)
        except FileNotFoundError:  # The workspace may be running.
            continue
        if stat.S_IFMT(about.st_mode) in (stat.S_IFDIR, stat.S_IFREG, stat.S_IFLNK):
            yield current, about


def write(home: Path, stream: IO[bytes]) -> None:
    with gzip.GzipFile(fileobj=stream, mode="wb", compresslevel=1) as packed:
        archive = tarfile.open(fileobj=packed, mode="w|")  # noqa: SIM115 (After an error it must stay unfinished.)
        for path, _ in _walk(home):
            try:
                archive.add(path, str(backups.TOP / path.relative_to(home)), recursive=False)
            except FileNotFoundError:
                continue
        manifest = json.dumps({"format": backups.FORMAT, "entries": len(archive.getmembers())}).encode()
        entry = tarfile.TarInfo(backups.MANIFEST)
        entry.size, entry.mtime = len(manifest), int(time.time())
        archive.addfile(entry, io.BytesIO(manifest))
        archive.close()


def unpack(stream: IO[bytes], folder: Path, owner: tuple[int, int] | None = None) -> Path:
    """Unpack an archive into a new folder, and return the home in it. ``owner`` replaces all owners."""

    def checked(entry: tarfile.TarInfo, target: str) -> tarfile.TarInfo:
        tarfile.tar_filter(entry, target)
        if entry.islnk():
            tarfile.data_filter(entry, target)
        uid, gid = owner or (entry.uid, entry.gid)
        return entry.replace(mode=entry.mode & 0o3777, uid=uid, gid=gid, uname="", gname="", deep=False)

    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(0o700)
    try:
        with backups.opened(stream) as (archive, entries):
            archive.extractall(folder, entries, numeric_owner=True, filter=checked)
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    return folder / backups.TOP


def restore(stream: IO[bytes], home: Path) -> str:
    """Put an archive's files into a home. Return the folder that has what they replaced, or ""."""
    about = home.stat()
    owner = (about.st_uid, about.st_gid) if os.getuid() == 0 else (os.getuid(), os.getgid())
    restored, aside = (
        unpack(stream, home / _STAGING, owner),
        home / time.strftime("before-restore-%Y%m%d-%H%M%S"),
    )
    for path in restored.iterdir():
        if os.path.lexists(home / path.name):
            aside.mkdir(0o700, exist_ok=True)
            os.chown(aside, *owner)
            (home / path.name).rename(aside / path.name)
        path.rename(home / path.name)
    shutil.rmtree(home / _STAGING)
    return aside.name if aside.exists() else ""


def digest(home: Path) -> str:
    """Return a digest of every entry's name, kind, permissions, owner and content."""
    whole = hashlib.sha256()
    for path, about in _walk(home):
        content = os.readlink(path) if stat.S_ISLNK(about.st_mode) else ""
        if stat.S_ISREG(about.st_mode):
            with path.open("rb") as file:
                content = hashlib.file_digest(file, "sha256").hexdigest()
        mode = about.st_mode & ~(stat.S_ISUID | stat.S_ISGID)
        whole.update(
            json.dumps([str(path.relative_to(home)), mode, about.st_uid, about.st_gid, content]).encode()
        )
    return whole.hexdigest()


def adopt(stream: IO[bytes], home: Path, original_digest: Callable[[], str]) -> None:
    """Unpack an archive as the folder ``home``, if the files on the disk then match the original's."""
    staging = home.with_name(f"{home.name}.moving")
    copy = unpack(stream, staging)
    try:
        os.sync()
        if digest(copy) != original_digest():
            raise GpuwrightError("the copy differs from the original")
        if home.exists() and any(home.iterdir()):
            home.rename(home.with_name(f"{home.name}.before-{time.strftime('%Y%m%d-%H%M%S')}"))
        copy.replace(home)
        os.sync()
    finally:
        shutil.rmtree(staging, ignore_errors=True)
