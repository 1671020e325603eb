"""Fetch the base image for one architecture, and learn which Python it holds."""

import re
from collections.abc import Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

from gpuwright.controller.clients.images.registry import Repository, open_repository
from gpuwright.controller.clients.images.wheels import Target
from gpuwright.controller.formats.oci.model import CONFIG, LAYER, MANIFEST, Blob, manifest_of
from gpuwright.controller.formats.oci.reference import Reference
from gpuwright.controller.formats.oci.route import Route
from gpuwright.controller.formats.oci.store import Store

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


def fetch_base(reference: Reference, architecture: str, store: Store, route: Route) -> Base:
    with _open(reference, "gpuwright_base_image", route) as repository:
        manifest, config = _describe(repository, reference.version, architecture)
        target = Target(_python(repository, config), architecture, _is_alpine(config))
        layers = _layers(repository, manifest, config)
        _download(repository, layers, store)
    return Base(config, layers, target)


def fetch_image(reference: Reference, architecture: str, store: Store, route: Route) -> list[Blob]:
    """Download any image, and return its manifest, configuration and layers.

    The configuration is stored byte for byte, so the image keeps its ID.
    """
    with _open(reference, "the setting that names it", route) as repository:
        manifest, config = _describe(repository, reference.version, architecture)
        blobs = [
            Blob.described(manifest["config"] | {"mediaType": CONFIG}),
            *_layers(repository, manifest, config),
        ]
        _download(repository, blobs, store)
    return [store.put(MANIFEST, manifest_of(blobs[0], blobs[1:])), *blobs]


def _open(reference: Reference, setting: str, route: Route) -> AbstractContextManager[Repository]:
    source = route.source(reference)
    setting += "" if source == reference else " or gpuwright_image_mirrors"
    return open_repository(source, setting, proxy=route.registry_proxy)


def _describe(
    repository: Repository, version: str, architecture: str
) -> tuple[dict[str, Any], dict[str, Any]]:
    manifest = _manifest(repository, version, architecture)
    config = repository.config(manifest)
    if (config["os"], config["architecture"]) != ("linux", architecture):
        found = f"{config['os']}/{config['architecture']}"
        raise repository.error(f"the image is for {found}, and a node needs linux/{architecture}")
    return manifest, config


def _layers(repository: Repository, manifest: dict[str, Any], config: dict[str, Any]) -> tuple[Blob, ...]:
    layers = tuple(_layer(repository, descriptor) for descriptor in manifest["layers"])
    if len(layers) != len(config["rootfs"]["diff_ids"]):
        raise repository.error("the image's manifest and configuration list different layers")
    return layers


def _download(repository: Repository, blobs: Iterable[Blob], store: Store) -> None:
    for blob in blobs:
        if not store.has(blob):
            repository.download(blob, store)


def linux_manifests(index: dict[str, Any]) -> dict[str, str]:
    """Return the digest for each architecture. Use the first entry, which is the most basic variant."""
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
        "the image does not set PYTHON_VERSION, so gpuwright cannot choose wheels for it",
        "Give it that variable, as the official Python images have",
    )


def _is_alpine(config: dict[str, Any]) -> bool:
    steps = (step.get("created_by") or "" for step in config.get("history") or [])
    return any("alpine-minirootfs" in step or ".python-rundeps" in step for step in steps)
