"""The status of each machine in a pool, derived from its Node and its record."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from gpuwright.controller.autoscale import templates
from gpuwright.controller.autoscale.pools import Pool
from gpuwright.controller.autoscale.records import Record
from gpuwright.controller.autoscale.snapshot import Snapshot
from gpuwright.controller.config.inventory.model import Target
from gpuwright.controller.planning import parking
from gpuwright.shared import names
from gpuwright.shared.kube import pods
from gpuwright.shared.kube.matching import has_taint
from gpuwright.shared.kube.objects import KubeObject

# An `unusable` machine is on, or should be, but takes no pods: it is NotReady, cordoned or not verified.
Status = Literal["running", "starting", "parking", "off", "unusable"]


@dataclass
class Member:
    """One machine of a pool. A decision updates ``status`` and ``record`` while it runs."""

    pool: Pool
    target: Target
    node: KubeObject | None
    record: Record
    status: Status
    # Its Node as it is, or as it will be once the machine is up.
    expected: templates.Expected

    @property
    def name(self) -> str:
        return self.target.name

    @property
    def node_name(self) -> str:
        return str(self.expected.node["metadata"]["name"])

    @property
    def start_unfinished(self) -> bool:
        """Whether the Node has the parked taint without the label.

        That means a job's record was lost, or the operator asks for a start.
        """
        return self.status == "off" and self.node is not None and _has_only_parked_taint(self.node)


def why_unusable(node: KubeObject) -> str | None:
    if node["spec"].get("unschedulable"):
        return "it is cordoned"
    if not pods.is_ready(node):
        return "it is NotReady, and was not parked"
    return "it has not passed `gpuwright verify`" if has_taint(node, names.UNVERIFIED_TAINT) else None


def _has_only_parked_taint(node: KubeObject) -> bool:
    return has_taint(node, names.PARKED) and not parking.is_parked(node)


def _status(node: KubeObject | None, record: Record) -> Status:
    if record.phase == "starting":
        return "starting"
    if record.phase in ("parking", "abandoning"):
        return "parking"
    if node is None or parking.is_parked(node) or has_taint(node, names.PARKED):
        return "off"
    if not why_unusable(node):
        return "running"
    # A machine that failed to start, and then to stop, counts as off so that the stop is tried again.
    return "off" if record.phase == "stranded" and record.start_after else "unusable"


def members_of(pools: Sequence[Pool], snapshot: Snapshot, records: Mapping[str, Record]) -> list[Member]:
    nodes = parking.nodes_of([target for pool in pools for target in pool.members], snapshot.nodes)
    found = []
    for pool in pools:
        joined = [target for target in pool.members if target.name in nodes]
        joined.sort(key=lambda target: bool(why_unusable(nodes[target.name])))
        for target in pool.members:
            node, record = nodes.get(target.name), records.get(target.name, Record())
            status = _status(node, record)
            if node and status in ("running", "unusable"):
                expected = templates.Expected(node, ())
                record = record.but(phase="")
            else:
                twin = next((nodes[one.name] for one in joined if templates.is_twin(one, target)), None)
                expected = templates.expected(target, node, twin, snapshot)
            found.append(Member(pool, target, node, record, status, expected))
    return found
