"""The format of a home's backup: a tar.gz with the folder `home`, and a manifest as its last entry."""

import contextlib
import gzip
import json
import tarfile
import zlib
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import IO

from gpuwright.shared.errors import InputError

FORMAT = 1
TOP = PurePosixPath("home")
MANIFEST = "gpuwright-backup.json"


@contextlib.contextmanager
def opened(stream: IO[bytes]) -> Iterator[tuple[tarfile.TarFile, Iterator[tarfile.TarInfo]]]:
    """Yield the archive and the home's entries. Reading those to the end checks that the backup is whole."""
    try:
        with (
            gzip.GzipFile(fileobj=stream, mode="rb") as unpacked,
            tarfile.open(fileobj=unpacked, mode="r|") as archive,
        ):
            yield archive, _entries(archive)
            while unpacked.read(1 << 20):  # gzip's checksum comes last.
                pass
    except (tarfile.TarError, gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"it is damaged, or is not a backup of a home: {error}") from None


def _entries(archive: tarfile.TarFile) -> Iterator[tarfile.TarInfo]:
    for count, entry in enumerate(archive):
        if entry.name == MANIFEST and (file := archive.extractfile(entry)):
            _check_manifest(file.read(1000), count)
            return
        path = PurePosixPath(entry.name)
        is_plain = entry.isdir() or (count and (entry.isreg() or entry.issym() or entry.islnk()))
        if (
            not (is_plain and path.is_relative_to(TOP) and (count == 0) == (path == TOP))
            or ".." in path.parts
        ):
            raise InputError(f"it is not a backup of a home: it has the entry {entry.name[:80]!r}")
        yield entry
    raise InputError("it is cut short, or was not made by `gpuwright workspace backup`")


def _check_manifest(text: bytes, entries: int) -> None:
    try:
        manifest = json.loads(text)
        if manifest["format"] != FORMAT:
            raise InputError("it was made by a newer gpuwright")
        if manifest["entries"] != entries or not entries:
            raise InputError(f"it should have {manifest['entries']} entries, and has {entries}")
    except (KeyError, TypeError, ValueError):
        raise InputError(f"its {MANIFEST} is damaged") from None


def check(stream: IO[bytes]) -> tuple[int, int]:
    """Read a whole backup, and return the number of its files and their bytes."""
    with opened(stream) as (_, entries):
        sizes = [entry.size for entry in entries if not entry.isdir()]
    return len(sizes), sum(sizes)
