"""The cluster-wide part of the `cluster` step: add a pod network if needed, and wait for new Nodes."""

from gpuwright.controller.config.settings.cluster import NO_NETWORK
from gpuwright.controller.planning.model import AwaitNodes, World
from gpuwright.controller.planning.nodes import node_of
from gpuwright.controller.planning.survey import ClusterSurvey
from gpuwright.shared import names
from gpuwright.shared.changes import Action, Change, Planned
from gpuwright.shared.errors import InputError
from gpuwright.shared.kube import drift, pods
from gpuwright.shared.kube.actions import ApplyObjects
from gpuwright.shared.kube.objects import KubeObject


def is_unverified(node: KubeObject) -> bool:
    return any(taint["key"] == names.UNVERIFIED_TAINT for taint in node["spec"].get("taints", ()))


def _waits_for_network(node: KubeObject) -> bool:
    return "NetworkReady=false" in pods.condition(node, "Ready").get("message", "")


def lacks_network(cluster: ClusterSurvey) -> bool:
    """Tell whether the cluster certainly has no pod network. A second one would break the first."""
    return (
        any(map(_waits_for_network, cluster.nodes))
        and not any(map(pods.is_ready, cluster.nodes))
        and all(one["name"] == "kube-proxy" for one in cluster.daemon_sets)
    )


def plan(world: World) -> Planned:
    machines = [machine for machine in world.machines if machine.settings.cluster]
    nodes = [node_of(machine, world.cluster.nodes) for machine in machines]
    if lacks_network(world.cluster):
        yield _network(world)
    late = [
        node["metadata"]["name"]
        for node in nodes
        if not pods.is_ready(node) and (is_unverified(node) or _waits_for_network(node))
    ]
    if late:
        yield Change(f"wait for {', '.join(late)} to be Ready", "", [AwaitNodes(late)])


def _network(world: World) -> Change:
    if world.inventory.settings.pod_network == NO_NETWORK:
        raise InputError(
            f"The cluster has no pod network, and gpuwright_pod_network is {NO_NETWORK}. "
            "Apply yours, and run gpuwright again."
        )
    objects = world.cluster.pod_network
    # A DaemonSet is taken as a sign that there is a network, so DaemonSets are applied last.
    batches = [[one for one in objects if (one["kind"] == "DaemonSet") == last] for last in (False, True)]
    actions: list[Action] = [ApplyObjects(batch) for batch in batches if batch]
    return Change("apply the pod network", "".join(drift.object_diff(one, None) for one in objects), actions)
