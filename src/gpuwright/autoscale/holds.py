"""What keeps a Node from being parked. The decision asks, and so does the job just before the stop."""

from gpuwright import names
from gpuwright.autoscale import kinds
from gpuwright.autoscale.matching import selects
from gpuwright.autoscale.snapshot import Snapshot
from gpuwright.objects.common import KubeObject
from gpuwright.objects.sharing import CONTROL_PLANE_LABELS

# cluster-autoscaler's annotations, which charts and operators already set.
SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
KEEP_NODE = "cluster-autoscaler.kubernetes.io/scale-down-disabled"


def hold_on(node: KubeObject, snapshot: Snapshot) -> str | None:
    if any(label in kinds.labels_of(node) for label in CONTROL_PLANE_LABELS):
        return "it is a control plane"
    if node["spec"].get("unschedulable"):
        return "it is cordoned, so somebody may be working on it"
    if kinds.annotations_of(node).get(KEEP_NODE) == "true":
        return f"it has the annotation {KEEP_NODE}"
    for pod in snapshot.pods_on(node["metadata"]["name"]):
        if what := _held_as(pod, snapshot):
            return f"it has {kinds.name_of(pod)}, {what}"
    return None


def movers(node: KubeObject, snapshot: Snapshot) -> list[KubeObject]:
    """The pods that must be gone before the stop."""
    return [pod for pod in snapshot.pods_on(node["metadata"]["name"]) if not kinds.belongs_to_node(pod)]


def spent_budget(node: KubeObject, snapshot: Snapshot) -> str | None:
    for pod in movers(node, snapshot):
        for budget in snapshot.budgets:
            if (
                budget["metadata"]["namespace"] == pod["metadata"]["namespace"]
                and selects(budget["spec"].get("selector"), kinds.labels_of(pod))
                and not budget.get("status", {}).get("disruptionsAllowed")
            ):
                return f"the disruption budget {kinds.name_of(budget)} does not let {kinds.name_of(pod)} go"
    return None


def _held_as(pod: KubeObject, snapshot: Snapshot) -> str | None:
    if names.WORKSPACE_LABEL in kinds.labels_of(pod):
        return "a running workspace"
    if kinds.wants_gpu(pod) or pod["spec"].get("resourceClaims"):
        return "a GPU pod"
    if kinds.belongs_to_node(pod):
        return None
    controller, consent = kinds.controller_of(pod), kinds.annotations_of(pod).get(SAFE_TO_EVICT)
    if controller is None:
        return "a bare pod, which nothing would start again"
    if consent == "false":
        return "which is marked as not safe to evict"
    if consent == "true":
        return None
    if controller == "Job":
        return "a Job's pod, which would lose its progress"
    if kinds.component_of(pod) == "gateway":
        busy = any(kinds.labels_of(other).get("component") == "kernel" for other in snapshot.pods)
        return "the gateway, whose kernels would stop with it" if busy else None
    volumes = pod["spec"].get("volumes") or ()
    if any("emptyDir" in one and one["emptyDir"].get("medium") != "Memory" for one in volumes):
        return "which would lose the files in its emptyDir"
    return None
