"""How gpuwright's own image is built, and how it reaches the nodes."""

from typing import Annotated

from pydantic import BaseModel, BeforeValidator

from gpuwright.shared import pins
from gpuwright.shared.kube.objects import pull_secrets
from gpuwright.shared.setting import setting
from gpuwright.shared.values import Image, Registry, as_list, matching

_SecretName = Annotated[str, matching(r"[a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?", "the name of a Secret")]


class ImageSettings(BaseModel):
    base_image: Image = setting(
        pins.BASE_IMAGE,
        "The Python image that gpuwright's image is built on. The controller fetches it.",
        "images",
        "device_plugin",
        "extender",
        cluster=True,
    )
    wheelhouse: str | None = setting(
        None,
        "A folder on the controller with the wheels for gpuwright's image, used instead of pip's index.",
        "images",
        cluster=True,
    )
    image_registry: Registry | None = setting(
        None,
        "A registry and path to push gpuwright's image to, instead of loading it onto each node over SSH.",
        "images",
        "device_plugin",
        "extender",
        cluster=True,
    )
    image_pull_secrets: Annotated[tuple[_SecretName, ...], BeforeValidator(as_list)] = setting(
        (),
        "Names of Secrets with registry logins, for all of gpuwright's pods. "
        "Create them in kube-system and in gpuwright_namespace.",
        "device_plugin",
        "extender",
        "gateway",
        "workspaces",
        "verify",
        cluster=True,
    )

    def pull_secrets(self) -> dict[str, list[dict[str, str]]]:
        """Return what a pod's ``spec`` needs in order to pull with those logins."""
        return pull_secrets(self.image_pull_secrets)
