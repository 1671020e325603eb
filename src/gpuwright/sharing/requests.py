"""What a pod asks for, and the record on the pod of which card it holds."""

import re
from dataclasses import dataclass
from typing import Any

from gpuwright import names
from gpuwright.sharing.cards import SharedCard

POD_UNITS = "ALIYUN_COM_GPU_MEM_POD"
CONTAINER_UNITS = "ALIYUN_COM_GPU_MEM_CONTAINER"
CARD_UNITS = "ALIYUN_COM_GPU_MEM_DEV"
ASSIGNED = "ALIYUN_COM_GPU_MEM_ASSIGNED"
ASSUME_TIME = "ALIYUN_COM_GPU_MEM_ASSUME_TIME"
# A pod condition whose message is the card's UUID. Owners can edit a pod's annotations, but not its status.
GRANTED_CONDITION = "gpuwright.io/CardGranted"

_QUANTITY = re.compile(r"(\+?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?)([KMGTPE]i|[numkMGTPE]?)")
_SCALE: dict[str, float] = {
    **{suffix: 1000.0**power for power, suffix in enumerate([*"num", "", *"kMGTPE"], -3)},
    **{f"{suffix}i": 1024.0**power for power, suffix in enumerate("KMGTPE", 1)},
}


@dataclass(frozen=True, slots=True)
class Share:
    """A live pod's claim. Its size comes from the spec alone, so no annotation can shrink it."""

    uid: str
    namespace: str
    name: str
    units: int
    node: str = ""
    card: str = ""
    # Stands in for the card on pods that Alibaba's gpushare placed, which carry no UUID.
    index: str = ""
    # Whether the device plugin has confirmed the card.
    granted: bool = False


def share_of(pod: dict[str, Any]) -> Share | None:
    """The pod's claim, or None if it asks for nothing or has ended. A terminating pod still has one."""
    if pod.get("status", {}).get("phase") in ("Succeeded", "Failed"):
        return None
    units = effective_units(pod)
    if not units:
        return None
    meta = pod["metadata"]
    annotations = meta.get("annotations") or {}
    granted = granted_card(pod)
    namespace, name = meta.get("namespace", "default"), meta["name"]
    return Share(
        uid=meta.get("uid") or f"{namespace}/{name}",
        namespace=namespace,
        name=name,
        units=units,
        node=pod["spec"].get("nodeName", ""),
        card=granted or annotations.get(names.CARD_UUID, ""),
        index=annotations.get(names.CARD_INDEX, ""),
        granted=bool(granted),
    )


def granted_card(pod: dict[str, Any]) -> str:
    """The UUID of the card that the kubelet gave the pod, once the device plugin has recorded it."""
    for condition in pod.get("status", {}).get("conditions") or ():
        if condition.get("type") == GRANTED_CONDITION:
            return str(condition.get("message", ""))
    return ""


def effective_units(pod: dict[str, Any]) -> int:
    """The most that the pod needs at once: init containers take turns, and sidecars stay once started."""
    spec = pod["spec"]
    sidecars = peak = 0
    for container in spec.get("initContainers") or ():
        units = _container_units(container)
        peak = max(peak, sidecars + units)
        if container.get("restartPolicy") == "Always":
            sidecars += units
    return max(peak, sidecars + sum(map(_container_units, spec.get("containers") or ())))


def first_ask(pod: dict[str, Any]) -> int:
    """The units of the first container that the kubelet allocates for."""
    spec = pod["spec"]
    containers = [*(spec.get("initContainers") or ()), *(spec.get("containers") or ())]
    return next(filter(None, map(_container_units, containers)), 0)


def card_annotations(card: SharedCard, units: int, *, assigned: bool) -> dict[str, str]:
    """The annotations that say that a pod holds ``units`` of ``card``."""
    return {
        names.CARD_UUID: card.uuid,
        names.CARD_INDEX: str(card.index),
        POD_UNITS: str(units),
        CARD_UNITS: str(card.units),
        ASSIGNED: "true" if assigned else "false",
    }


def _container_units(container: dict[str, Any]) -> int:
    resources = container.get("resources") or {}
    for kind in ("limits", "requests"):
        if (quantity := (resources.get(kind) or {}).get(names.GPU_MEM)) is not None:
            return _parse_quantity(str(quantity))
    return 0


def _parse_quantity(text: str) -> int:
    match = _QUANTITY.fullmatch(text)
    if not match:
        raise ValueError(f"{names.GPU_MEM}: {text[:40]!r} is not a quantity")
    return round(min(float(match[1]) * _SCALE[match[2]], 2.0**63))
