"""Where images and wheels are fetched from, and the image names that pods use."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from gpuwright.controller.formats.oci.reference import Reference


@dataclass(frozen=True)
class Route:
    """How the controller reaches registries and the package index. The URLs may hold credentials."""

    mirrors: Mapping[str, str] = field(default_factory=dict)
    registry_proxy: str | None = field(default=None, repr=False)
    wheel_index: str | None = field(default=None, repr=False)
    wheel_proxy: str | None = field(default=None, repr=False)

    def source(self, reference: Reference) -> Reference:
        return Reference.parse(mirrored(str(reference), self.mirrors), "gpuwright_image_mirrors")


DIRECT = Route()


def is_bare(image: str) -> bool:
    """Tell whether an image name has neither a tag nor a digest."""
    return ":" not in image.rpartition("/")[2]


def canonical(image: str) -> str:
    return str(Reference.parse(image, "An image setting"))


def mirrored(image: str, mirrors: Mapping[str, str]) -> str:
    """Return the image's name at its registry's mirror, or the name unchanged if there is no mirror."""
    name = Reference.parse(image, "An image setting")
    if name.registry not in mirrors:
        return image
    return str(replace(name, registry=mirrors[name.registry], tag=None if is_bare(image) else name.tag))


def bundled(image: str, registry: str | None) -> str:
    """Return the name under which an image from a bundle is loaded, or pushed to ``registry``.

    `latest` and digests are replaced by a tag. A kubelet pulls `latest` even if the node has the image, and
    Docker cannot load an image under a digest.
    """
    name = Reference.parse(image, "An image setting")
    tag = "bundled" if name.tag in (None, "latest") else name.tag
    if name.digest:
        tag = f"{tag}-{name.digest.removeprefix('sha256:')[:12]}"
    home = f"{registry}/{name.registry.lower().replace(':', '-')}" if registry else name.registry
    return f"{home}/{name.repository}:{tag}"
