"""Image layers, and images written straight into the storage of Debian's docker-registry."""

import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from gpuwright.lab.build.cache import Cache
from gpuwright.lab.system import run, write

_MEDIA = "application/vnd.oci.image"


@dataclass(frozen=True)
class Layer:
    """A tar file. It is not compressed, because unpacking is what makes a local pull slow."""

    path: Path
    sha256: str


@dataclass(frozen=True)
class Image:
    """``name`` is ``repository:tag`` without a registry. ``config`` has the keys of an OCI configuration."""

    name: str
    layers: tuple[Layer, ...]
    config: dict[str, object]


def layer(cache: Cache, name: str, inputs: object, fill: Callable[[Path], object]) -> Layer:
    """Return a layer of the files that ``fill`` puts in an empty directory."""

    def build(directory: Path) -> None:
        stage, archive = directory / "stage", directory / "layer.tar"
        stage.mkdir()
        fill(stage)
        run("tar", "--numeric-owner", "--sort=name", "-cf", archive, "-C", stage, *sorted(os.listdir(stage)))
        shutil.rmtree(stage)
        with archive.open("rb") as stream:
            write(directory / "sha256", hashlib.file_digest(stream, "sha256").hexdigest())

    directory = cache.get(f"layer-{name}", inputs, build)
    return Layer(directory / "layer.tar", (directory / "sha256").read_text())


def publish(storage: Path, architecture: str, images: Iterable[Image]) -> None:
    """Write images into a registry's storage. Hard links make this fast, and keep pushes out of the cache."""
    platform = {"architecture": architecture, "os": "linux"}
    for image in images:
        name, tag = image.name.split(":")
        repository = _Repository(storage / "docker/registry/v2", name)
        rootfs = {"type": "layers", "diff_ids": [f"sha256:{item.sha256}" for item in image.layers]}
        config = {**platform, "config": image.config, "rootfs": rootfs}
        manifest = repository.add_manifest(
            "manifest",
            config=repository.add_json("config", config, "_layers"),
            layers=[repository.add_layer(item) for item in image.layers],
        )
        # Official images are indexes over several platforms, so clients get to walk one here too.
        index = repository.add_manifest("index", manifests=[{**manifest, "platform": platform}])
        write(repository.directory / f"_manifests/tags/{tag}/current/link", str(index["digest"]))


class _Repository:
    def __init__(self, root: Path, name: str) -> None:
        self._blobs = root / "blobs/sha256"
        self.directory = root / "repositories" / name

    def add_layer(self, item: Layer) -> dict[str, object]:
        blob = self._link(item.sha256, "_layers")
        if not blob.exists():
            blob.hardlink_to(item.path)
        return _descriptor(f"{_MEDIA}.layer.v1.tar", blob)

    def add_manifest(self, kind: str, **fields: object) -> dict[str, object]:
        document = {"schemaVersion": 2, "mediaType": f"{_MEDIA}.{kind}.v1+json", **fields}
        return self.add_json(kind, document, "_manifests/revisions")

    def add_json(self, kind: str, document: object, section: str) -> dict[str, object]:
        data = json.dumps(document).encode()
        blob = self._link(hashlib.sha256(data).hexdigest(), section)
        blob.write_bytes(data)
        return _descriptor(f"{_MEDIA}.{kind}.v1+json", blob)

    def _link(self, sha256: str, section: str) -> Path:
        write(self.directory / section / "sha256" / sha256 / "link", f"sha256:{sha256}")
        blob = self._blobs / sha256[:2] / sha256 / "data"
        blob.parent.mkdir(parents=True, exist_ok=True)
        return blob


def _descriptor(media_type: str, blob: Path) -> dict[str, object]:
    return {"mediaType": media_type, "digest": f"sha256:{blob.parent.name}", "size": blob.stat().st_size}
