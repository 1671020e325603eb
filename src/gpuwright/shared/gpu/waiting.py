"""Why a pod waits, for ``gpuwright why``: the extender's ledger and filter, run on Nodes and Pods."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from gpuwright.shared import names
from gpuwright.shared.gpu.accounts import NodeAccount
from gpuwright.shared.gpu.cards import gib, published_cards, unit_of
from gpuwright.shared.gpu.closed import why_out_of_service
from gpuwright.shared.gpu.ledger import Ledger
from gpuwright.shared.gpu.refusals import in_words, refusal, too_many_cards
from gpuwright.shared.gpu.requests import request_fault, size_of
from gpuwright.shared.gpu.sizes import Size


@dataclass(frozen=True)
class NodeVerdict:
    name: str
    fits: bool
    # Both are 0 on a node whose state or taints keep the pod out.
    free: int
    free_on_one_card: int
    reason: str
    # The nvidia.com/gpu that a new pod can get there.
    gpus_free: int = 0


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
    # The number of cards that it asks for, and whether it wants them whole. ``units`` is then 0.
    cards: int = 0
    whole: bool = False

    @classmethod
    def of(
        cls,
        meta: dict[str, Any],
        size: Size,
        summary: str,
        node: str | None = None,
        scheduler: str = "",
        nodes: Sequence[NodeVerdict] = (),
    ) -> Self:
        cards = size.cards if size.on_gpu else 0
        return cls(
            meta["namespace"],
            meta["name"],
            size.total,
            node,
            summary,
            scheduler,
            list(nodes),
            cards,
            size.whole,
        )


def explain(
    pod: dict[str, Any],
    nodes: list[dict[str, Any]],
    pods: list[dict[str, Any]],
    only: Collection[str | None] | None = None,
    ruled_out: Mapping[str, str | None] | None = None,
    tainted: Mapping[str, str | None] | None = None,
) -> Explanation:
    """Judge the pod against each node that offers GPUs, or against those of them in ``only``.

    By node, ``ruled_out`` says why the pod's affinity or volumes keep it away, and ``tainted`` why taints do.
    """
    ledger = Ledger.of(nodes, pods)
    meta, size, bound = pod["metadata"], size_of(pod), pod["spec"].get("nodeName")
    fault = "" if bound else request_fault(pod)
    by_name = {node["metadata"]["name"]: node for node in nodes}
    unit = unit_of(card for node in nodes for card in published_cards(node))
    away = {name: _unmet_selector(pod, node) or (ruled_out or {}).get(name) for name, node in by_name.items()}
    shut = {name: _why_shut(node) or (tainted or {}).get(name) for name, node in by_name.items()}
    verdicts = [
        _verdict(name, size, unit, ledger, away[name], shut[name])
        for name in ledger.nodes()
        if size.on_gpu and not (bound or fault) and (only is None or name in only)
    ]
    conditions = pod.get("status", {}).get("conditions") or ()
    said = next((c.get("message", "") for c in conditions if c["type"] == "PodScheduled"), "")
    allowed = [name for name in by_name if not away[name]]
    # On a cluster of one node, no pod is tied to it.
    pinned = allowed[0] if len(allowed) == 1 < len(by_name) else None
    pin = _describe_only_node(pinned, size, unit, verdicts, shut[pinned]) if pinned else ""
    if not bound and (cause := fault or too_many_cards(size, list(map(ledger.account, ledger.nodes())))):
        summary = f"cannot be placed: {cause}."
    else:
        summary = _summary(pod, size, unit, verdicts, pin)
    return Explanation.of(meta, size, f"{meta['namespace']}/{meta['name']} {summary}", bound, said, verdicts)


def _summary(pod: dict[str, Any], size: Size, unit: int, verdicts: list[NodeVerdict], pin: str) -> str:
    spec, status = pod["spec"], pod.get("status", {})
    if node := spec.get("nodeName"):
        containers = [*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())]
        waits = {one.get("state", {}).get("waiting", {}).get("reason") for one in containers}
        held_up = ", ".join(sorted(filter(None, waits)))
        return f"has its place on {node}" + (f", where a container waits: {held_up}." if held_up else ".")
    if gates := spec.get("schedulingGates"):
        return f"is held back by scheduling gates: {', '.join(gate['name'] for gate in gates)}."
    if not size.on_gpu:
        return (
            f"asks for no {names.GPU_MEM} or {names.WHOLE_GPU}, so it does not wait for a GPU. {pin}".strip()
        )
    needs = f"needs {in_words(size, unit, 'card')}"
    if nominated := status.get("nominatedNodeName"):
        return f"{needs}, and is next in line on {nominated}, once the pods that it preempts have ended."
    if pin and not any(verdict.fits for verdict in verdicts):
        return f"{needs}. {pin}"
    if not verdicts:
        return f"{needs}, but no selected node offers its cards. `gpuwright apply` sets that up."
    if any(verdict.fits for verdict in verdicts):
        return f"{needs}, and there is room. Another rule holds it back, or the scheduler has yet to retry."
    return f"{needs}, and no node can take it."


def _describe_only_node(
    node: str, size: Size, unit: int, verdicts: list[NodeVerdict], shut: str | None
) -> str:
    """Describe the state of the only node that the pod may use."""
    start = f"It must run on {node}"
    if shut:
        return f"{start}, but {shut}."
    verdict = next((one for one in verdicts if one.name == node), None)
    if verdict is None:
        return f"{start}."
    if size.whole:
        return f"{start}, which has {verdict.gpus_free} {names.WHOLE_GPU} free."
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
    name: str, size: Size, unit: int, ledger: Ledger, away: str | None, shut: str | None
) -> NodeVerdict:
    if shut:
        also = f", and {away}" if away else ""
        return NodeVerdict(name, False, 0, 0, f"Nothing is free on {name}: {shut}{also}")
    account, ours = ledger.account(name), ledger.is_ours(name)
    free, largest, gpus = sum(account.free()), max(account.free(), default=0), account.free_gpus()
    amount = f"{gpus} {names.WHOLE_GPU}" if size.whole else f"{gib(free, unit)} GiB"
    refused = refusal(account, size) if ours else None
    if refused and not refused.resolvable and not away:
        return NodeVerdict(name, False, free, largest, f"{amount} free on {name}; {refused.reason}", gpus)
    if not (ours or size.whole):
        away = away or f"the node offers only {names.WHOLE_GPU}, and no shares"
    obstacle = away or _shortage(size, unit, account, refused is not None)
    ending = f"but {obstacle}" if obstacle else "with room for the pod"
    ending += " on one card" * (not (obstacle or size.whole) and size.cards == 1)
    return NodeVerdict(name, not obstacle, free, largest, f"{amount} free on {name}, {ending}", gpus)


def _shortage(size: Size, unit: int, account: NodeAccount, cards_lack_room: bool) -> str:
    """Say what the node has too little of, or return "" if the pod fits."""
    room, free = account.room, account.free()
    if cards_lack_room or not (account.cards or account.totals_allow(size)):
        if size.whole:
            shared = sum(any(not one.size.whole for one in card.shares) for card in account.cards)
            return f"the pod needs {size.cards}" + f", and pods with shares are on {shared}" * bool(shared)
        if size.percent and sum(gap.units >= size.units for gap in room.gaps) >= size.cards:
            most = max(gap.percent for gap in room.gaps if gap.units >= size.units)
            return f"at most {most}% of the compute on a card with that room"
        if size.cards > 1:
            fitting = sum(gap.fits(size) for gap in room.gaps)
            return f"{gib(size.units, unit)} on only {fitting} of the {size.cards} cards that the pod needs"
        if max(free) < sum(free):
            return f"at most {gib(max(free), unit)} on one card"
        return f"the pod needs {gib(size.units, unit)}"
    if not account.totals_allow(size):
        return "the scheduler counts the pods of an unhealthy card against the other cards"
    if size.cpu > room.cpu:
        return f"only {room.cpu}m of the {size.cpu}m of CPU that the pod requests"
    if size.memory > room.memory:
        return f"only {room.memory} of the {size.memory} MiB of main memory that the pod requests"
    return ""
