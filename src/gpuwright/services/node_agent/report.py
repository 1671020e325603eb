"""Compare booked with used memory on one node. Pure functions: the caller supplies the readings and pods."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from gpuwright.services.node_agent.owners import uid_on_node
from gpuwright.services.node_agent.readings import CardReading, Process
from gpuwright.shared.gpu.accounts import Supply, balance
from gpuwright.shared.gpu.cards import SharedCard, unit_of
from gpuwright.shared.gpu.requests import has_ended
from gpuwright.shared.gpu.shares import Share, share_of

Pod = dict[str, Any]
# A card's processes by their pod's UID, and under "" those of no pod. None where they are not known.
_Users = dict[str, list[Process]] | None


@dataclass(frozen=True, slots=True)
class PodUse:
    """One pod on one card that it booked or uses."""

    pod: Pod
    card: CardReading
    booked_mib: int
    processes: tuple[Process, ...] | None
    tolerance_mib: int
    # Whether it holds all of the card, and so cannot use too much of it.
    whole: bool = False
    # Whether it uses an on-demand card past the limit library, and so without a lease.
    unleased: bool = False

    @property
    def used_mib(self) -> int | None:
        return total_mib(self.processes)

    @property
    def at_least_mib(self) -> int:
        return sum(process.used_mib or 0 for process in self.processes or ())

    @property
    def unbooked(self) -> bool:
        return not (self.booked_mib or self.whole)

    @property
    def over(self) -> bool | None:
        """Whether the pod is over its share. None if that depends on figures that the driver omits."""
        if self.whole:
            return False
        if self.unleased or self.at_least_mib > self.booked_mib + self.tolerance_mib:
            return True
        return None if self.used_mib is None else False


@dataclass(frozen=True, slots=True)
class CardUse:
    card: CardReading
    # None for a card that is not shared. While the card takes no new pod, no more than is booked.
    offered_mib: int | None
    booked_mib: int
    # The processes of no live pod.
    strays: tuple[Process, ...] | None
    pods: tuple[PodUse, ...]
    # What a new pod can book of it now.
    free_mib: int | None = None


def total_mib(processes: Sequence[Process] | None) -> int | None:
    if processes is None or any(process.used_mib is None for process in processes):
        return None
    return sum(process.used_mib or 0 for process in processes)


def compare(
    readings: Iterable[CardReading],
    shared: Sequence[SharedCard],
    pods: Iterable[Pod],
    owner_of: Callable[[int], str],
    tolerance_mib: int,
    closed: bool = False,
    counted: Collection[int] = (),
) -> list[CardUse]:
    """Return the use of every card that is shared or was read, sorted by index.

    ``owner_of`` gives the pod UID of a PID, and ``closed`` tells that the node takes no new pod. ``counted``
    are the PIDs whose memory the limit library counts.
    """
    cards = {card.uuid: CardReading(card.uuid, card.index) for card in shared}
    cards |= {card.uuid: card for card in readings}
    live = {uid_on_node(pod): pod for pod in pods if not has_ended(pod)}
    users = {uuid: _by_pod(card.processes, live, owner_of) for uuid, card in cards.items()}
    units = balance(Supply(shared), filter(None, map(share_of, live.values()))).free()
    free = {card.uuid: 0 if closed else n * card.unit_mib for card, n in zip(shared, units, strict=True)}
    bookings: dict[str, dict[str, int]] = defaultdict(dict)
    sizes = {card.uuid: card.units * card.unit_mib for card in shared}
    shares = {uid: share for uid, pod in live.items() if (share := share_of(pod))}
    for uid, share in shares.items():
        for uuid in _cards_of(uid, share, shared, users):
            bookings[uuid][uid] = (
                sizes.get(uuid, 0) if share.size.whole else share.size.units * unit_of(shared)
            )

    def offer(card: SharedCard) -> int:
        size = sizes[card.uuid]
        return size if card.healthy and not closed else min(size, sum(bookings[card.uuid].values()))

    on_demand = {card.uuid for card in shared if card.lease_units}
    offered = {card.uuid: offer(card) for card in shared}

    def use(card: CardReading) -> CardUse:
        booked, found = bookings[card.uuid], users[card.uuid]

        def processes(uid: str) -> tuple[Process, ...] | None:
            return None if found is None else tuple(found.get(uid, ()))

        uses = (
            PodUse(
                live[uid],
                card,
                booked.get(uid, 0),
                own,
                tolerance_mib * _contexts(live[uid], own),
                whole=uid in booked and shares[uid].size.whole,
                unleased=card.uuid in on_demand
                and bool(own)
                and all(one.pid not in counted for one in own or ()),
            )
            for uid in sorted({*booked, *(found or ())} - {""})
            for own in [processes(uid)]
        )
        return CardUse(
            card,
            offered.get(card.uuid),
            sum(booked.values()),
            processes(""),
            tuple(uses),
            free.get(card.uuid),
        )

    return [use(card) for card in sorted(cards.values(), key=lambda card: card.index)]


def _by_pod(
    processes: Iterable[Process] | None, live: Mapping[str, Pod], owner_of: Callable[[int], str]
) -> _Users:
    if processes is None:
        return None
    found: dict[str, list[Process]] = {}
    for process in processes:
        uid = owner_of(process.pid) if process.pid else ""
        found.setdefault(uid if uid in live else "", []).append(process)
    return found


def _cards_of(
    uid: str, share: Share, shared: Sequence[SharedCard], users: Mapping[str, _Users]
) -> Sequence[str]:
    """Return the UUIDs of a pod's cards.

    Until the plugin confirms them, the cards that the pod uses most come before those that it booked.
    """
    if share.granted:
        return share.cards
    used = {uuid: total_mib(found[uid]) or 0 for uuid, found in users.items() if found and uid in found}
    booked = share.cards or [card.uuid for card in shared if str(card.index) == share.index]
    return list(dict.fromkeys([*sorted(used, key=lambda uuid: -used[uuid]), *booked]))[: share.size.cards]


def _contexts(pod: Pod, processes: Sequence[Process] | None) -> int:
    """Count the CUDA contexts to tolerate: one for each process, but at most one for each container."""
    spec = pod["spec"]
    sidecars = [one for one in spec.get("initContainers") or () if one.get("restartPolicy") == "Always"]
    return min(len(processes or ()), len(spec["containers"]) + len(sidecars))
