"""Fetch the base image for one architecture, and learn which Python it holds."""

import re
from dataclasses import dataclass
from typing import Any

from gpuwright.images.model import LAYER, Blob
from gpuwright.images.reference import Reference
from gpuwright.images.registry import Repository, open_repository
from gpuwright.images.store import Store
from gpuwright.images.wheels import Target

_OLDEST_PYTHON = (3, 11)
_DOCKER_LAYER = "application/vnd.docker.image.rootfs.diff.tar"
_LAYER_TYPES = {
    _DOCKER_LAYER: LAYER,
    f"{_DOCKER_LAYER}.gzip": f"{LAYER}+gzip",
    **{name: name for name in (LAYER, f"{LAYER}+gzip", f"{LAYER}+zstd")},
}


@dataclass(frozen=True)
class Base:
    config: dict[str, Any]
    layers: tuple[Blob, ...]
    target: Target


def fetch_base(reference: Reference, architecture: str, store: Store) -> Base:
    with open_repository(reference, "gpuwright_base_image") as repository:
        manifest = _manifest(repository, reference.version, architecture)
        config = repository.config(manifest)
        if (config["os"], config["architecture"]) != ("linux", architecture):
            found = f"{config['os']}/{config['architecture']}"
            raise repository.error(f"the image is for {found}, and a node needs linux/{architecture}")
        target = Target(_python(repository, config), architecture, _is_alpine(config))
        layers = tuple(_layer(repository, descriptor) for descriptor in manifest["layers"])
        if len(layers) != len(config["rootfs"]["diff_ids"]):
            raise repository.error("the image's manifest and configuration list different layers")
        for layer in layers:
            if not store.has(layer):
                repository.download(layer, store)
    return Base(config, layers, target)


def linux_manifests(index: dict[str, Any]) -> dict[str, str]:
    """The digest for each architecture. The first wins, as the plainest variant is listed first."""
    found: dict[str, str] = {}
    for entry in index["manifests"]:
        platform = entry.get("platform") or {}
        if platform.get("os") == "linux":
            found.setdefault(platform["architecture"], entry["digest"])
    return found


def _manifest(repository: Repository, version: str, architecture: str) -> dict[str, Any]:
    manifest = repository.manifest(version)
    if manifest and "manifests" in manifest:
        offered = linux_manifests(manifest)
        if architecture not in offered:
            others = ", ".join(sorted(offered)) or "other systems"
            raise repository.error(f"the image is not built for linux/{architecture}, only for {others}")
        manifest = repository.manifest(repository.checked(offered[architecture]))
    if manifest is None:
        raise repository.error("the registry has no such image")
    return manifest


def _layer(repository: Repository, descriptor: dict[str, Any]) -> Blob:
    if descriptor["mediaType"] not in _LAYER_TYPES:
        raise repository.error(f"the image has a layer of the unusable type {descriptor['mediaType']}")
    digest = repository.checked(descriptor["digest"])
    return Blob(_LAYER_TYPES[descriptor["mediaType"]], digest, int(descriptor["size"]))


def _python(repository: Repository, config: dict[str, Any]) -> str:
    for variable in reversed((config.get("config") or {}).get("Env") or []):
        if found := re.match(r"PYTHON_VERSION=(\d+)\.(\d+)", variable):
            if (int(found[1]), int(found[2])) < _OLDEST_PYTHON:
                raise repository.error(
                    f"the image has Python {found[1]}.{found[2]}, and 3.11 or later is needed"
                )
            return f"{found[1]}.{found[2]}"
    raise repository.error(
        "the image does not set PYTHON_VERSION, so there is no telling which wheels fit it",
        "Give it that variable, as the official Python images have",
    )


def _is_alpine(config: dict[str, Any]) -> bool:
    steps = (step.get("created_by") or "" for step in config.get("history") or [])
    return any("alpine-minirootfs" in step or ".python-rundeps" in step for step in steps)
