"""Holds each container to its share, in the way that the Node's labels ask for."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from gpuwright.services.common import events, service
from gpuwright.services.common.kube import ApiError, Kube
from gpuwright.services.device_plugin.arbiter import Arbiter
from gpuwright.services.device_plugin.grants import PRELOAD, Grant, Grants
from gpuwright.shared import names
from gpuwright.shared.errors import GpuwrightError
from gpuwright.shared.gpu import limits
from gpuwright.shared.gpu.cards import SharedCard, gib
from gpuwright.shared.gpu.shares import CARD_UNITS, Share

log = logging.getLogger(__name__)

WAITING = "GPULeaseWaiting"
# A pod gets at most one Event about waiting in this time.
_EVENT_SECONDS = 600


@dataclass(frozen=True)
class Options:
    """The plugin's flags for enforcement. ``folder`` is where the host's folder of grants is mounted."""

    folder: Path | None = None
    context_mib: int = limits.CONTEXT_MIB
    oversubscription: int = limits.OVERSUBSCRIPTION
    lease_seconds: int = limits.LEASE_WAIT_SECONDS
    # Whether cards are also granted by mounts, which hosts with gpuwright_require_booking need.
    device_mounts: bool = False


@dataclass
class Additions:
    """What a container gets beside its cards. ``mounts`` maps its own paths to the host's."""

    variables: dict[str, str] = field(default_factory=dict)
    mounts: dict[str, str] = field(default_factory=dict)


class Enforcer:
    def __init__(self, kube: Kube, node: str, options: Options) -> None:
        self._kube, self._node, self._options = kube, node, options
        self._grants = Grants(options.folder) if options.folder else None
        self._waits = asyncio.Queue[Grant]()
        self._arbiter = self._grants and Arbiter(self._grants, self._waits.put_nowait)
        # The Node's labels, once it has been read.
        self.labels: Mapping[str, str] | None = None
        # The UIDs of the pods that this process has given the driver's limit.
        self._limited_by_driver: set[str] = set()

    @property
    def _method(self) -> str:
        asked = (self.labels or {}).get(names.ENFORCEMENT_LABEL, "")
        return asked if asked == "driver" or (asked == "library" and self._grants) else ""

    def offer(self, card: SharedCard) -> SharedCard:
        """Return a card as it is offered to pods."""
        mode = (self.labels or {}).get(names.MODE_LABEL)
        on_demand = self._method == "library" and mode == names.ON_DEMAND_MODE
        return card.offered(self._method, self._options.oversubscription * on_demand)

    async def additions(
        self, ids: Sequence[str], cards: Sequence[SharedCard], units: int, share: Share | None
    ) -> Additions:
        """Prepare a container that gets ``units`` of each card, or with 0, the whole cards."""
        added = Additions()
        if self._options.device_mounts:
            added.mounts = {f"{limits.DEVICE_REQUESTS}/{card.uuid}": "/dev/null" for card in cards}
        if not units:
            return added
        if self._grants and self.labels is None:
            raise GpuwrightError("the Node has not been read yet, so it is not known how to limit the share")
        mib = units * cards[0].unit_mib
        if self._method == "driver":
            added.variables = dict.fromkeys(
                ("NVIDIA_GPU_MEMORY_REQUEST", "NVIDIA_GPU_MEMORY_LIMIT"), str(mib)
            )
            self._limited_by_driver.update([share.uid] if share else ())
        elif self._method and self._grants and self._arbiter:
            grant = Grant(
                list(ids),
                {card.uuid: card.real_units * card.unit_mib for card in cards},
                mib,
                self._options.context_mib,
                self._options.lease_seconds if self.offer(cards[0]).lease_units else 0,
                [share.namespace, share.name, share.uid] if share else None,
            )
            if mib > min(grant.cards.values()):
                raise GpuwrightError(f"a share of {gib(mib, 1)} GiB is more than the GPU really has")
            self._grants.write(grant)
            await self._arbiter.follow_grants()
            folder = f"{limits.HOST_FOLDER}/{grant.name}"
            added.mounts |= {limits.CONTAINER_FOLDER: folder, f"/etc/{PRELOAD}": f"{folder}/{PRELOAD}"}
            # Programs written for gpushare take the fraction CONTAINER / DEV of what CUDA calls the total.
            added.variables = {CARD_UNITS: str(units)}
        return added

    def limit_of(self, uid: str) -> str:
        """Return what limits a pod: "library", "driver", or "" if nothing is known to."""
        if self._grants and any(grant.owner == uid for grant in self._grants.by_name.values()):
            return "library"
        return "driver" * (uid in self._limited_by_driver)

    async def follow(self, shares: Collection[Share], held_ids: Collection[str] | None) -> None:
        """Take in the node's live pods. ``held_ids`` is None while those pods may be out of date."""
        live = {share.uid for share in shares}
        if held_ids is not None:
            self._limited_by_driver &= live
        if self._grants and self._arbiter:
            if held_ids is not None:
                self._grants.prune(held_ids, live)
            await self._arbiter.follow_grants()
            self._arbiter.set_ratios(_ratios(shares))

    async def run(self) -> None:
        await service.together(self._report_waits(), *([self._arbiter.run()] if self._arbiter else ()))

    async def _report_waits(self) -> None:
        source = {"component": names.DEVICE_PLUGIN, "host": self._node}
        while True:
            grant = await self._waits.get()
            if not grant.pod:
                continue
            pod = events.PodId(*grant.pod)
            name = events.event_name(pod, (pod.uid, WAITING, time.time() // _EVENT_SECONDS))
            message = (
                f"A program waits for {gib(grant.share_mib, 1)} GiB of GPU memory, because other programs "
                f"are using the GPU. It fails as out of memory after {grant.lease_seconds} s."
            )
            try:
                await events.warn(self._kube, pod, name, WAITING, message, source)
            except ApiError as error:
                log.warning("cannot raise %s for %s: %s", WAITING, pod.name, error)


def _ratios(shares: Iterable[Share]) -> dict[str, dict[str, int]]:
    found = defaultdict[str, dict[str, int]](dict)
    for share in shares:
        if share.size.percent and len(share.cards) == 1:
            found[share.cards[0]][share.uid] = share.size.percent
    return found
