"""A pod's claim on cards, and the record on the pod of which cards it holds."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from gpuwright.shared import names
from gpuwright.shared.gpu.cards import SharedCard
from gpuwright.shared.gpu.requests import has_ended, priority_of, size_of
from gpuwright.shared.gpu.sizes import Size

POD_UNITS = "ALIYUN_COM_GPU_MEM_POD"
CONTAINER_UNITS = "ALIYUN_COM_GPU_MEM_CONTAINER"
CARD_UNITS = "ALIYUN_COM_GPU_MEM_DEV"
ASSIGNED = "ALIYUN_COM_GPU_MEM_ASSIGNED"
ASSUME_TIME = "ALIYUN_COM_GPU_MEM_ASSUME_TIME"
# A pod condition whose message is the cards' UUIDs. Owners can edit a pod's annotations, but not its status.
GRANTED_CONDITION = "gpuwright.io/CardGranted"
# That condition's reason, for a pod whose share is a limit.
LIMIT_REASONS = {"library": "LimitedByLibrary", "driver": "LimitedByDriver"}


@dataclass(frozen=True, slots=True)
class Share:
    """A live pod's claim on part or all of some cards. No annotation or label can shrink its total."""

    uid: str
    namespace: str
    name: str
    size: Size
    node: str = ""
    # The UUIDs of its cards, if they are known.
    cards: tuple[str, ...] = ()
    # Stands in for the card on pods that Alibaba's gpushare placed, which carry no UUID.
    index: str = ""
    # Whether the device plugin has confirmed the cards.
    granted: bool = False
    priority: int = 0
    terminating: bool = False
    # What holds it to its share: "library", "driver", or "" for nothing.
    limit: str = ""
    # The person who owns it, if anyone does, and whether it runs outside its team's quota.
    user: str = ""
    borrowed: bool = False

    def units_of(self, card: SharedCard) -> int:
        """Return what the pod takes of one of its cards."""
        return card.units if self.size.whole else self.size.units


def share_of(pod: dict[str, Any]) -> Share | None:
    """Return the pod's claim, or None if it asks for no GPU or has ended. A terminating pod still has one."""
    if has_ended(pod):
        return None
    meta, node = pod["metadata"], pod["spec"].get("nodeName", "")
    # An unbound pod's annotations may be copied from another pod.
    annotations = (meta.get("annotations") or {}) if node else {}
    granted = granted_cards(pod) if node else ()
    cards, index = granted or _listed(annotations.get(names.CARD_UUID, "")), annotations.get(names.CARD_INDEX)
    # The label that divides a share can be edited, so the record counts once there is one.
    size = size_of(pod, len(cards) or int(index is not None))
    if not size.on_gpu:
        return None
    namespace, name = meta.get("namespace", "default"), meta["name"]
    return Share(
        uid=meta.get("uid") or f"{namespace}/{name}",
        namespace=namespace,
        name=name,
        size=size,
        node=node,
        cards=cards if granted or len(cards) == size.cards else (),
        index=index or "",
        granted=bool(granted),
        priority=priority_of(pod),
        terminating="deletionTimestamp" in meta,
        limit=recorded_limit(pod) if granted else "",
        user=(meta.get("annotations") or {}).get(names.USER, ""),
        borrowed=is_borrowed(pod),
    )


def is_borrowed(pod: dict[str, Any]) -> bool:
    """Tell whether the queue has lent the pod its GPU. Only the pod of a Job can be put back in the queue."""
    meta = pod["metadata"]
    return (meta.get("labels") or {}).get(names.BORROWED_LABEL) == "true" and any(
        owner["kind"] == "Job" for owner in meta.get("ownerReferences") or ()
    )


def granted_cards(pod: dict[str, Any]) -> tuple[str, ...]:
    """Return the UUIDs of the cards that the kubelet gave the pod, once the plugin has recorded them."""
    return _listed(str(_grant_record(pod).get("message", "")))


def recorded_limit(pod: dict[str, Any]) -> str:
    reason = _grant_record(pod).get("reason")
    return next((limit for limit, own in LIMIT_REASONS.items() if own == reason), "")


def _grant_record(pod: dict[str, Any]) -> dict[str, Any]:
    conditions = pod.get("status", {}).get("conditions") or ()
    return next((one for one in conditions if one.get("type") == GRANTED_CONDITION), {})


def card_annotations(cards: Sequence[SharedCard], size: Size, *, assigned: bool) -> dict[str, str]:
    """Return the annotations that say that a pod of this size holds these cards."""
    annotations = {names.CARD_UUID: ",".join(card.uuid for card in cards)}
    if size.whole:
        return annotations
    return annotations | share_variables(cards, size.total) | {ASSIGNED: "true" if assigned else "false"}


def share_variables(cards: Sequence[SharedCard], total: int) -> dict[str, str]:
    """Return the values that gpushare gives both as annotations and as variables."""
    return {
        names.CARD_INDEX: ",".join(str(card.index) for card in cards),
        POD_UNITS: str(total),
        CARD_UNITS: str(min(card.real_units for card in cards)),
    }


def _listed(text: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(filter(None, text.split(","))))
