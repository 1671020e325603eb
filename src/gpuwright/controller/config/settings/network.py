"""Settings for proxies, mirrors and the bundle."""

import re
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, PrivateAttr

from gpuwright.controller.formats.oci.reference import HUB, HUB_ALIASES
from gpuwright.controller.formats.oci.route import Route, bundled, is_bare, mirrored
from gpuwright.shared.setting import setting
from gpuwright.shared.values import Image, Registry, Url, as_list, as_text_mapping
from gpuwright.shared.workspaces.pod_keys import FRAMEWORKS

_HOST = r"([a-z0-9-]+(\.[a-z0-9-]+)+|localhost|[a-z0-9-]+(?=:))(:\d{1,5})?"


def _proxy(value: str) -> str:
    found = re.fullmatch(r"https?://([^/@]+@)?([\w.-]+|\[[0-9a-fA-F:]+\])(:(\d{1,5}))?", value)
    if not found or int(found[4] or 0) > 65535:
        raise ValueError("expected http://[USER:PASSWORD@]HOST[:PORT], with @ and / in a password escaped")
    return value


def _trimmed(value: Any) -> Any:
    value = as_text_mapping(value)
    if not isinstance(value, Mapping):
        return value
    return {str(key).strip().rstrip("/").lower(): str(item).strip() for key, item in value.items()}


def _mirrors(given: dict[str, str]) -> dict[str, str]:
    """Check the host names, and store Docker Hub's mirror under one name.

    A host needs a dot or a port. Otherwise a runtime would read it as a Docker Hub user name.
    """
    if not all(
        re.fullmatch(_HOST, one) for pair in given.items() for one in (pair[0], pair[1].split("/")[0])
    ):
        raise ValueError(
            "expected registries' hosts with their mirrors, such as nvcr.io: mirror.example/nvcr"
        )
    return {HUB if registry in HUB_ALIASES else registry: mirror for registry, mirror in given.items()}


Proxy = Annotated[Url, AfterValidator(_proxy)]
Mirrors = Annotated[dict[str, Registry], BeforeValidator(_trimmed), AfterValidator(_mirrors)]


class NetworkSettings(BaseModel):
    package_proxy: Proxy | None = setting(None, "The proxy through which a host fetches packages and keys.")
    wheel_index: Url | None = setting(
        None,
        "The Python package index for the wheels of gpuwright's image, instead of pip's default.",
        "images",
        cluster=True,
    )
    wheel_proxy: Proxy | None = setting(
        None, "The proxy through which the controller fetches wheels.", "images", cluster=True
    )
    image_mirrors: Mirrors = setting(
        {}, "A mirror, as host and path, for each registry. Images are renamed to use it.", cluster=True
    )
    registry_proxy: Proxy | None = setting(
        None, "The proxy through which the controller reaches registries.", cluster=True
    )
    bundle: str | None = setting(
        None, "A folder from `gpuwright bundle`. Packages and images then come only from it.", cluster=True
    )
    bundle_images: Annotated[tuple[Image, ...], BeforeValidator(as_list)] = setting(
        (),
        "Extra images to put in a bundle and deliver to GPU nodes, such as those of your own pods.",
        "images",
        cluster=True,
    )

    _given: Any = PrivateAttr(None)

    @property
    def route(self) -> Route:
        return Route(self.image_mirrors, self.registry_proxy, self.wheel_index, self.wheel_proxy)

    @property
    def as_given(self) -> Self:
        """The settings with the inventory's image names, before renaming for a mirror or a bundle."""
        return self._given or self

    def name_for(self, image: str, joining: bool = False) -> str:
        """Return the name that pods and nodes use for an image. All renaming is decided here.

        With a bundle, an image needed for ``joining`` is loaded onto the node, even if the other images are
        pushed to a registry.
        """
        if self.bundle:
            return bundled(image, None if joining else getattr(self, "image_registry", None))
        return mirrored(image, self.image_mirrors)

    def located(self) -> Self:
        """Return the settings with every image that a node runs renamed by :meth:`name_for`."""
        if not (self.bundle or self.image_mirrors):
            return self
        renamed: Self = _renamed("", self, self.name_for)
        renamed._given = self
        return renamed


def _renamed(key: str, value: Any, rename: Callable[..., str]) -> Any:
    """Return ``value`` with every field named `image` or `*_image` renamed, at any depth.

    `base_image` keeps its name, because only the controller pulls it.
    """
    if isinstance(value, BaseModel):
        fields = {name: _renamed(name, item, rename) for name, item in value}
        return value.model_copy(
            update={name: item for name, item in fields.items() if item != vars(value)[name]}
        )
    if isinstance(value, dict):
        return {name: _renamed("", item, rename) for name, item in value.items()}
    if key == "kubernetes_image_repository":
        return rename(f"{value}/kubernetes/pause:0", joining=True).removesuffix("/kubernetes/pause:0")
    if not isinstance(value, str) or key.rpartition("_")[2] != "image" or key == "base_image":
        return value
    if key == "image" and value in FRAMEWORKS:  # An alias for a setting that is renamed separately.
        return value
    if key == "scheduler_image" and is_bare(value):  # The cluster's version becomes its tag.
        return rename(f"{value}:0").removesuffix(":0")
    return rename(value)
