"""The pieces of an OCI image."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

INDEX = "application/vnd.oci.image.index.v1+json"
MANIFEST = "application/vnd.oci.image.manifest.v1+json"
CONFIG = "application/vnd.oci.image.config.v1+json"
LAYER = "application/vnd.oci.image.layer.v1.tar"
DOCKER_INDEX = "application/vnd.docker.distribution.manifest.list.v2+json"
DOCKER_MANIFEST = "application/vnd.docker.distribution.manifest.v2+json"


@dataclass(frozen=True)
class Blob:
    media_type: str
    digest: str
    size: int

    def descriptor(self) -> dict[str, Any]:
        return {"mediaType": self.media_type, "digest": self.digest, "size": self.size}

    @classmethod
    def described(cls, descriptor: dict[str, Any]) -> "Blob":
        return cls(descriptor["mediaType"], descriptor["digest"], descriptor["size"])


@dataclass(frozen=True)
class BuiltImage:
    """One architecture's image. Its blobs are stored in ``cache``."""

    tag: str
    architecture: str
    manifest: Blob
    config: Blob
    layers: tuple[Blob, ...]
    cache: Path

    def descriptor(self) -> dict[str, Any]:
        return self.manifest.descriptor() | {"platform": {"architecture": self.architecture, "os": "linux"}}


def manifest_of(config: Blob, layers: Sequence[Blob]) -> bytes:
    described = {"config": config.descriptor(), "layers": [layer.descriptor() for layer in layers]}
    return canonical_json({"schemaVersion": 2, "mediaType": MANIFEST, **described})


def digest_of(content: bytes) -> str:
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


def canonical_json(value: Any) -> bytes:
    return json.dumps(value, sort_keys=True, separators=(",", ":")).encode()
