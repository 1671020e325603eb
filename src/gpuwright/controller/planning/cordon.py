"""Cordons a Node with an annotation, so that a later run can tell our cordon from the operator's."""

from gpuwright.shared.kube.objects import KubeObject

OURS = "gpuwright.io/cordoned"


def cordon_patch(node: KubeObject) -> KubeObject | None:
    """Return the patch that cordons a Node, or None if it is already cordoned.

    Such a Node does not get our annotation, so it stays cordoned afterwards.
    """
    if node["spec"].get("unschedulable"):
        return None
    return {"metadata": {"annotations": {OURS: "true"}}, "spec": {"unschedulable": True}}


def uncordon_patch(node: KubeObject) -> KubeObject | None:
    """Return the patch that uncordons a Node, or None if gpuwright did not cordon it."""
    if OURS not in node["metadata"].get("annotations", {}):
        return None
    return {"metadata": {"annotations": {OURS: None}}, "spec": {"unschedulable": None}}
