"""Cordoning a Node so that a later run can tell our cordon from the operator's."""

from gpuwright.shared.kube.objects import KubeObject

OURS = "gpuwright.io/cordoned"


def closing(node: KubeObject) -> KubeObject | None:
    """The patch that cordons it. A Node that is cordoned already is not marked, and so stays cordoned."""
    if node["spec"].get("unschedulable"):
        return None
    return {"metadata": {"annotations": {OURS: "true"}}, "spec": {"unschedulable": True}}


def opening(node: KubeObject) -> KubeObject | None:
    if OURS not in node["metadata"].get("annotations", {}):
        return None
    return {"metadata": {"annotations": {OURS: None}}, "spec": {"unschedulable": None}}
