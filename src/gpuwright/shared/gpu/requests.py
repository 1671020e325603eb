"""What a pod asks for: a share of one card, a share divided over several, or whole cards."""

import re
from typing import Any

from gpuwright.shared import names
from gpuwright.shared.gpu.amounts import device_asks, device_request, host_request
from gpuwright.shared.gpu.sizes import Size

_COUNT = re.compile(r"[1-9][0-9]{0,3}")


def has_ended(pod: dict[str, Any]) -> bool:
    return pod.get("status", {}).get("phase") in ("Succeeded", "Failed")


def priority_of(pod: dict[str, Any]) -> int:
    return int(pod["spec"].get("priority") or 0)


def size_of(pod: dict[str, Any], cards: int = 0) -> Size:
    """Return what a pod asks for. ``cards`` overrides the label that divides its share.

    A share that cannot be divided counts as one piece, which is the most that it can take of a card.
    """
    cpu, memory = host_request(pod)
    if units := device_request(pod, names.GPU_MEM):
        cards = cards or _labelled_count(pod) or 1
        cards = 1 if units % cards else cards
        percent, on_demand = device_request(pod, names.GPU_PERCENT), _labels(pod).get(names.ON_DEMAND_LABEL)
        return Size(units // cards, cpu, memory, cards, False, _models(pod), percent, on_demand == "true")
    if cards := device_request(pod, names.WHOLE_GPU):
        return Size(0, cpu, memory, cards, True, _models(pod))
    return Size(0, cpu, memory)


def request_fault(pod: dict[str, Any], cards: int = 0) -> str:
    """Return why no node could ever grant the request, or "". ``cards`` overrides the pod's label."""
    asks = device_asks(pod, names.GPU_MEM)
    percent = device_request(pod, names.GPU_PERCENT)
    if not asks:
        return f"the pod asks for {names.GPU_PERCENT}, which needs {names.GPU_MEM}" if percent else ""
    if device_asks(pod, names.WHOLE_GPU):
        return f"the pod asks for both {names.GPU_MEM} and {names.WHOLE_GPU}, and can have only one of them"
    count = cards or _labelled_count(pod)
    if count is None:
        return f"the pod's label {names.GPU_COUNT} is not a whole number from 1 to 9999"
    for ask in asks:
        if ask % count:
            return (
                f"{ask} {names.GPU_MEM} cannot be divided evenly over the {count} GPUs "
                f"of the pod's label {names.GPU_COUNT}"
            )
    if percent > 100:
        return f"the pod asks for {percent} {names.GPU_PERCENT}, and a GPU has 100"
    if count > 1 and 0 < percent < 100:
        return f"a pod on several GPUs takes no turns, so its {names.GPU_PERCENT} can only be 100"
    return ""


def _labels(pod: dict[str, Any]) -> dict[str, str]:
    return pod.get("metadata", {}).get("labels") or {}


def _labelled_count(pod: dict[str, Any]) -> int | None:
    text = _labels(pod).get(names.GPU_COUNT, "1")
    return int(text) if _COUNT.fullmatch(text) else None


def _models(pod: dict[str, Any]) -> frozenset[str]:
    """Return the models that the pod's node selector or required affinity lists. Empty means any."""
    spec = pod["spec"]
    if model := (spec.get("nodeSelector") or {}).get(names.MODEL_LABEL):
        return frozenset([model])
    affinity = (spec.get("affinity") or {}).get("nodeAffinity") or {}
    required = affinity.get("requiredDuringSchedulingIgnoredDuringExecution") or {}
    by_term = [
        [
            model
            for rule in term.get("matchExpressions") or ()
            if (rule["key"], rule["operator"]) == (names.MODEL_LABEL, "In")
            for model in rule["values"]
        ]
        for term in required.get("nodeSelectorTerms") or ()
    ]
    # Any one term admits a node, so a term that lists no model admits every model.
    return frozenset().union(*by_term) if all(by_term) else frozenset()
