"""How gpuwright's own image is built, and how it reaches the nodes."""

from pydantic import BaseModel

from gpuwright import pins
from gpuwright.settings.field import setting
from gpuwright.values import Image, Registry


class ImageSettings(BaseModel):
    base_image: Image = setting(
        pins.BASE_IMAGE,
        "The Python image that ours is built on. The controller fetches it.",
        "images",
        "device_plugin",
        "extender",
        cluster=True,
    )
    wheelhouse: str | None = setting(
        None,
        "A folder on the controller with our image's wheels, instead of pip's index.",
        "images",
        cluster=True,
    )
    image_registry: Registry | None = setting(
        None,
        "A registry and path to push our image to, instead of loading it onto each node over SSH.",
        "images",
        "device_plugin",
        "extender",
        cluster=True,
    )
