"""Push our image to the operator's registry. httpx is imported on first use, because it is slow to load."""

from collections.abc import Sequence

from gpuwright.controller.formats.oci.model import INDEX, MANIFEST, BuiltImage, canonical_json
from gpuwright.controller.formats.oci.reference import Reference
from gpuwright.controller.formats.oci.store import Store
from gpuwright.shared.errors import InputError

_SETTING = "gpuwright_image_registry"


def push_image(images: Sequence[BuiltImage], reference: str, proxy: str | None = None) -> None:
    """Push the images under one index. Architectures that the tag already has stay in it."""
    from gpuwright.controller.clients.images.registry import open_repository

    name = Reference.parse(reference, _SETTING)
    if name.digest or not images:
        raise InputError(f"{name}: a push takes a tag and at least one image. Check {_SETTING}.")
    with open_repository(name, _SETTING, "pull,push", proxy) as repository:
        # A run under --limit may see only some of the cluster's architectures.
        present = (repository.manifest(name.version) or {}).get("manifests", [])
        entries = {entry["platform"]["architecture"]: entry for entry in present if "platform" in entry}
        for image in images:
            store = Store(image.cache)
            for blob in (*image.layers, image.config):
                repository.upload(blob, store.path(blob))
            repository.put_manifest(image.manifest.digest, MANIFEST, store.path(image.manifest).read_bytes())
            entries[image.architecture] = image.descriptor()
        index = {
            "schemaVersion": 2,
            "mediaType": INDEX,
            "manifests": [entries[key] for key in sorted(entries)],
        }
        repository.put_manifest(name.version, INDEX, canonical_json(index))


def image_exists(reference: str, architectures: Sequence[str], proxy: str | None = None) -> bool:
    """Tell whether the registry holds the image for all of the architectures."""
    from gpuwright.controller.clients.images.base import linux_manifests
    from gpuwright.controller.clients.images.registry import open_repository

    name = Reference.parse(reference, _SETTING)
    with open_repository(name, _SETTING, proxy=proxy) as repository:
        manifest = repository.manifest(name.version)
        if manifest is None:
            return False
        if "manifests" in manifest:
            return set(architectures) <= linux_manifests(manifest).keys()
        return set(architectures) <= {repository.config(manifest)["architecture"]}
