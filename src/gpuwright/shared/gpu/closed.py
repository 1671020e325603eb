"""Whether a Node takes new pods with a share. Room on the cards of a closed Node is not free."""

from collections.abc import Collection
from typing import Any

from gpuwright.shared import names
from gpuwright.shared.gpu.cards import published_cards

# Pods that ask for a GPU tolerate these. The API server's ExtendedResourceToleration adds the second.
_FOR_GPU_PODS = (names.WHOLE_GPU, names.GPU_MEM)


def why_closed(node: dict[str, Any], tolerated: Collection[str] = ()) -> str:
    """Return why the Node takes no new pod, such as "is cordoned", or "" if it takes them.

    ``tolerated`` holds the taints that the site's pods tolerate, each written KEY[=VALUE][:EFFECT].
    """
    if state := why_out_of_service(node):
        return state
    for taint in node.get("spec", {}).get("taints") or ():
        key, effect = taint["key"], taint["effect"]
        spellings = {
            name + ending
            for name in (key, f"{key}={taint.get('value', '')}")
            for ending in ("", f":{effect}")
        }
        if effect != "PreferNoSchedule" and spellings.isdisjoint((*_FOR_GPU_PODS, *tolerated)):
            return f"has the taint {key}"
    return ""


def why_out_of_service(node: dict[str, Any]) -> str:
    """Return the same as :func:`why_closed`, but ignore taints, since each pod has its own tolerations."""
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
    had_plugin = offered.keys() & {names.GPU_COUNT, names.GPU_MEM}
    # The total is also 0 while no card is healthy. That is reported for each card instead.
    if (
        had_plugin
        and offered.get(names.GPU_MEM, "0") == "0"
        and any(c.healthy for c in published_cards(node))
    ):
        return "has no running device plugin"
    return ""
