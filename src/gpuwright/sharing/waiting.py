"""Why a pod waits, for ``gpuwright why``: the extender's own ledger and filter, fed from two lists."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from gpuwright import names
from gpuwright.sharing import policy
from gpuwright.sharing.cards import gib, published_cards, unit_of
from gpuwright.sharing.ledger import Ledger, NodeAccount
from gpuwright.sharing.requests import size_of
from gpuwright.sharing.sizes import Size


@dataclass(frozen=True)
class NodeVerdict:
    name: str
    fits: bool
    free: int
    free_on_one_card: int
    reason: str


@dataclass(frozen=True)
class Explanation:
    namespace: str
    name: str
    units: int
    # The node that the pod is bound to, if it is.
    node: str | None
    summary: str
    # The scheduler's own last word, which also covers taints, affinity and volumes.
    scheduler: str
    nodes: list[NodeVerdict]


def explain(
    pod: dict[str, Any],
    nodes: list[dict[str, Any]],
    pods: list[dict[str, Any]],
    only: Collection[str | None] | None = None,
) -> Explanation:
    """Judge the pod against each node that shares cards, or against those of them in ``only``."""
    ledger = Ledger.of(nodes, pods)
    meta, size, bound = pod["metadata"], size_of(pod), pod["spec"].get("nodeName")
    by_name = {node["metadata"]["name"]: node for node in nodes}
    unit = unit_of(card for node in nodes for card in published_cards(node))
    verdicts = [
        _verdict(pod, size, unit, by_name[name], ledger.account(name))
        for name in ledger.nodes()
        if size.units and not bound and (only is None or name in only)
    ]
    conditions = pod.get("status", {}).get("conditions") or ()
    said = next((c.get("message", "") for c in conditions if c["type"] == "PodScheduled"), "")
    summary = f"{meta['namespace']}/{meta['name']} {_summary(pod, size, unit, verdicts)}"
    return Explanation(meta["namespace"], meta["name"], size.units, bound, summary, said, verdicts)


def _summary(pod: dict[str, Any], size: Size, unit: int, verdicts: list[NodeVerdict]) -> str:
    spec, status = pod["spec"], pod.get("status", {})
    if node := spec.get("nodeName"):
        containers = [*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())]
        waits = {one.get("state", {}).get("waiting", {}).get("reason") for one in containers}
        held_up = ", ".join(sorted(filter(None, waits)))
        return f"has its place on {node}" + (f", where a container waits: {held_up}." if held_up else ".")
    if gates := spec.get("schedulingGates"):
        return f"is held back by scheduling gates: {', '.join(gate['name'] for gate in gates)}."
    if not size.units:
        return f"asks for no {names.GPU_MEM}, so it does not wait for a share."
    needs = f"needs {gib(size.units, unit)} GiB on one card"
    if nominated := status.get("nominatedNodeName"):
        return f"{needs}, and is next in line on {nominated}, once the pods that it preempts have ended."
    if not verdicts:
        return f"{needs}, but no selected node shares its cards. `gpuwright apply` sets that up."
    if any(verdict.fits for verdict in verdicts):
        return f"{needs}, and there is room. Another rule holds it back, or the scheduler has yet to retry."
    return f"{needs}, and no node can take it."


def _verdict(
    pod: dict[str, Any], size: Size, unit: int, node: dict[str, Any], account: NodeAccount
) -> NodeVerdict:
    name, room = node["metadata"]["name"], account.room
    free, largest = sum(room.cards), max(room.cards, default=0)
    labels = node["metadata"].get("labels") or {}
    unmet = [f"{k}={v}" for k, v in (pod["spec"].get("nodeSelector") or {}).items() if labels.get(k) != v]
    refusal = policy.refusal(account, size.units)
    opening, obstacle = f"{gib(free, unit)} GiB free on {name}", ""
    if unmet:
        obstacle = f"the pod's nodeSelector asks for {', '.join(unmet)}"
    elif names.PARKED in labels:
        obstacle = "the node is parked, until `gpuwright autoscale` wakes it"
    elif node.get("spec", {}).get("unschedulable"):
        obstacle = "the node is cordoned"
    elif refusal and not refusal.resolvable:
        return NodeVerdict(name, False, free, largest, f"{opening}; {refusal.reason}")
    elif refusal:
        obstacle = (
            f"at most {gib(largest, unit)} on one card"
            if largest < free
            else f"the pod needs {gib(size.units, unit)}"
        )
    elif size.cpu > room.cpu:
        obstacle = f"only {room.cpu}m of the {size.cpu}m of CPU that the pod requests"
    elif size.memory > room.memory:
        obstacle = f"only {room.memory} of the {size.memory} MiB of main memory that the pod requests"
    ending = f"but {obstacle}" if obstacle else "with room for the pod on one card"
    return NodeVerdict(name, not obstacle, free, largest, f"{opening}, {ending}")
