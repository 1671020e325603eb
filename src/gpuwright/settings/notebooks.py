"""The gateway and its kernels."""

from pydantic import BaseModel

from gpuwright import pins
from gpuwright.settings.field import setting
from gpuwright.values import Image, Label, Number


class NotebookSettings(BaseModel):
    gateway: bool = setting(True, "Run the Jupyter gateway.", "gateway", "verify", cluster=True)
    namespace: Label = setting(
        "gpuwright", "The namespace of the gateway and its kernels.", "gateway", "verify", cluster=True
    )
    gateway_image: Image = setting(
        pins.GATEWAY_IMAGE, "The image of Jupyter Enterprise Gateway 3.3.", "gateway", cluster=True
    )
    kernel_image: Image = setting(
        pins.KERNEL_IMAGE, "The TensorFlow kernel's image.", "gateway", cluster=True
    )
    kernel_gpu_mem: Number = setting(
        2, "The share that each kernel books, in GiB.", "gateway", "verify", cluster=True, ge=1, le=1024
    )
    kernel_idle_timeout: Number = setting(
        3600,
        "Seconds after which an idle kernel is stopped, even with its tab open. 0 means never.",
        "gateway",
        cluster=True,
        ge=0,
    )
