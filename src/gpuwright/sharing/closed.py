"""Whether a Node takes new pods with a share. Room on the cards of a closed Node is not free."""

from collections.abc import Collection
from typing import Any

from gpuwright import names

# Pods that ask for a GPU tolerate these. The API server's ExtendedResourceToleration adds the second.
_FOR_GPU_PODS = (names.WHOLE_GPU, names.GPU_MEM)


def why_closed(node: dict[str, Any], tolerated: Collection[str] = ()) -> str:
    """Give a clause whose subject is the Node, or nothing. ``tolerated`` holds the keys of taints."""
    if state := why_out_of_service(node):
        return state
    for taint in node.get("spec", {}).get("taints") or ():
        if taint["effect"] != "PreferNoSchedule" and taint["key"] not in (*_FOR_GPU_PODS, *tolerated):
            return f"has the taint {taint['key']}"
    return ""


def why_out_of_service(node: dict[str, Any]) -> str:
    """Like :func:`why_closed`, but without the taints, which each pod may tolerate or not."""
    spec, status = node.get("spec", {}), node.get("status", {})
    taints = [taint["key"] for taint in spec.get("taints") or ()]
    if names.PARKED in (*taints, *(node["metadata"].get("labels") or ())):
        return "is parked"
    if any(one["type"] == "Ready" and one["status"] != "True" for one in status.get("conditions") or ()):
        return "is not ready"
    if spec.get("unschedulable"):
        return "is cordoned"
    # What the plugin has published stays on the Node when it stops. The kubelet's total falls to 0.
    offered = status.get("allocatable") or {}
    if offered.keys() & {names.GPU_COUNT, names.GPU_MEM} and offered.get(names.GPU_MEM, "0") == "0":
        return f"offers no {names.GPU_MEM}: its device plugin is not running, or has no healthy card"
    return ""
