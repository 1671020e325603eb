"""Choosing replacements for the images that the operator's resources name."""

import re
from typing import Any

from gpuwright.controller.migration.documents import Fields
from gpuwright.shared import pins

_STOCK_KERNEL = re.compile(
    r"(?P<repository>(.*/)?(elyra/|(skai-x|kubeflow-oteam)/jupyter-)kernel-(?P<kind>[a-z-]+))"
    r":(?P<major>\d+)\.[\w.-]+(@.+)?"
)
# The kinds of stock kernel that the default image cannot replace, with their languages.
_SPECIAL = {"r": "r", "spark-r": "r", "scala": "scala", "spark-py": "python"}
# Jupyter's images have not been updated on Docker Hub since 2023.
_OLD_NOTEBOOK = re.compile(r"(docker\.io/)?jupyter/(?P<stack>[\w-]+)-notebook(:.*)?")
# The kernel specs that come with the operator's gateway, and so have no resource, with their languages.
BUILT_IN_KERNELS = {
    "python_kubernetes": "python",
    "python_tf_kubernetes": "python",
    "python_tf_gpu_kubernetes": "python",
    "r_kubernetes": "r",
    "scala_kubernetes": "scala",
}


def kernel_keys(image: str, language: str, spec: Fields) -> dict[str, Any]:
    """Return a kernel's ``image`` and ``language``. Each is empty if the default applies."""
    stock = _STOCK_KERNEL.fullmatch(image)
    kind, is_old = (stock["kind"], int(stock["major"]) < 3) if stock else ("", False)
    language = re.sub(r"^python ?3$", "python", language) or _SPECIAL.get(kind, "python")
    if stock and is_old and kind in _SPECIAL:
        new = f"{stock['repository']}:{pins.GATEWAY_VERSION}"
        spec.warn("image", f"{image} predates Enterprise Gateway 3. {new} replaces it.")
        image = new
    elif is_old or kind == "tf-gpu-py":
        fault = "predates Enterprise Gateway 3" if is_old else "has a TensorFlow that finds no GPU"
        spec.warn("image", f"{image} {fault}. gpuwright_kernel_image replaces it.")
        image = ""
    elif image and not stock:
        needs = "has ipykernel" if language == "python" else "starts the launcher of Enterprise Gateway 3"
        spec.warn("image", f"check that {image} {needs}, and works as user 1000.")
    if not image and language in ("r", "scala"):
        image = f"docker.io/elyra/kernel-{language}:{pins.GATEWAY_VERSION}"
        spec.warn("image", f"the default image runs only Python, so this kernel gets {image}.")
    return {"image": image, "language": "" if language == "python" else language}


def server_image(image: str, spec: Fields) -> str:
    """Return a notebook server's image, or an empty string if the default applies."""
    if _OLD_NOTEBOOK.fullmatch(image):
        spec.warn("template", f"{image} is no longer updated. gpuwright_jupyter_image replaces it.")
        return ""
    if image:
        spec.warn("template", f"check that {image} has `jupyter lab` 3 or later, for user 1000.")
    return image


def image_for_code(image: str) -> str:
    """Return the kernel image for a notebook that ran its code in ``image``. Empty means the default."""
    old = _OLD_NOTEBOOK.fullmatch(image)
    if not old:
        return image
    if old["stack"] in ("base", "minimal", "tensorflow"):
        return ""
    if old["stack"] == "pytorch":
        return "pytorch"
    return pins.JUPYTER_IMAGE.replace("/base-", f"/{old['stack']}-")
