"""Why a pod waits, for ``gpuwright why``: the extender's ledger and filter, run on Nodes and Pods."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from gpuwright.shared import names
from gpuwright.shared.gpu import policy
from gpuwright.shared.gpu.cards import gib, published_cards, unit_of
from gpuwright.shared.gpu.closed import why_out_of_service
from gpuwright.shared.gpu.ledger import Ledger, NodeAccount
from gpuwright.shared.gpu.requests import size_of
from gpuwright.shared.gpu.sizes import Size


@dataclass(frozen=True)
class NodeVerdict:
    name: str
    fits: bool
    # Both are 0 on a node whose state or taints keep the pod out.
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
    # The scheduler's latest message, which also covers rules between pods.
    scheduler: str
    nodes: list[NodeVerdict]


def explain(
    pod: dict[str, Any],
    nodes: list[dict[str, Any]],
    pods: list[dict[str, Any]],
    only: Collection[str | None] | None = None,
    ruled_out: Mapping[str, str | None] | None = None,
    tainted: Mapping[str, str | None] | None = None,
) -> Explanation:
    """Judge the pod against each node that shares cards, or against those of them in ``only``.

    By node, ``ruled_out`` says why the pod's affinity or volumes keep it away, and ``tainted`` why taints do.
    """
    ledger = Ledger.of(nodes, pods)
    meta, size, bound = pod["metadata"], size_of(pod), pod["spec"].get("nodeName")
    by_name = {node["metadata"]["name"]: node for node in nodes}
    unit = unit_of(card for node in nodes for card in published_cards(node))
    away = {name: _unmet_selector(pod, node) or (ruled_out or {}).get(name) for name, node in by_name.items()}
    shut = {name: _why_shut(node) or (tainted or {}).get(name) for name, node in by_name.items()}
    verdicts = [
        _verdict(name, size, unit, ledger.account(name), away[name], shut[name])
        for name in ledger.nodes()
        if size.units and not bound and (only is None or name in only)
    ]
    conditions = pod.get("status", {}).get("conditions") or ()
    said = next((c.get("message", "") for c in conditions if c["type"] == "PodScheduled"), "")
    allowed = [name for name in by_name if not away[name]]
    # On a cluster of one node, no pod is tied to it.
    pinned = allowed[0] if len(allowed) == 1 < len(by_name) else None
    pin = _describe_only_node(pinned, unit, verdicts, shut[pinned]) if pinned else ""
    summary = f"{meta['namespace']}/{meta['name']} {_summary(pod, size, unit, verdicts, pin)}"
    return Explanation(meta["namespace"], meta["name"], size.units, bound, summary, said, verdicts)


def _summary(pod: dict[str, Any], size: Size, unit: int, verdicts: list[NodeVerdict], pin: str) -> str:
    spec, status = pod["spec"], pod.get("status", {})
    if node := spec.get("nodeName"):
        containers = [*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())]
        waits = {one.get("state", {}).get("waiting", {}).get("reason") for one in containers}
        held_up = ", ".join(sorted(filter(None, waits)))
        return f"has its place on {node}" + (f", where a container waits: {held_up}." if held_up else ".")
    if gates := spec.get("schedulingGates"):
        return f"is held back by scheduling gates: {', '.join(gate['name'] for gate in gates)}."
    if not size.units:
        return f"asks for no {names.GPU_MEM}, so it does not wait for a share. {pin}".strip()
    needs = f"needs {gib(size.units, unit)} GiB on one card"
    if nominated := status.get("nominatedNodeName"):
        return f"{needs}, and is next in line on {nominated}, once the pods that it preempts have ended."
    if pin and not any(verdict.fits for verdict in verdicts):
        return f"{needs}. {pin}"
    if not verdicts:
        return f"{needs}, but no selected node shares its cards. `gpuwright apply` sets that up."
    if any(verdict.fits for verdict in verdicts):
        return f"{needs}, and there is room. Another rule holds it back, or the scheduler has yet to retry."
    return f"{needs}, and no node can take it."


def _describe_only_node(node: str, unit: int, verdicts: list[NodeVerdict], shut: str | None) -> str:
    """Describe the state of the only node that the pod may use."""
    start = f"It must run on {node}"
    if shut:
        return f"{start}, but {shut}."
    verdict = next((one for one in verdicts if one.name == node), None)
    if verdict is None:
        return f"{start}."
    split = verdict.free_on_one_card < verdict.free
    on_one = f", and at most {gib(verdict.free_on_one_card, unit)} on one card" if split else ""
    return f"{start}, which has {gib(verdict.free, unit)} GiB free{on_one}."


def _unmet_selector(pod: dict[str, Any], node: dict[str, Any]) -> str:
    labels = node["metadata"].get("labels") or {}
    unmet = [f"{k}={v}" for k, v in (pod["spec"].get("nodeSelector") or {}).items() if labels.get(k) != v]
    return f"the pod's nodeSelector asks for {', '.join(unmet)}" if unmet else ""


def _why_shut(node: dict[str, Any]) -> str:
    if names.PARKED in (node["metadata"].get("labels") or {}):
        return "the node is parked, until `gpuwright autoscale` wakes it"
    return f"the node {state}" if (state := why_out_of_service(node)) else ""


def _verdict(
    name: str, size: Size, unit: int, account: NodeAccount, away: str | None, shut: str | None
) -> NodeVerdict:
    if shut:
        also = f", and {away}" if away else ""
        return NodeVerdict(name, False, 0, 0, f"Nothing is free on {name}: {shut}{also}")
    room = account.room
    free, largest = sum(account.free()), max(account.free(), default=0)
    refusal = policy.refusal(account, size.units)
    opening, obstacle = f"{gib(free, unit)} GiB free on {name}", ""
    if away:
        obstacle = away
    elif refusal and not refusal.resolvable:
        return NodeVerdict(name, False, free, largest, f"{opening}; {refusal.reason}")
    elif refusal:
        obstacle = (
            f"at most {gib(largest, unit)} on one card"
            if largest < free
            else f"the pod needs {gib(size.units, unit)}"
        )
    elif size.units > largest:
        obstacle = "the scheduler counts the pods of an unhealthy card against the other cards"
    elif size.cpu > room.cpu:
        obstacle = f"only {room.cpu}m of the {size.cpu}m of CPU that the pod requests"
    elif size.memory > room.memory:
        obstacle = f"only {room.memory} of the {size.memory} MiB of main memory that the pod requests"
    ending = f"but {obstacle}" if obstacle else "with room for the pod on one card"
    return NodeVerdict(name, not obstacle, free, largest, f"{opening}, {ending}")
