"""The node agent: exports what each pod booked and uses of this node's cards, and reports overuse."""

import asyncio
import logging
import time
from collections.abc import Collection
from functools import partial
from pathlib import Path
from typing import Any

from aiohttp import web
from prometheus_client import CollectorRegistry
from prometheus_client.exposition import choose_encoder

from gpuwright.services.common import service
from gpuwright.services.common.discovery import ACCESS_REVOKED, run_program
from gpuwright.services.common.kube import NODES, PODS, Kube
from gpuwright.services.common.mirror import Mirror
from gpuwright.services.node_agent.metrics import Metrics
from gpuwright.services.node_agent.overuse import Overuse
from gpuwright.services.node_agent.owners import counted_pids, owner_of
from gpuwright.services.node_agent.readings import take_sample
from gpuwright.services.node_agent.report import CardUse, Pod, compare
from gpuwright.shared.gpu.cards import SharedCard, published_cards
from gpuwright.shared.gpu.closed import why_closed

log = logging.getLogger(__name__)

ROUND_SECONDS = 10.0
# The pause between rounds until the first report.
FIRST_ROUND_SECONDS = 2.0


class Agent:
    def __init__(
        self,
        kube: Kube,
        node: str,
        tolerance_mib: int,
        evict_after: float | None,
        proc: Path = Path("/proc"),
        tolerated: Collection[str] = (),
    ) -> None:
        self._tolerated, self._closed = tolerated, False
        self._tolerance, self._owner_of = tolerance_mib, partial(owner_of, proc)
        self._proc = proc
        self._pods: dict[str, Pod] = {}
        self._shared: tuple[SharedCard, ...] = ()
        self._mirrors = (
            Mirror(
                kube,
                PODS,
                key="uid",
                see=self._see_pod,
                forget=self._forget_pod,
                selector=f"spec.nodeName={node}",
            ),
            Mirror(
                kube,
                NODES,
                key="name",
                see=self._see_node,
                forget=lambda _: None,
                selector=f"metadata.name={node}",
            ),
        )
        self._overuse = Overuse(kube, node, evict_after)
        self._metrics = Metrics(node)
        self._registry = CollectorRegistry()
        self._registry.register(self._metrics)
        self._has_read = self._has_reported = False

    async def run(self, host: str | None, port: int) -> None:
        app = web.Application()
        app.add_routes(service.probe_routes(self._problem))
        app.add_routes([web.get("/metrics", self._scrape), web.get("/use", self._use)])
        await service.together(
            service.serve_http(app, host, port), *(mirror.run() for mirror in self._mirrors), self._measure()
        )

    def _see_pod(self, pod: Pod) -> None:
        self._pods[pod["metadata"]["uid"]] = pod

    def _forget_pod(self, uid: str) -> None:
        self._pods.pop(uid, None)

    def _see_node(self, node: dict[str, Any]) -> None:
        self._shared = published_cards(node)
        self._closed = bool(why_closed(node, self._tolerated))

    def _out_of_sync(self) -> str:
        return next((mirror.problem for mirror in self._mirrors if mirror.problem), "")

    def _problem(self) -> str:
        if not self._has_read:
            return self._metrics.sample.problem
        return self._out_of_sync()

    async def _scrape(self, request: web.Request) -> web.Response:
        encode, kind = choose_encoder(request.headers.get("Accept", ""))
        return web.Response(body=encode(self._registry), headers={"Content-Type": kind})

    async def _use(self, request: web.Request) -> web.Response:
        """Answer `gpuwright inspect` and the queue."""

        def about(one: CardUse) -> dict[str, object]:
            pods = {"{namespace}/{name}".format_map(use.pod["metadata"]): use.used_mib for use in one.pods}
            return {"used_mib": one.card.used_mib, "busy_percent": one.card.busy_percent, "pods": pods}

        return web.json_response({one.card.uuid: about(one) for one in self._metrics.report or ()})

    async def _measure(self) -> None:
        while True:
            await self._round()
            if self._has_read and ACCESS_REVOKED in self._metrics.sample.problem:
                log.warning("exiting, because a new container gets access to the cards again")
                return
            await asyncio.sleep(ROUND_SECONDS if self._has_reported else FIRST_ROUND_SECONDS)

    async def _round(self) -> None:
        # Read on both sides of the sample, since processes start and end meanwhile.
        counted = counted_pids(self._proc)
        sample = await take_sample(run_program, [card.uuid for card in self._shared])
        counted |= counted_pids(self._proc)
        if sample.problem != self._metrics.sample.problem:
            log.info("%s", sample.problem or f"reading {len(sample.cards)} card(s)")
        self._has_read |= bool(sample.cards)
        report = None
        # Without the published cards the unit is not known, and so neither is any booking.
        if self._shared and not self._out_of_sync():
            report = compare(
                sample.cards,
                self._shared,
                self._pods.values(),
                self._owner_of,
                self._tolerance,
                self._closed,
                counted,
            )
            self._has_reported = True
        self._metrics.sample, self._metrics.report = sample, report
        uses = [use for card in report or () for use in card.pods]
        self._metrics.evictions += await self._overuse.review(uses, time.monotonic())


def main() -> None:
    parser = service.argument_parser(__doc__)
    parser.add_argument("--node", required=True, help="the name of this machine's Node")
    parser.add_argument("--tolerance-mib", type=int, required=True, help="allowed overuse for each container")
    parser.add_argument("--evict-after", type=float, metavar="SECONDS", help="default: evict nobody")
    parser.add_argument(
        "--tolerate", action="append", default=[], metavar="TAINT", help="a taint that users' pods tolerate"
    )
    parser.add_argument("--host", help="the address for /metrics and the probes; default: all of them")
    parser.add_argument("--port", type=int, required=True)
    flags = parser.parse_args()

    async def start(kube: Kube) -> None:
        agent = Agent(kube, flags.node, flags.tolerance_mib, flags.evict_after, tolerated=flags.tolerate)
        await agent.run(flags.host, flags.port)

    service.run(flags, start)


if __name__ == "__main__":
    main()
