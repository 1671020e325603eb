"""The device plugin: offers this node's cards to the kubelet, and records which of them each pod got."""

import asyncio
import logging
import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from aiohttp import web

from gpuwright.services.common import service
from gpuwright.services.common.discovery import Discovery
from gpuwright.services.common.kube import NODES, PODS, ApiError, Kube, pod_path
from gpuwright.services.common.mirror import Mirror
from gpuwright.services.device_plugin.admission import Admission
from gpuwright.services.device_plugin.devices import Devices
from gpuwright.services.device_plugin.endpoint import Endpoint
from gpuwright.services.device_plugin.enforcer import Enforcer, Options
from gpuwright.services.device_plugin.holders import Holdings
from gpuwright.services.device_plugin.kubelet import PodResources, Registration
from gpuwright.services.device_plugin.records import node_patch, pod_patch
from gpuwright.shared import names
from gpuwright.shared.gpu import smi
from gpuwright.shared.gpu.accounts import Supply, balance
from gpuwright.shared.gpu.cards import UNIT_MIB, SharedCard, published_cards
from gpuwright.shared.gpu.requests import size_of
from gpuwright.shared.gpu.shares import Share, share_of

log = logging.getLogger(__name__)

POLL_SECONDS = 15.0
RETRY_SECONDS = 2.0
# Lets a burst of events share one pass, and the kubelet finish the admission that caused them.
GATHER_SECONDS = 0.2
# The kubelet restarts a container at once if it has run for ten minutes, and with a growing delay otherwise.
PROMPT_RESTART_SECONDS = 610.0
_READY_PATH = f"/api/v1/namespaces/kube-system/configmaps/{names.WHOLE_CARDS_READY}"


class Plugin:
    def __init__(
        self,
        kube: Kube,
        node: str,
        kubelet_dir: Path,
        host_dev: Path,
        unit_mib: int = UNIT_MIB,
        excluded: Collection[str] = (),
        smi_timeout: float = smi.TIMEOUT_SECONDS,
        enforcement: Options | None = None,
    ) -> None:
        self._enforcer = Enforcer(kube, node, enforcement or Options())
        self._kube, self._node_path = kube, f"{NODES}/{node}"
        self._started = time.monotonic()
        self._stale = asyncio.Event()
        self._unpublished = "the cards are not published on the Node yet"
        self._discovery = Discovery(host_dev, unit_mib, excluded, smi_timeout)
        self._shares, self._whole = Devices(whole=False), Devices(whole=True)
        self._offers_whole = False
        self._resources = PodResources(kubelet_dir / "pod-resources/kubelet.sock")
        self._admission = Admission(self._resources.holdings, lambda: kube.pods_on(node), unit_mib)
        self._has_read = asyncio.Event()
        # An empty first list of devices would make the kubelet reject pods.
        wanted = ((self._shares, self._has_read.is_set), (self._whole, lambda: bool(self._whole.health)))
        self._registrations = [
            Registration(
                kubelet_dir / "device-plugins",
                Endpoint(self._discovery, devices, self._admission, self._enforcer, self._stale.set),
                when,
            )
            for devices, when in wanted
        ]
        self._pods = Mirror(
            kube,
            PODS,
            key="uid",
            see=self._see_pod,
            forget=self._forget_pod,
            selector=f"spec.nodeName={node}",
        )

    async def run(self, probe_host: str | None, probe_port: int) -> None:
        probes = web.Application()
        probes.add_routes(service.probe_routes(self._problem))
        await service.together(
            service.serve_http(probes, probe_host, probe_port),
            self._pods.run(),
            self._follow_cards(),
            *(registration.run() for registration in self._registrations),
            self._correct_pods(),
            self._enforcer.run(),
        )

    def _problem(self) -> str:
        registering = (registration.problem for registration in self._registrations)
        problems = (self._discovery.problem, *registering, self._resources.problem, self._pods.problem)
        return next(filter(None, problems), self._unpublished)

    def _see_pod(self, pod: dict[str, Any]) -> None:
        self._admission.pods[pod["metadata"]["uid"]] = pod
        if size_of(pod).on_gpu:
            self._stale.set()

    def _forget_pod(self, uid: str) -> None:
        if uid in self._admission.pods and size_of(self._admission.pods[uid]).on_gpu:
            self._stale.set()
        self._admission.forget(uid)

    async def _follow_cards(self) -> None:
        while True:
            await self._read_and_publish()
            if self._discovery.access_revoked and self._may_restart():
                log.warning("exiting, because a new container gets access to the cards again")
                return
            await asyncio.sleep(RETRY_SECONDS if self._unpublished else POLL_SECONDS)

    async def _read_and_publish(self) -> None:
        try:
            node = await self._kube.get(self._node_path)
            self._enforcer.labels = node["metadata"].get("labels") or {}
            self._offers_whole = await self._may_offer_whole(node)
        except ApiError as error:
            # The kubelet has to learn of the cards even while the API server is unreachable.
            node = None
            self._cannot_publish(error)
        await self._discovery.refresh(published_cards(node) if node else ())
        self._list_devices(await self._resources.holdings())
        self._has_read.set()
        if node is None:
            return
        try:
            # Checked on every round, because a kubelet that registers its Node again resets the count.
            if patch := node_patch(node, self._cards_to_publish()):
                await self._kube.patch(f"{self._node_path}/status", patch)
            self._unpublished = ""
        except ApiError as error:
            self._cannot_publish(error)

    async def _may_offer_whole(self, node: dict[str, Any]) -> bool:
        """Tell whether the node is mixed, and the schedulers keep whole-card pods off cards with shares."""
        if (node["metadata"].get("labels") or {}).get(names.MODE_LABEL) != names.MIXED_MODE:
            return False
        try:
            await self._kube.get(_READY_PATH)
        except ApiError as error:
            if error.status != 404:
                raise
            return False
        return True

    def _cards(self) -> list[SharedCard]:
        shared = (replace(card, whole=self._offers_whole) for card in self._discovery.cards.values())
        cards = map(self._enforcer.offer, [*shared, *self._discovery.withheld.values()])
        return sorted(cards, key=lambda card: card.index)

    def _shares_here(self) -> list[Share]:
        return list(filter(None, map(share_of, self._admission.pods.values())))

    def _list_devices(self, holdings: Holdings | None) -> None:
        cards, held = self._cards(), None if holdings is None else _held(holdings)
        for devices in (self._shares, self._whole):
            devices.update(cards, held)
        self._admission.cards, self._admission.mixed = cards, bool(self._whole.health)

    def _cards_to_publish(self) -> list[SharedCard]:
        """List the shared cards, and each withheld one that pods still hold, so that their card is known."""
        return [
            replace(account.card, units=account.booked) if account.card.withheld else account.card
            for account in balance(Supply(self._cards()), self._shares_here()).cards
            if account.shares or not account.card.withheld
        ]

    def _cannot_publish(self, error: ApiError) -> None:
        problem = f"cannot publish the cards: {error}"
        if problem != self._unpublished:
            log.warning("%s", problem)
        self._unpublished = problem

    def _may_restart(self) -> bool:
        """Tell whether a restart would take only seconds, with no pod rejected or left unrecorded."""
        shares = self._shares_here()
        settled = all(
            share.granted or not (share.cards or share.uid in self._admission.grants) for share in shares
        )
        return settled and time.monotonic() - self._started > PROMPT_RESTART_SECONDS

    async def _correct_pods(self) -> None:
        await self._has_read.wait()
        while True:
            self._stale.clear()
            done = await self._correct_once()
            with suppress(TimeoutError):
                async with asyncio.timeout(POLL_SECONDS if done else RETRY_SECONDS):
                    await self._stale.wait()
            await asyncio.sleep(GATHER_SECONDS)

    async def _correct_once(self) -> bool:
        pods, grants = dict(self._admission.pods), dict(self._admission.grants)
        holdings = await self._resources.holdings()
        if holdings is None:
            return False
        self._list_devices(holdings)
        await self._enforcer.follow(self._shares_here(), None if self._pods.problem else _held(holdings))
        done = True
        for uid, pod in pods.items():
            namespace, name = pod["metadata"]["namespace"], pod["metadata"]["name"]
            ids = holdings.get((namespace, name), ())
            limit = self._enforcer.limit_of(uid)
            if patch := pod_patch(pod, ids, grants.get(uid, ()), self._discovery.cards, limit):
                try:
                    await self._kube.patch(f"{pod_path(namespace, name)}/status", patch)
                except ApiError as error:
                    if error.status != 404:
                        log.warning("cannot record the cards of %s/%s: %s", namespace, name, error)
                        done = False
        return done


def _held(holdings: Holdings) -> set[str]:
    return set().union(*holdings.values())


def main() -> None:
    parser = service.argument_parser(__doc__)
    parser.add_argument("--node", required=True, help="the name of this machine's Node")
    parser.add_argument(
        "--kubelet-dir",
        type=Path,
        default=Path("/var/lib/kubelet"),
        help="holds the kubelet's device-plugins and pod-resources folders",
    )
    parser.add_argument(
        "--host-dev", type=Path, default=Path("/dev"), help="where the host's /dev is mounted"
    )
    parser.add_argument("--unit-mib", type=int, default=UNIT_MIB, help="the memory of one device ID")
    parser.add_argument(
        "--exclude", action="append", default=[], metavar="CARD", help="a UUID or a model that is not shared"
    )
    parser.add_argument("--smi-timeout", type=float, default=smi.TIMEOUT_SECONDS, metavar="SECONDS")
    parser.add_argument("--device-mounts", action="store_true", help="also grant cards by mounts")
    parser.add_argument("--limits", type=Path, metavar="DIR", help="where the host's grants are mounted")
    parser.add_argument("--context-mib", type=int, default=Options.context_mib)
    parser.add_argument("--oversubscription", type=int, default=Options.oversubscription)
    parser.add_argument("--lease-wait", type=int, default=Options.lease_seconds, metavar="SECONDS")
    parser.add_argument("--probe-host", help="the address for /healthz and /readyz; default: all of them")
    parser.add_argument("--probe-port", type=int, default=8080)
    flags = parser.parse_args()

    async def start(kube: Kube) -> None:
        plugin = Plugin(
            kube,
            flags.node,
            flags.kubelet_dir,
            flags.host_dev,
            flags.unit_mib,
            flags.exclude,
            flags.smi_timeout,
            Options(
                flags.limits, flags.context_mib, flags.oversubscription, flags.lease_wait, flags.device_mounts
            ),
        )
        await plugin.run(flags.probe_host, flags.probe_port)

    service.run(flags, start)


if __name__ == "__main__":
    main()
