"""Parking a machine: taint its Node, check that it is idle, evict its pods, check again, and power off."""

import contextlib
import json
import time

from gpuwright.controller.autoscale import holds, snapshot, starting
from gpuwright.controller.autoscale.job import TAINT, Job
from gpuwright.controller.planning import parking
from gpuwright.controller.planning.nodes import node_of
from gpuwright.shared import names
from gpuwright.shared.errors import GpuwrightError, InputError, UnreachableError
from gpuwright.shared.kube import pod_facts, pods
from gpuwright.shared.kube.matching import has_taint, tolerates
from gpuwright.shared.kube.objects import KubeObject

# Time for a bind to arrive that the scheduler decided on before it saw the taint.
_SETTLE_SECONDS = 2
_DAEMON_SECONDS = 60
_SHUTDOWN_SECONDS = 600


class _StillNeeded(Exception):
    """The machine turned out to be in use, and must stay on."""


def park(job: Job, abandoning: bool = False) -> str:
    """Drain the machine and power it off, unless it is in use.

    Return the outcome as text. ``abandoning`` is for a machine that failed to start, which may be unreachable
    and may have no Node.
    """
    node = job.node()
    try:
        node = _identify(job, node, must_answer=not abandoning and not (node and parking.is_parked(node)))
        if node:
            _drain(job, node)
    except (_StillNeeded, GpuwrightError) as cause:
        if not abandoning:
            _reopen(job)
            if isinstance(cause, _StillNeeded):
                return f"stays on, because {cause}"
        raise GpuwrightError(f"it was not stopped: {cause}") from None
    job.supervisor.check(acting=True)
    job.say("powering off")
    if warning := job.provider.stop():
        job.say(f"warning: {warning}")
    job.wait(
        lambda: "it still answers, though it was told to stop" if job.answers() else None,
        time.monotonic() + _SHUTDOWN_SECONDS,
    )
    if node:
        _force_delete_daemons(job, node)
    return "is parked"


def _identify(job: Job, node: KubeObject | None, must_answer: bool) -> KubeObject | None:
    """Return the Node that the host itself reports, so that the drained machine is the one stopped."""
    try:
        machine = job.access.machine(job.name)
    except UnreachableError:
        if must_answer:
            raise
        return node
    for container in machine.survey.containers:
        if container.has_cards and "/" not in container.name:
            raise _StillNeeded(f"the container {container.name} holds a card outside Kubernetes")
    try:
        found = node_of(machine, job.cluster.get("nodes"))
    except InputError:
        if node or machine.survey.kubelet:
            raise
        return None
    if node and found["metadata"]["name"] != node["metadata"]["name"]:
        raise GpuwrightError(
            f"it is the Node {found['metadata']['name']}, and not {node['metadata']['name']}"
        )
    return found


def _require_idle(job: Job, name: str) -> tuple[KubeObject, snapshot.Snapshot]:
    seen = snapshot.read(job.cluster)
    node = next((one for one in seen.nodes if one["metadata"]["name"] == name), None)
    if node is None:
        raise GpuwrightError("its Node has been deleted")
    if reason := holds.reason_to_keep(node, seen):
        raise _StillNeeded(reason)
    return node, seen


def _drain(job: Job, node: KubeObject) -> None:
    name = node["metadata"]["name"]
    job.mark(node, closed=True, off=parking.is_parked(node))
    time.sleep(_SETTLE_SECONDS)

    def evict_pods() -> str | None:
        now, seen = _require_idle(job, name)
        left = holds.pods_to_evict(now, seen)
        refusals = [_evict(job, pod, now) for pod in left if not pod_facts.is_leaving(pod)]
        return (
            (next(filter(None, refusals), None) or f"{pod_facts.name_of(left[0])} has not ended")
            if left
            else None
        )

    def evict_daemons() -> str | None:
        """Evict DaemonSet pods, and return a message while some remain.

        A pod left on a Node that is off would block its DaemonSet's rollouts. gpuwright's own pods leave
        because of the parked label.
        """
        now, seen = _require_idle(job, name)
        daemons = [pod for pod in seen.pods_on(name) if pod_facts.controller_of(pod) == "DaemonSet"]
        for pod in daemons:
            if not tolerates(pod, TAINT) and not pod_facts.is_leaving(pod):
                _evict(job, pod, now)
        going = (
            pod_facts.is_leaving(pod) or pod_facts.component_of(pod) or not tolerates(pod, TAINT)
            for pod in daemons
        )
        return "DaemonSets' pods are left" if pods.is_ready(now) and any(going) else None

    job.wait(evict_pods, time.monotonic() + job.target.settings.drain_timeout)
    job.mark(node, closed=True, off=True)
    with contextlib.suppress(GpuwrightError):
        job.wait(evict_daemons, time.monotonic() + _DAEMON_SECONDS)
    if late := holds.pods_to_evict(*_require_idle(job, name)):
        raise _StillNeeded(f"{pod_facts.name_of(late[0])} has arrived")


def _evict(job: Job, pod: KubeObject, node: KubeObject) -> str | None:
    """Evict a pod through the Eviction API, which respects disruption budgets. Return any refusal."""
    job.supervisor.check(acting=True)
    namespace, name = pod["metadata"]["namespace"], pod["metadata"]["name"]
    old = node["status"]["nodeInfo"]["kubeletVersion"].startswith("v1.21.")
    eviction = {
        "apiVersion": "policy/v1beta1" if old else "policy/v1",
        "kind": "Eviction",
        "metadata": {"namespace": namespace, "name": name},
        # A StatefulSet's next pod has the same name.
        "deleteOptions": {"preconditions": {"uid": pod["metadata"]["uid"]}},
    }
    path = f"/api/v1/namespaces/{namespace}/pods/{name}/eviction"
    output = job.cluster.run("create", "--raw", path, "-f", "-", stdin=json.dumps(eviction))
    return f"{namespace}/{name} cannot be evicted: {output.err.strip()[-200:]}" if output.code else None


def _reopen(job: Job) -> None:
    node = job.node()
    if node and parking.is_parked(node):
        starting.start(job)  # An earlier try may have stopped it.
    elif node and has_taint(node, names.PARKED):
        job.mark(node, closed=False, off=False)


def _force_delete_daemons(job: Job, node: KubeObject) -> None:
    """Force-delete terminating DaemonSet pods. The machine is off, so no kubelet confirms their end."""
    for pod in job.cluster.get(
        "pods", "--all-namespaces", f"--field-selector=spec.nodeName={node['metadata']['name']}"
    ):
        if pod_facts.controller_of(pod) == "DaemonSet" and pod_facts.is_leaving(pod):
            where = (pod["metadata"]["name"], "--namespace", pod["metadata"]["namespace"])
            job.cluster.run("delete", "pod", *where, "--force", "--wait=false")
