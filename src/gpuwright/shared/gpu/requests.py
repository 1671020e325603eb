"""What a pod asks for, and the record on the pod of which card it holds."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from gpuwright.shared import names
from gpuwright.shared.gpu.cards import SharedCard
from gpuwright.shared.gpu.sizes import Size

POD_UNITS = "ALIYUN_COM_GPU_MEM_POD"
CONTAINER_UNITS = "ALIYUN_COM_GPU_MEM_CONTAINER"
CARD_UNITS = "ALIYUN_COM_GPU_MEM_DEV"
ASSIGNED = "ALIYUN_COM_GPU_MEM_ASSIGNED"
ASSUME_TIME = "ALIYUN_COM_GPU_MEM_ASSUME_TIME"
# A pod condition whose message is the card's UUID. Owners can edit a pod's annotations, but not its status.
GRANTED_CONDITION = "gpuwright.io/CardGranted"

# The repeats are possessive. Otherwise, rejecting a long run of digits would take quadratic time.
_QUANTITY = re.compile(r"(\+?(?:\d++\.?\d*+|\.\d++)(?:[eE][+-]?\d++)?)([KMGTPE]i|[numkMGTPE]?)")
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
    cpu: int = 0
    memory: int = 0
    priority: int = 0

    @property
    def size(self) -> Size:
        return Size(self.units, self.cpu, self.memory)


def has_ended(pod: dict[str, Any]) -> bool:
    return pod.get("status", {}).get("phase") in ("Succeeded", "Failed")


def share_of(pod: dict[str, Any]) -> Share | None:
    """Return the pod's share, or None if it asks for none or has ended. A terminating pod still has one."""
    if has_ended(pod):
        return None
    units = effective_units(pod)
    if not units:
        return None
    meta = pod["metadata"]
    annotations = meta.get("annotations") or {}
    granted = granted_card(pod)
    namespace, name = meta.get("namespace", "default"), meta["name"]
    cpu, memory = host_request(pod)
    return Share(
        uid=meta.get("uid") or f"{namespace}/{name}",
        namespace=namespace,
        name=name,
        units=units,
        node=pod["spec"].get("nodeName", ""),
        card=granted or annotations.get(names.CARD_UUID, ""),
        index=annotations.get(names.CARD_INDEX, ""),
        granted=bool(granted),
        cpu=cpu,
        memory=memory,
        priority=priority_of(pod),
    )


def priority_of(pod: dict[str, Any]) -> int:
    return int(pod["spec"].get("priority") or 0)


def granted_card(pod: dict[str, Any]) -> str:
    """Return the UUID of the card that the kubelet gave the pod, or "" until the device plugin records it."""
    for condition in pod.get("status", {}).get("conditions") or ():
        if condition.get("type") == GRANTED_CONDITION:
            return str(condition.get("message", ""))
    return ""


def effective_units(pod: dict[str, Any]) -> int:
    return _peak(pod, _container_units)


def size_of(pod: dict[str, Any]) -> Size:
    return Size(effective_units(pod), *host_request(pod))


def host_request(pod: dict[str, Any]) -> tuple[int, int]:
    """Return the CPU and memory that the scheduler counts for a pod. A pod-level request takes priority."""
    spec = pod["spec"]

    def total(resource: str) -> int:
        def requested(holder: dict[str, Any]) -> int:
            return _host_amount((holder.get("resources") or {}).get("requests"), resource)

        return (requested(spec) or _peak(pod, requested)) + _host_amount(spec.get("overhead"), resource)

    return total("cpu"), total("memory")


def host_allocatable(node: dict[str, Any]) -> tuple[int, int]:
    """Return the CPU and memory that a Node offers to pods."""
    offered = node.get("status", {}).get("allocatable")
    return _host_amount(offered, "cpu"), _host_amount(offered, "memory")


def _host_amount(amounts: dict[str, Any] | None, resource: str) -> int:
    if not amounts or resource not in amounts:
        return 0
    return _parse_quantity(resource, str(amounts[resource]), 1000 if resource == "cpu" else 2**-20)


def _peak(pod: dict[str, Any], amount: Callable[[dict[str, Any]], int]) -> int:
    """Return the most that the pod needs at once.

    Init containers run one at a time, and sidecars keep running once started.
    """
    spec = pod["spec"]
    sidecars = peak = 0
    for container in spec.get("initContainers") or ():
        wanted = amount(container)
        peak = max(peak, sidecars + wanted)
        if container.get("restartPolicy") == "Always":
            sidecars += wanted
    return max(peak, sidecars + sum(map(amount, spec.get("containers") or ())))


def first_ask(pod: dict[str, Any]) -> int:
    """Return the units of the first container that asks for any, in the kubelet's order."""
    spec = pod["spec"]
    containers = [*(spec.get("initContainers") or ()), *(spec.get("containers") or ())]
    return next(filter(None, map(_container_units, containers)), 0)


def card_annotations(card: SharedCard, units: int, *, assigned: bool) -> dict[str, str]:
    """Return the annotations that say that a pod holds ``units`` of ``card``."""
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
            return _parse_quantity(names.GPU_MEM, str(quantity))
    return 0


def _parse_quantity(resource: str, text: str, scale: float = 1) -> int:
    match = _QUANTITY.fullmatch(text)
    if not match:
        raise ValueError(f"{resource}: {text[:40]!r} is not a quantity")
    return round(min(float(match[1]) * _SCALE[match[2]] * scale, 2.0**63))
