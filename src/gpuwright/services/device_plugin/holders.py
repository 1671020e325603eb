"""Which pods hold which of this node's cards, from the kubelet, the API server and the plugin's own grants.

The kubelet grants each device ID once, so shares cannot overbook a card. But it keeps separate lists for
shares and for whole cards. So only :meth:`Holders.usable` keeps a card from being granted in both ways.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from gpuwright.shared import names
from gpuwright.shared.gpu.amounts import device_asks
from gpuwright.shared.gpu.cards import card_of, is_whole
from gpuwright.shared.gpu.shares import ASSUME_TIME, Share, share_of
from gpuwright.shared.gpu.sizes import Size

# The device IDs of each of the kubelet's pods, by namespace and name.
Holdings: TypeAlias = Mapping[tuple[str, str], frozenset[str]]
Pod: TypeAlias = dict[str, Any]


class Holders:
    def __init__(self, pods: Sequence[Pod], holdings: Holdings, grants: Mapping[str, Sequence[str]]) -> None:
        self.holdings, self._grants = holdings, grants
        self._known = {(pod["metadata"]["namespace"], pod["metadata"]["name"]) for pod in pods}
        self._shares = [(pod, share) for pod in pods if (share := share_of(pod))]

    def has_unknown_pods(self) -> bool:
        return not self.holdings.keys() <= self._known

    def being_admitted(self, asked: Size) -> Pod | None:
        """Find the pod that the kubelet lists with no devices yet, and that asks for this first."""
        resource, amount = (names.WHOLE_GPU, asked.cards) if asked.whole else (names.GPU_MEM, asked.units)
        candidates = [
            pod
            for pod, share in self._without_devices()
            if _key(share) in self.holdings and device_asks(pod, resource)[:1] == [amount]
        ]
        # There are several if the kubelet has just rejected an earlier pod for another reason. Take the last.
        return max(candidates, key=lambda pod: (not has_started(pod), _booked_at(pod)), default=None)

    def queued(self) -> list[Share]:
        """Return the pods that the kubelet has yet to admit."""
        return [share for pod, share in self._without_devices() if not has_started(pod)]

    def usable(self, room: Counter[str], size: Size, asking: Share | None) -> Counter[str]:
        """Return ``room`` without the cards that pods hold in the other way: whole, or as shares."""
        taken = {
            card_of(each) for ids in self.holdings.values() for each in ids if is_whole(each) != size.whole
        }
        # The kubelet does not list what only an init container holds.
        for pod, share in self._shares:
            if share.size.whole == size.whole or share == asking:
                continue
            listed = self.holdings.get(_key(share), ())
            if share.uid in self._grants:
                taken.update(self._grants[share.uid])
            elif share.granted or listed or has_started(pod):
                complete = len(listed) >= (share.size.total or share.size.cards)
                taken.update(share.cards if share.cards or complete else room)
        return Counter({card: ids for card, ids in room.items() if card not in taken})

    def _without_devices(self) -> Iterator[tuple[Pod, Share]]:
        for pod, share in self._shares:
            if share.uid not in self._grants and not self.holdings.get(_key(share)):
                yield pod, share


def has_started(pod: Pod) -> bool:
    return "startTime" in pod.get("status", {})


def _key(share: Share) -> tuple[str, str]:
    return share.namespace, share.name


def _booked_at(pod: Pod) -> str:
    # Nanoseconds since 1970 have the same number of digits for centuries, so they sort as text.
    return str((pod["metadata"].get("annotations") or {}).get(ASSUME_TIME, ""))
