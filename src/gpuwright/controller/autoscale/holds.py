"""Reasons not to park a Node. The decision checks them, and the job checks again just before the stop."""

from gpuwright.controller.autoscale.snapshot import Snapshot
from gpuwright.controller.planning.service_objects import CONTROL_PLANE_LABELS
from gpuwright.shared import names
from gpuwright.shared.kube import pod_facts
from gpuwright.shared.kube.matching import selects
from gpuwright.shared.kube.objects import KubeObject

# cluster-autoscaler's annotations, which charts and operators already set.
SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
KEEP_NODE = "cluster-autoscaler.kubernetes.io/scale-down-disabled"


def reason_to_keep(node: KubeObject, snapshot: Snapshot) -> str | None:
    if any(label in pod_facts.labels_of(node) for label in CONTROL_PLANE_LABELS):
        return "it is a control plane"
    if node["spec"].get("unschedulable"):
        return "it is cordoned, so somebody may be working on it"
    if pod_facts.annotations_of(node).get(KEEP_NODE) == "true":
        return f"it has the annotation {KEEP_NODE}"
    for pod in snapshot.pods_on(node["metadata"]["name"]):
        if what := _why_pod_blocks(pod, snapshot):
            return f"it has {pod_facts.name_of(pod)}, {what}"
    return None


def pods_to_evict(node: KubeObject, snapshot: Snapshot) -> list[KubeObject]:
    """Return the pods that must leave the node before it is stopped."""
    return [pod for pod in snapshot.pods_on(node["metadata"]["name"]) if not pod_facts.belongs_to_node(pod)]


def blocking_budget(node: KubeObject, snapshot: Snapshot) -> str | None:
    for pod in pods_to_evict(node, snapshot):
        for budget in snapshot.budgets:
            if (
                budget["metadata"]["namespace"] == pod["metadata"]["namespace"]
                and selects(budget["spec"].get("selector"), pod_facts.labels_of(pod))
                and not budget.get("status", {}).get("disruptionsAllowed")
            ):
                budget_name, pod_name = pod_facts.name_of(budget), pod_facts.name_of(pod)
                return f"the disruption budget {budget_name} does not let {pod_name} go"
    return None


def _why_pod_blocks(pod: KubeObject, snapshot: Snapshot) -> str | None:
    if names.WORKSPACE_LABEL in pod_facts.labels_of(pod):
        return "a running workspace"
    if pod_facts.wants_gpu(pod) or pod["spec"].get("resourceClaims"):
        return "a GPU pod"
    if pod_facts.belongs_to_node(pod):
        return None
    controller, consent = pod_facts.controller_of(pod), pod_facts.annotations_of(pod).get(SAFE_TO_EVICT)
    if controller is None:
        return "a bare pod, which nothing would start again"
    if consent == "false":
        return "which is marked as not safe to evict"
    if consent == "true":
        return None
    if controller == "Job":
        return "a Job's pod, which would lose its progress"
    if pod_facts.component_of(pod) == "gateway":
        busy = any(pod_facts.labels_of(other).get("component") == "kernel" for other in snapshot.pods)
        return "the gateway, whose kernels would stop with it" if busy else None
    volumes = pod["spec"].get("volumes") or ()
    if any("emptyDir" in one and one["emptyDir"].get("medium") != "Memory" for one in volumes):
        return "which would lose the files in its emptyDir"
    return None
