"""Read the amounts of a resource from Pods and Nodes, in the way that Kubernetes adds them up."""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

# The repeats are possessive. Otherwise, rejecting a long run of digits would take quadratic time.
_QUANTITY = re.compile(r"(\+?(?:\d++\.?\d*+|\.\d++)(?:[eE][+-]?\d++)?)([KMGTPE]i|[numkMGTPE]?)")
_SCALE: dict[str, float] = {
    **{suffix: 1000.0**power for power, suffix in enumerate([*"num", "", *"kMGTPE"], -3)},
    **{f"{suffix}i": 1024.0**power for power, suffix in enumerate("KMGTPE", 1)},
}
# Amounts are in thousandths of a core, in MiB, and otherwise in pieces.
_PER_PIECE = {"cpu": 1000, "memory": 2**-20}


def device_asks(pod: dict[str, Any], resource: str) -> list[int]:
    """Return the amount of each container that asks for the resource, in the kubelet's order."""
    spec = pod["spec"]
    containers = [*(spec.get("initContainers") or ()), *(spec.get("containers") or ())]
    return [amount for container in containers if (amount := _devices(container, resource))]


def device_request(pod: dict[str, Any], resource: str) -> int:
    """Return how much of a device plugin's resource the pod books."""
    return _peak(pod, lambda container: _devices(container, resource))


def host_request(pod: dict[str, Any]) -> tuple[int, int]:
    """Return the CPU and memory that the scheduler counts for a pod. A pod-level request takes priority."""
    spec = pod["spec"]

    def total(resource: str) -> int:
        def requested(holder: dict[str, Any]) -> int:
            return _amount((holder.get("resources") or {}).get("requests"), resource)

        return (requested(spec) or _peak(pod, requested)) + _amount(spec.get("overhead"), resource)

    return total("cpu"), total("memory")


def allocatable(node: dict[str, Any], resource: str) -> int:
    """Return how much of a resource a Node offers to pods."""
    return _amount(node.get("status", {}).get("allocatable"), resource)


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


def _devices(container: dict[str, Any], resource: str) -> int:
    resources = container.get("resources") or {}
    return _amount(resources.get("limits"), resource) or _amount(resources.get("requests"), resource)


def _amount(amounts: dict[str, Any] | None, resource: str) -> int:
    return _parse(resource, str(amounts[resource])) if amounts and resource in amounts else 0


@lru_cache(maxsize=256)
def _parse(resource: str, text: str) -> int:
    match = _QUANTITY.fullmatch(text)
    if not match:
        raise ValueError(f"{resource}: {text[:40]!r} is not a quantity")
    return round(min(float(match[1]) * _SCALE[match[2]] * _PER_PIECE.get(resource, 1), 2.0**63))
