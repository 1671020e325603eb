"""Build the in-cluster services' image from a base in a registry, with no Docker on the controller."""

from gpuwright.controller.clients.images.archive import write_archive
from gpuwright.controller.clients.images.build import build_image
from gpuwright.controller.clients.images.publish import image_exists, push_image
from gpuwright.controller.formats.oci.model import BuiltImage
from gpuwright.controller.formats.oci.sources import image_tag

__all__ = ["BuiltImage", "build_image", "image_exists", "image_tag", "push_image", "write_archive"]
