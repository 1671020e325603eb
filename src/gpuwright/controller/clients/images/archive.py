"""One tar in two formats at once: an OCI layout for containerd, and manifest.json for Docker."""

import io
import tarfile
from pathlib import Path

from gpuwright.controller.formats.oci.model import INDEX, Blob, BuiltImage, canonical_json
from gpuwright.controller.formats.oci.reference import Reference
from gpuwright.controller.formats.oci.store import Store, short_key
from gpuwright.shared.errors import InputError


def write_archive(image: BuiltImage, reference: str, cache: Path | None = None) -> Path:
    """Return a cached tar that ``ctr images import`` and ``docker load`` both load as ``reference``."""
    name = Reference.parse(reference, "The image's name")
    if name.digest:
        raise InputError(f"{name}: an image is loaded under a tag, not under a digest.")
    store = Store(cache or image.cache)
    key = short_key(image.manifest.digest, str(name))
    path = store.root / "archives" / f"{image.tag}-{image.architecture}-{key}.tar"
    with store.working_on(path.name):
        if not path.is_file():
            with store.draft() as draft:
                with tarfile.open(fileobj=draft, mode="w", format=tarfile.USTAR_FORMAT) as tar:
                    _fill(tar, Store(image.cache), image, name)
                store.keep(draft, path)
    return path


def _member(blob: Blob) -> str:
    return f"blobs/{blob.digest.replace(':', '/')}"


def _fill(tar: tarfile.TarFile, store: Store, image: BuiltImage, name: Reference) -> None:
    for directory in ("blobs", "blobs/sha256"):
        entry = tarfile.TarInfo(directory)
        entry.type, entry.mode = tarfile.DIRTYPE, 0o755
        tar.addfile(entry)
    for blob in dict.fromkeys((image.manifest, image.config, *image.layers)):
        entry = tarfile.TarInfo(_member(blob))
        entry.size = blob.size
        with store.path(blob).open("rb") as stream:
            tar.addfile(entry, stream)

    names = {"io.containerd.image.name": str(name), "org.opencontainers.image.ref.name": name.tag}
    layers = [_member(layer) for layer in image.layers]
    documents = {
        "oci-layout": {"imageLayoutVersion": "1.0.0"},
        "index.json": {
            "schemaVersion": 2,
            "mediaType": INDEX,
            "manifests": [image.descriptor() | {"annotations": names}],
        },
        "manifest.json": [{"Config": _member(image.config), "RepoTags": [str(name)], "Layers": layers}],
    }
    for member, document in documents.items():
        content = canonical_json(document)
        entry = tarfile.TarInfo(member)
        entry.size = len(content)
        tar.addfile(entry, io.BytesIO(content))
