"""Layers whose bytes depend on their files' names and contents alone."""

import gzip
import io
import shutil
import tarfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import PurePosixPath

from gpuwright.controller.formats.oci.model import LAYER, Blob
from gpuwright.controller.formats.oci.store import Store, measure

PREFIX = "/opt/gpuwright"


@dataclass(frozen=True)
class Layer:
    blob: Blob
    # The digest of the uncompressed tar, by which the image's configuration names the layer.
    diff_id: str


def write_layer(store: Store, files: Mapping[str, bytes]) -> Layer:
    """Put the files below ``PREFIX``, owned by root and readable by all."""
    contents = {PurePosixPath(PREFIX.lstrip("/"), name): content for name, content in files.items()}
    directories = {parent for path in contents for parent in path.parents[:-1]}
    with store.draft() as plain, store.draft() as packed:
        with tarfile.open(fileobj=plain, mode="w", format=tarfile.PAX_FORMAT) as tar:
            for path in sorted(contents.keys() | directories):
                entry = tarfile.TarInfo(str(path))
                if path in contents:
                    entry.size = len(contents[path])
                    tar.addfile(entry, io.BytesIO(contents[path]))
                else:
                    entry.type, entry.mode = tarfile.DIRTYPE, 0o755
                    tar.addfile(entry)
        diff_id, _ = measure(plain)
        plain.seek(0)
        with gzip.GzipFile(filename="", fileobj=packed, mode="wb", compresslevel=6, mtime=0) as compressor:
            shutil.copyfileobj(plain, compressor)
        return Layer(store.keep_blob(packed, f"{LAYER}+gzip"), diff_id)
