"""The cluster as one decision sees it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from gpuwright.controller.clients.cluster import Cluster
from gpuwright.controller.execute import lock
from gpuwright.shared import names
from gpuwright.shared.kube import lease
from gpuwright.shared.kube.client import UNFINISHED_PODS, Query
from gpuwright.shared.kube.objects import KubeObject
from gpuwright.shared.teams.jobs import wanted_pod


@dataclass(frozen=True)
class Snapshot:
    nodes: Sequence[KubeObject] = ()
    pods: Sequence[KubeObject] = ()
    volumes: Sequence[KubeObject] = ()
    claims: Sequence[KubeObject] = ()
    budgets: Sequence[KubeObject] = ()
    # Whether an apply, a rollback or a removal is under way.
    locked: bool = False
    # The pods of the queue's jobs that one more node would start. They do not exist yet.
    queued: Sequence[KubeObject] = ()

    @cached_property
    def _pods_by_node(self) -> dict[str, list[KubeObject]]:
        found: dict[str, list[KubeObject]] = {}
        for pod in self.pods:
            found.setdefault(pod["spec"].get("nodeName", ""), []).append(pod)
        return found

    def pods_on(self, node: str) -> list[KubeObject]:
        """Return the pods on a node. For an empty name, return the pods that have no node yet."""
        return self._pods_by_node.get(node, [])


def read(cluster: Cluster) -> Snapshot:
    """Read the cluster. Pods are read before Nodes, so that every bound pod's Node and cards are known."""
    pods, jobs, others, leases = cluster.find_each(
        UNFINISHED_PODS,
        Query("jobs", labels=names.JOB_LABEL),
        Query("nodes,persistentvolumes,persistentvolumeclaims,poddisruptionbudgets"),
        lock.QUERY,
    )

    def of(kind: str) -> list[KubeObject]:
        return [item for item in others if item["kind"] == kind]

    storage = of("PersistentVolume"), of("PersistentVolumeClaim")
    locked, queued = any(map(lease.is_held, leases)), list(filter(None, map(wanted_pod, jobs)))
    return Snapshot(of("Node"), pods, *storage, of("PodDisruptionBudget"), locked, queued)
