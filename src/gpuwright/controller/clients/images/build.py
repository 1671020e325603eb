"""Append the wheels and the services' sources to a base image."""

import copy
from pathlib import Path
from typing import Any

from gpuwright import __version__
from gpuwright.controller.clients.images.layer import PREFIX, Layer, write_layer
from gpuwright.controller.clients.images.wheels import MACHINES, Target, wheel_files
from gpuwright.controller.formats.oci.model import (
    CONFIG,
    MANIFEST,
    Blob,
    BuiltImage,
    canonical_json,
    manifest_of,
)
from gpuwright.controller.formats.oci.reference import Reference
from gpuwright.controller.formats.oci.route import DIRECT, Route
from gpuwright.controller.formats.oci.sources import REQUIREMENTS, image_tag, shipped_sources
from gpuwright.controller.formats.oci.store import Store, default_cache, short_key
from gpuwright.shared.errors import InputError

# numpy's OpenBLAS, which nothing here calls, would start a thread for each core of the host.
ENVIRONMENT = {"PYTHONUNBUFFERED": "1", "OPENBLAS_NUM_THREADS": "1"}


def build_image(
    base: str,
    architecture: str,
    *,
    wheelhouse: Path | None = None,
    cache: Path | None = None,
    route: Route = DIRECT,
) -> BuiltImage:
    """Build the image, or return it from the cache without using the network."""
    if architecture not in MACHINES:
        raise InputError(
            f"No image can be built for {architecture}; gpuwright supports {' and '.join(MACHINES)}."
        )
    store = Store(cache or default_cache())
    tag = image_tag(base)
    name = f"image-{tag}-{architecture}"
    with store.working_on(name):
        blobs = [Blob.described(descriptor) for descriptor in store.record(name) or []]
        if not blobs or not all(map(store.has, blobs)):
            blobs = _build(
                store, Reference.parse(base, "gpuwright_base_image"), architecture, wheelhouse, route
            )
            store.write_record(name, [blob.descriptor() for blob in blobs])
    manifest, config, *layers = blobs
    return BuiltImage(tag, architecture, manifest, config, tuple(layers), store.root)


def _build(
    store: Store, reference: Reference, architecture: str, wheelhouse: Path | None, route: Route
) -> list[Blob]:
    """Build the image, and return its manifest, configuration and layers."""
    # Imported here, so that asking for a tag or a cached image does not load httpx.
    from gpuwright.controller.clients.images.base import fetch_base

    base = fetch_base(reference, architecture, store, route)
    added = {
        "wheels": _wheel_layer(store, base.target, wheelhouse, route),
        "sources": write_layer(store, shipped_sources()),
    }
    config = store.put(CONFIG, canonical_json(_configure(base.config, added, reference)))
    layers = [*base.layers, *(layer.blob for layer in added.values())]
    return [store.put(MANIFEST, manifest_of(config, layers)), config, *layers]


def _wheel_layer(store: Store, target: Target, wheelhouse: Path | None, route: Route) -> Layer:
    name = f"wheels-{short_key(str(target), REQUIREMENTS.read_text())}"
    with store.working_on(name):
        if (record := store.record(name)) and store.has(blob := Blob.described(record)):
            return Layer(blob, record["diffID"])
        layer = write_layer(store, wheel_files(target, wheelhouse, route))
        store.write_record(name, layer.blob.descriptor() | {"diffID": layer.diff_id})
        return layer


def _configure(base: dict[str, Any], added: dict[str, Layer], reference: Reference) -> dict[str, Any]:
    config = copy.deepcopy(base)
    runtime = config["config"]
    variables = {name: value for name, _, value in (item.partition("=") for item in runtime["Env"])}
    variables["PYTHONPATH"] = ":".join(filter(None, (PREFIX, variables.get("PYTHONPATH"))))
    variables |= ENVIRONMENT
    runtime["Env"] = [f"{name}={value}" for name, value in variables.items()]
    runtime["Labels"] = (runtime.get("Labels") or {}) | {
        "org.opencontainers.image.title": "gpuwright",
        "org.opencontainers.image.version": __version__,
        "org.opencontainers.image.base.name": str(reference),
    }
    config["rootfs"]["diff_ids"] += [layer.diff_id for layer in added.values()]
    # A history must account for every layer or be absent.
    if config.get("history"):
        created = config.get("created") or "1970-01-01T00:00:00Z"
        config["history"] += [{"created": created, "created_by": f"gpuwright: {name}"} for name in added]
    return config
