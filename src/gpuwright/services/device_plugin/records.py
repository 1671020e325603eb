"""Patches that make Nodes and Pods in the API match the real state of the node. Pure functions."""

from collections.abc import Collection, Mapping
from typing import Any

from gpuwright.shared import names
from gpuwright.shared.gpu.cards import CARDS_ANNOTATION, SharedCard, card_of, to_annotation
from gpuwright.shared.gpu.shares import (
    ASSIGNED,
    GRANTED_CONDITION,
    LIMIT_REASONS,
    card_annotations,
    granted_cards,
    share_of,
)


def node_patch(node: dict[str, Any], cards: Collection[SharedCard]) -> dict[str, Any] | None:
    """Return the patch to a Node's status that publishes its cards, or None if they are published."""
    annotation, capacity = to_annotation(cards), node.get("status", {}).get("capacity", {})
    amounts: dict[str, str | None] = {names.GPU_COUNT: str(sum(not card.withheld for card in cards))}
    if percent := sum(card.percent for card in cards):
        # As the API server writes it.
        amounts[names.GPU_PERCENT] = str(percent) if percent % 1000 else f"{percent // 1000}k"
    elif names.GPU_PERCENT in capacity:
        # Deleted, and not set to 0, at which a kubelet that restarts would stop the pods that have a ratio.
        amounts[names.GPU_PERCENT] = None
    published = (node["metadata"].get("annotations") or {}).get(CARDS_ANNOTATION)
    if published == annotation and amounts.items() <= capacity.items():
        return None
    return {
        "metadata": {"annotations": {CARDS_ANNOTATION: annotation}},
        "status": {"capacity": amounts, "allocatable": amounts},
    }


def pod_patch(
    pod: dict[str, Any],
    ids: Collection[str],
    grant: Collection[str],
    cards: Mapping[str, SharedCard],
    limit: str = "",
) -> dict[str, Any] | None:
    """Return the patch to a Pod's status that records its real cards, or None if the record is correct.

    ``ids`` are those that the kubelet lists under the pod's name, and ``grant`` are the cards that the plugin
    believes it gave the pod. The kubelet's list takes priority, but it omits ordinary init containers.
    ``limit`` is what the plugin knows to hold the pod to its share.
    """
    share = share_of(pod)
    if share is None:
        return None
    annotations = pod["metadata"].get("annotations") or {}
    recorded = granted_cards(pod)
    if not grant and not recorded:
        if "startTime" not in pod.get("status", {}):
            # The IDs may be those of an earlier pod of this name.
            return None
        if annotations.get(ASSIGNED) == "true" and names.CARD_UUID not in annotations:
            # Alibaba's plugin admitted this pod, and gave it a card without regard to the IDs.
            return None
    held = set(map(card_of, ids))
    if len(held) < share.size.cards and len(ids) < (share.size.total or share.size.cards):
        sources = (grant, recorded, share.cards if held else ())
        held = next((set(uuids) for uuids in sources if uuids and held <= set(uuids)), set())
    if not held or not held <= cards.keys():
        return None
    own = sorted((cards[uuid] for uuid in held), key=lambda card: card.index)
    wanted = card_annotations(own, share.size, assigned=True)
    if set(recorded) == held and wanted.items() <= annotations.items():
        return None
    condition = {"type": GRANTED_CONDITION, "status": "True", "message": wanted[names.CARD_UUID]}
    if limit:
        condition["reason"] = LIMIT_REASONS[limit]
    # With the UID, the patch fails if another pod has taken the name.
    return {"metadata": {"uid": share.uid, "annotations": wanted}, "status": {"conditions": [condition]}}
