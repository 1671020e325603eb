"""The image cache: blobs by digest, and records that name them. Files are written atomically."""

import fcntl
import hashlib
import json
import os
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from gpuwright.controller.formats.oci.model import Blob, canonical_json, digest_of
from gpuwright.shared.errors import GpuwrightError

CHUNK = 1 << 20


def default_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "gpuwright" / "images"


class Store:
    def __init__(self, root: Path) -> None:
        self.root = root

    def path(self, blob: Blob) -> Path:
        return self.root / "blobs" / blob.digest.replace(":", "/")

    def has(self, blob: Blob) -> bool:
        return self.path(blob).is_file() and self.path(blob).stat().st_size == blob.size

    @contextmanager
    def working_on(self, name: str) -> Iterator[None]:
        """Lock ``name``, so that one process or greenlet builds it while the others wait for the result."""
        try:
            (self.root / "locks").mkdir(parents=True, exist_ok=True)
            with (self.root / "locks" / name).open("a") as lock:
                # Polled, because a blocking flock would also stop the greenlet that holds the lock.
                while not _try_lock(lock):
                    time.sleep(0.05)
                yield
        except OSError as error:
            raise GpuwrightError(
                f"{error.filename or self.root}: {error.strerror or error}. The image cache is {self.root}; "
                "make room there, or move it with XDG_CACHE_HOME."
            ) from None

    @contextmanager
    def draft(self) -> Iterator[IO[bytes]]:
        """Open a temporary file, which is deleted after the block unless it was passed to ``keep``."""
        path = self.root / f"draft-{uuid.uuid4().hex}"
        try:
            with path.open("x+b") as stream:
                yield stream
        finally:
            path.unlink(missing_ok=True)

    def keep(self, draft: IO[bytes], path: Path) -> None:
        draft.flush()
        os.fsync(draft.fileno())
        path.parent.mkdir(parents=True, exist_ok=True)
        os.replace(draft.name, path)

    def keep_blob(self, draft: IO[bytes], media_type: str) -> Blob:
        blob = Blob(media_type, *measure(draft))
        self.keep(draft, self.path(blob))
        return blob

    def put(self, media_type: str, content: bytes) -> Blob:
        with self.draft() as draft:
            draft.write(content)
            return self.keep_blob(draft, media_type)

    def put_expected(self, blob: Blob, chunks: Iterable[bytes]) -> bool:
        """Store the chunks if they match the blob's digest and size, and return whether they did."""
        with self.draft() as draft:
            for chunk in chunks:
                draft.write(chunk)
                if draft.tell() > blob.size:
                    return False
            if measure(draft) != (blob.digest, blob.size):
                return False
            self.keep(draft, self.path(blob))
            return True

    def record(self, name: str) -> Any:
        """Return a stored record, or None if it is missing or damaged."""
        try:
            return json.loads((self.root / "records" / name).read_bytes())
        except (FileNotFoundError, ValueError):
            return None

    def write_record(self, name: str, value: Any) -> None:
        with self.draft() as draft:
            draft.write(canonical_json(value))
            self.keep(draft, self.root / "records" / name)


def short_key(*parts: str) -> str:
    return digest_of(canonical_json(parts)).removeprefix("sha256:")[:12]


def measure(stream: IO[bytes]) -> tuple[str, int]:
    """Return the digest and size of an open file's whole content."""
    stream.seek(0)
    digest = hashlib.sha256()
    while chunk := stream.read(CHUNK):
        digest.update(chunk)
    return f"sha256:{digest.hexdigest()}", stream.tell()


def _try_lock(lock: IO[str]) -> bool:
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
