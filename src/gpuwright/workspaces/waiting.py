"""Waiting for a workspace's pod, and saying why it does not run."""

import time

from gpuwright import guest, names, pods
from gpuwright.autoscale.matching import has_taint
from gpuwright.cluster import Cluster, poll
from gpuwright.errors import GpuwrightError
from gpuwright.objects.common import NAME_LABEL, KubeObject
from gpuwright.objects.workspace import Blueprint
from gpuwright.objects.workspace_pod import CONTAINER
from gpuwright.plan import drift
from gpuwright.redact import redact
from gpuwright.workspaces import homes

_STUCK = (*pods.IMAGE_FAULTS, "CrashLoopBackOff", "CreateContainerConfigError")
# For a pod to be made, which under Recreate follows the end of the one before.
_CREATION_SECONDS = 60
# For a home to be provisioned and bound, and a scheduler to answer.
_BINDING_SECONDS = 180
_KEYS_SECONDS = 150


def pods_of(cluster: Cluster, blueprint: Blueprint) -> list[KubeObject]:
    selector = f"{NAME_LABEL}={blueprint.object_name}"
    return cluster.get("pods", "--namespace", blueprint.settings.namespace, "--selector", selector)


def current(found: list[KubeObject]) -> KubeObject | None:
    """The newest pod that is neither leaving nor evicted."""
    staying = [
        pod
        for pod in found
        if "deletionTimestamp" not in pod["metadata"] and pod["status"]["phase"] != "Failed"
    ]
    return max(staying, key=lambda pod: pod["metadata"]["creationTimestamp"], default=None)


def fault(pod: KubeObject) -> str | None:
    """What keeps one of its containers from running, if waiting will not mend it."""
    status = pod["status"]
    for one in (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())):
        waiting = one["state"].get("waiting", {})
        if waiting.get("reason") == "ErrImageNeverPull":
            return f"{pod['spec']['nodeName']} lacks {one['image']}. Run gpuwright apply, which loads it."
        if waiting.get("reason") in _STUCK:
            last = one.get("lastState", {}).get("terminated", {})
            cause = last.get("message") or last.get("reason") or waiting.get("message") or waiting["reason"]
            return redact(f"its container {one['name']}: {cause.strip()[-800:]}")
    return None


def lacks_room(pod: KubeObject) -> bool:
    """Whether a scheduler has turned the pod down for another cause than a home that is still being bound."""
    verdict = pods.condition(pod, "PodScheduled")
    return verdict.get("status") == "False" and "PersistentVolumeClaim" not in verdict.get("message", "")


def until_running(cluster: Cluster, blueprint: Blueprint, stamp: str | None) -> None:
    settings, problem, since = blueprint.settings, "", time.monotonic()
    home_on = homes.node_of(homes.find(cluster, settings, blueprint.name)[1])
    unplaced_since: float | None = None
    unbound_since: float | None = None

    def done() -> bool | None:
        nonlocal problem, unplaced_since, unbound_since
        pod = current([pod for pod in pods_of(cluster, blueprint) if drift.stamp_of(pod) == stamp])
        now = time.monotonic()
        if pod is None:
            problem = _why_no_pod(cluster, blueprint)
            return False if now - since > _CREATION_SECONDS else None
        if pods.is_ready(pod):
            return True
        problem = fault(pod) or pods.why_not_running(pod)
        if pod["spec"].get("nodeName"):
            return False if fault(pod) else None
        if not lacks_room(pod):
            unplaced_since, unbound_since = None, unbound_since or now
            return False if now - unbound_since > _BINDING_SECONDS else None
        unbound_since = None
        problem += "\nIt stays in line, and starts when there is room. `workspace stop` takes it out."
        # An autoscaler may be bringing the home's node back.
        away = home_on and not any(
            pods.is_ready(node)
            and not node["spec"].get("unschedulable")
            and not has_taint(node, names.PARKED)
            for node in cluster.get("node", home_on)
        )
        unplaced_since = now if away or unplaced_since is None else unplaced_since
        return False if now - unplaced_since > settings.share_wait else None

    if not poll(done, settings.pod_timeout):
        raise GpuwrightError(f"The workspace {blueprint.name} is not running: {problem}")


def _why_no_pod(cluster: Cluster, blueprint: Blueprint) -> str:
    found = cluster.get("deployment", blueprint.object_name, "--namespace", blueprint.settings.namespace)
    refusal = pods.condition(found[0], "ReplicaFailure") if found else {}
    return str(refusal.get("message", "no pod was created."))


def until_keys_hold(cluster: Cluster, blueprint: Blueprint) -> None:
    """The kubelet renews a mounted file within a minute or so, or at once when its pod is touched."""

    def holds() -> bool | None:
        pod = current(pods_of(cluster, blueprint))
        if pod is None or not pod["spec"].get("nodeName") or fault(pod):
            return True  # It reads them when it starts.
        cluster.patch(pod, {"metadata": {"annotations": {"gpuwright.io/touched": str(time.time())}}})
        where = ("--namespace", blueprint.settings.namespace, pod["metadata"]["name"], "-c", CONTAINER)
        seen = cluster.run("exec", *where, "--", *guest.command("keys"))
        return (seen.code == 0 and seen.out == blueprint.authorized_keys) or None

    if not poll(holds, _KEYS_SECONDS):
        raise GpuwrightError(
            f"The workspace {blueprint.name} does not have its new keys yet, so an old one may still work. "
            f"`gpuwright workspace stop {blueprint.name}` shuts everybody out."
        )
