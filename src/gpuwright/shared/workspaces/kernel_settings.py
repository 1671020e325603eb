"""The settings of the gateway and its kernels."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field

from gpuwright.shared import pins
from gpuwright.shared.errors import InputError
from gpuwright.shared.setting import setting
from gpuwright.shared.values import Image, Label, Number, as_list
from gpuwright.shared.workspaces.pod_keys import FRAMEWORKS, Cpu, Line, PodKeys, Size, Taint, as_word, by_name

_READERS = ("gateway", "workspaces")


def _kernel_name(name: str) -> str:
    if not re.fullmatch(r"[a-z0-9]([-a-z0-9_.]{0,61}[a-z0-9])?", name):
        raise ValueError("expected a name of up to 63 lower-case letters, digits and inner - _ or .")
    return name


KernelName = Annotated[str, AfterValidator(_kernel_name)]


class Kernel(PodKeys):
    display_name: Line | None = Field(None, description="What Jupyter calls it. Default: its name and GPU.")
    language: Annotated[Literal["python", "r", "scala"], BeforeValidator(as_word)] = Field(
        "python", description="`python`, `r` or `scala`. The last two need Enterprise Gateway's launcher."
    )


class NotebookSettings(BaseModel):
    gateway: bool = setting(True, "Run the shared Jupyter gateway.", "gateway", "verify", cluster=True)
    namespace: Label = setting(
        "gpuwright",
        "The namespace of the gateway, kernels and workspaces.",
        *_READERS,
        "verify",
        cluster=True,
    )
    gateway_image: Image = setting(
        pins.GATEWAY_IMAGE, "The image of Jupyter Enterprise Gateway 3.3.", *_READERS, cluster=True
    )
    kernels: Annotated[dict[KernelName, Kernel], BeforeValidator(by_name)] = setting(
        {},
        "The kernels, by name. With none there is one, named tensorflow.",
        *_READERS,
        "verify",
        cluster=True,
        max_length=50,
    )
    default_kernel: KernelName | None = setting(
        None,
        "The kernel for a client that names none, instead of the first by name.",
        *_READERS,
        cluster=True,
    )
    kernel_image: Image = setting(
        pins.KERNEL_IMAGE, "The image of a kernel that names none.", *_READERS, cluster=True
    )
    pytorch_image: Image = setting(
        pins.PYTORCH_IMAGE,
        "The image of a kernel or workspace that names `pytorch`.",
        *_READERS,
        cluster=True,
    )
    kernel_gpu_mem: Number = setting(
        2, "The share of a kernel that names none, in GiB.", *_READERS, "verify", cluster=True, ge=1, le=1024
    )
    kernel_idle_timeout: Number = setting(
        3600,
        "Seconds after which an idle kernel is stopped, even with its tab open. 0 means never.",
        *_READERS,
        cluster=True,
        ge=0,
    )
    share_wait: Number = setting(
        20,
        "Seconds that a kernel or a workspace waits for room, before it says that there is none.",
        *_READERS,
        cluster=True,
        ge=1,
        le=86400,
    )
    tolerations: Annotated[tuple[Taint, ...], BeforeValidator(as_list)] = setting(
        (),
        "Taints that kernels, workspaces and the gateway tolerate, such as `sku=gpu:NoSchedule`.",
        *_READERS,
        "verify",
        cluster=True,
    )
    default_cpu_limit: Cpu | None = setting(
        None,
        "The CPU limit of a kernel or workspace that names none. With it, every container has one.",
        *_READERS,
        cluster=True,
    )
    default_memory_limit: Size | None = setting(
        None,
        "The memory limit of a kernel or workspace that names none. With it, every container has one.",
        *_READERS,
        cluster=True,
    )

    def image_for(self, choice: str | None, default: str) -> str:
        """Return the image that an ``image`` key stands for. ``default`` is the TensorFlow one."""
        return {"tensorflow": default, "pytorch": self.pytorch_image}.get(choice or "", choice or default)

    def all_kernels(self, framework: str | None = None) -> dict[str, Kernel]:
        """Return the kernels with their image and GPU filled in, the default one first.

        Given one of ``FRAMEWORKS``, return the kernels that use it, or else one new kernel of that name.
        """
        given = self.kernels or {"tensorflow": Kernel()}
        if self.default_kernel and self.default_kernel not in given:
            raise InputError(
                f"gpuwright_default_kernel: {self.default_kernel} is not among {', '.join(given)}."
            )
        if framework in FRAMEWORKS:
            using = {name: one for name, one in given.items() if (one.image or "tensorflow") == framework}
            given = using or {framework: Kernel(image=framework)}
        return {
            name: kernel.model_copy(
                update={
                    "image": self.image_for(kernel.image, self.kernel_image),
                    "gpu_mem": kernel.gpu_mem if kernel.names_a_gpu else float(self.kernel_gpu_mem),
                }
            )
            for name, kernel in sorted(
                given.items(), key=lambda item: (item[0] != self.default_kernel, item[0])
            )
        }
