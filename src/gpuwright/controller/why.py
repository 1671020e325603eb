"""Find the pod, workspace or owner of pods that `gpuwright why` was asked about, and explain it."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from gpuwright.controller.autoscale.snapshot import Snapshot
from gpuwright.controller.clients.cluster import Cluster
from gpuwright.shared import names
from gpuwright.shared.gpu.requests import size_of
from gpuwright.shared.gpu.waiting import Explanation, explain
from gpuwright.shared.kube import matching, owners
from gpuwright.shared.kube.objects import KubeObject
from gpuwright.shared.kube.pod_facts import labels_of, name_of
from gpuwright.shared.teams.jobs import is_waiting
from gpuwright.shared.teams.quota import OVER_QUOTA

_OWNER_KINDS = "deployments,statefulsets,daemonsets,replicasets,jobs"


def about_pod(pod: KubeObject, seen: Snapshot, only: Collection[str] | None = None) -> Explanation:
    """Explain a pod by checking its affinity, volumes and tolerations against each node."""
    ties = matching.Ties(seen.claims, seen.volumes).of(pod)
    nodes = {node["metadata"]["name"]: node for node in seen.nodes}
    ruled_out = {name: matching.mismatch(pod, ties, node, ()) for name, node in nodes.items()}
    tainted = {
        name: matching.mismatch(pod, (), node, node.get("spec", {}).get("taints") or ())
        for name, node in nodes.items()
    }
    found = explain(pod, list(seen.nodes), list(seen.pods), only, ruled_out, tainted)
    if not found.node and OVER_QUOTA in found.scheduler:
        return replace(
            found, summary=f"{name_of(pod)} is over a quota. It starts when enough of that is free."
        )
    return found


def find_owner(cluster: Cluster, namespace: str | None, name: str) -> KubeObject | None:
    """Return the workload with this name, or else the Deployment of the workspace with this name.

    Without a ``namespace``, look for a workload in `default`, and for a workspace in all namespaces.
    """
    where = ("--namespace", namespace) if namespace else ("--all-namespaces",)
    others, workspaces = cluster.get_each(
        (_OWNER_KINDS, "--namespace", namespace or "default"),
        ("deployments", *where, "--selector", names.WORKSPACE_LABEL),
    )
    found = [item for item in others if item["metadata"]["name"] == name]
    found += [item for item in workspaces if labels_of(item)[names.WORKSPACE_LABEL] == name]
    return found[0] if found else None


def refusals_in(cluster: Cluster, namespace: str) -> list[KubeObject]:
    """List the Events about pods that the API server has refused."""
    return cluster.get("events", "--namespace", namespace, f"--field-selector=reason={owners.FAILED_CREATE}")


def about_owner(
    owner: KubeObject, events: Sequence[KubeObject], seen: Snapshot, only: Collection[str] | None = None
) -> Explanation:
    """Explain the owner's unscheduled pod, or else why it lacks a pod, or else one of its other pods."""
    meta = owner["metadata"]
    beside = [
        pod
        for pod in seen.pods
        if pod["metadata"]["namespace"] == meta["namespace"] and "deletionTimestamp" not in pod["metadata"]
    ]
    own = [pod for pod in beside if matching.selects(owner["spec"].get("selector"), labels_of(pod))]
    workspace = labels_of(owner).get(names.WORKSPACE_LABEL)
    # A Jupyter workspace's kernels are separate pods, with the workspace's label.
    kernels = [pod for pod in beside if workspace and labels_of(pod).get(names.WORKSPACE_LABEL) == workspace]
    if waiting := [pod for pod in (*own, *kernels) if not pod["spec"].get("nodeName")]:
        return about_pod(waiting[0], seen, only)
    wanted = _wanted_pods(owner)
    # An Event remains after its cause is fixed, so it counts only while a pod is missing.
    refusal = owners.refusal(owner, events if len(own) < wanted else ())
    if own and not refusal:
        return about_pod(own[0], seen, only)
    title = f"The workspace {workspace}" if workspace else f"The {owner['kind']} {name_of(owner)}"
    if refusal:
        summary = f"{title} {'lacks a pod' if own else 'has no pod'}, because {refusal}."
    elif names.JOB_LABEL in labels_of(owner) and is_waiting(owner):
        summary = f"{title} is in the queue. `gpuwright queue` says why it waits."
    elif wanted:
        summary = f"{title} has no pod yet, and Kubernetes reports no refusal."
    elif workspace:
        summary = f"{title} is stopped. `gpuwright workspace start {workspace}` starts it."
    else:
        summary = f"{title} wants no pod: it is scaled to 0, suspended or finished."
    return Explanation.of(meta, size_of(owner["spec"]["template"]), summary)


def _wanted_pods(owner: KubeObject) -> int:
    spec, status = owner["spec"], owner.get("status", {})
    if owner["kind"] == "DaemonSet":
        return int(status.get("desiredNumberScheduled", 0))
    if owner["kind"] != "Job":
        return int(spec.get("replicas", 1))
    over = ("Complete", "Failed", "Suspended")
    if any(one["type"] in over and one["status"] == "True" for one in status.get("conditions") or ()):
        return 0
    at_once = spec.get("parallelism", 1)
    return int(min(at_once, spec.get("completions", at_once) - status.get("succeeded", 0)))
