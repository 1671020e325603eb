"""Settings for how cards are offered to pods, and how those pods are scheduled."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator

from gpuwright.shared import pins
from gpuwright.shared.gpu import smi
from gpuwright.shared.setting import setting
from gpuwright.shared.values import Image, Number, Selector, absolute_path, matching

Mode = Literal["share", "mixed", "on_demand", "exclusive", "time_slicing"]
# The name becomes a container argument, in which Kubernetes would expand $(NAME).
_CardName = Annotated[
    str, matching(r"\w[\w ()./+-]{0,99}", "a card's UUID or its model, as `nvidia-smi -L` prints them")
]


def _as_names(value: Any) -> Any:
    """Split text into names at commas, but not at spaces, because a model's name has spaces."""
    if not isinstance(value, str):
        return value
    return [name for item in re.split(r"[][,\"']", value) if (name := item.strip())]


def _as_word(value: Any) -> str:
    return str(value).lower().replace("-", "_")


def _power_of_two(value: int) -> int:
    if value not in (1024, 512, 256, 128):
        raise ValueError("expected 1024, 512, 256 or 128")
    return value


class SharingSettings(BaseModel):
    mode: Annotated[Mode, BeforeValidator(_as_word)] = setting(
        "share",
        "How the node offers its cards: share (by memory), exclusive or time_slicing (as nvidia.com/gpu), "
        "mixed (both by memory and whole), or on_demand (by memory, held only while it is used).",
        "labels",
        "device_plugin",
        "extender",
        "scheduler",
        "whole_cards",
        "verify",
    )
    time_slices: Number = setting(
        4,
        "How many pods can share each card in time_slicing mode.",
        "labels",
        "device_plugin",
        ge=2,
        le=64,
    )
    nvidia_plugin_image: Image = setting(
        pins.NVIDIA_PLUGIN_IMAGE,
        "NVIDIA's device plugin, for the modes exclusive and time_slicing.",
        "device_plugin",
        cluster=True,
    )
    share_unit_mib: Annotated[Number, AfterValidator(_power_of_two)] = setting(
        1024,
        "The size in MiB of one unit of aliyun.com/gpu-mem: 1024, 512, 256 or 128.",
        "device_plugin",
        cluster=True,
    )
    excluded_cards: Annotated[tuple[_CardName, ...], BeforeValidator(_as_names)] = setting(
        (),
        "Cards that are not shared, such as one for a display. Give UUIDs or models, as in `nvidia-smi -L`.",
        "labels",
        "device_plugin",
        cluster=True,
    )
    smi_timeout: Number = setting(
        smi.TIMEOUT_SECONDS,
        "How many seconds nvidia-smi may take to answer a survey or the device plugin.",
        cluster=True,
        ge=1,
        le=600,
    )
    second_scheduler: bool = setting(
        False,
        "Run a second scheduler, named gpuwright-scheduler, instead of changing the control plane.",
        "extender",
        "scheduler",
        cluster=True,
    )
    scheduler_image: Image = setting(
        pins.SCHEDULER_IMAGE,
        "The second scheduler's image. If it has no tag, the cluster's version is used.",
        "extender",
        cluster=True,
    )
    node_selector: Selector | None = setting(
        None,
        "Labels, as key=value,key=value. The inventory entry then represents those Nodes, without SSH.",
    )
    kubelet_dir: Annotated[str, AfterValidator(absolute_path)] = setting(
        "/var/lib/kubelet", "The kubelet's root folder on GPU nodes.", "device_plugin", cluster=True
    )
    extender_port: Number = setting(
        pins.EXTENDER_PORT,
        "The loopback port of the extender on each control plane.",
        "extender",
        "scheduler",
        cluster=True,
        ge=1024,
        le=65535,
    )
    placement: Annotated[Literal["pack", "spread"], BeforeValidator(lambda value: str(value).lower())] = (
        setting(
            "pack",
            "Where sharing pods go: pack wastes the least GPU memory, and spread takes the emptiest card.",
            "extender",
            cluster=True,
        )
    )

    @property
    def shares(self) -> bool:
        """Whether our device plugin serves the node, so that pods can have shares of its cards."""
        return self.mode in ("share", "mixed", "on_demand")
