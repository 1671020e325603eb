"""Measure how long the extender takes to filter and score, and its memory. See docs/performance.md."""

import argparse
import asyncio
import gc
import json
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import aiohttp
import fixtures
from aiohttp import web
from churn import Cluster
from fixtures import Object

from gpuwright.controller.planning.service_objects import extender_entry
from gpuwright.shared import names


async def post(http: aiohttp.ClientSession, verb: str, body: bytes) -> bytes:
    async with http.post(f"{names.EXTENDER_PATH}/{verb}", data=body, raise_for_status=True) as response:
        return await response.read()


async def schedule(http: aiohttp.ClientSession, cluster: Cluster, pid: int) -> tuple[float, float]:
    """Place one pod. Return the seconds that filtering and scoring took, and the extender's CPU seconds."""
    pod = cluster.submit()
    offer = json.dumps({"Pod": pod, "Nodes": None, "NodeNames": list(cluster.nodes)}).encode()
    cpu, started = fixtures.cpu_seconds(pid), time.perf_counter()
    answer = await post(http, extender_entry(0)["filterVerb"], offer)
    took = time.perf_counter() - started, fixtures.cpu_seconds(pid) - cpu

    verdict = json.loads(answer)
    if verdict["Error"]:
        sys.exit(f"The extender did not rate the nodes. {verdict['Error']}")
    if verdict["NodeNames"]:
        await bind(http, pod["metadata"], verdict["NodeNames"][0])
        cluster.move_on()
    else:
        cluster.delete(pod["metadata"]["name"])
    return took


async def bind(http: aiohttp.ClientSession, meta: Object, node: str) -> None:
    body = {"PodNamespace": meta["namespace"], "PodName": meta["name"], "PodUID": meta["uid"], "Node": node}
    if error := json.loads(await post(http, "bind", json.dumps(body).encode()))["Error"]:
        sys.exit(f"The extender did not bind a pod to its best node: {error}")


async def measure(cluster: Cluster, rounds: int, folder: Path) -> None:
    api_port, port = fixtures.free_ports(2)
    (folder / "token").write_text("unchecked")
    api = web.AppRunner(cluster.application(), access_log=None, handler_cancellation=True)
    await api.setup()
    await web.TCPSite(api, "127.0.0.1", api_port).start()
    with ExitStack() as stack:
        process = fixtures.extender(f"http://127.0.0.1:{api_port}", folder, port)
        pid = await asyncio.to_thread(stack.enter_context, process)
        async with aiohttp.ClientSession(f"http://127.0.0.1:{port}") as http:
            times = [await schedule(http, cluster, pid) for _ in range(rounds)]
        memory = fixtures.peak_mib(pid)
    await api.cleanup()

    print(f"{len(cluster.nodes)} nodes, {len(cluster.pods)} pods, {rounds} rounds of filter plus score")
    for label, seconds in zip(("elapsed", "extender's CPU time"), zip(*times, strict=True), strict=True):
        cuts = statistics.quantiles(seconds, n=100, method="inclusive")
        p50, p99, worst = (1000 * value for value in (cuts[49], cuts[98], max(seconds)))
        print(f"{label}: p50 {p50:.1f} ms, p99 {p99:.1f} ms, worst {worst:.1f} ms")
    print(f"peak resident memory: {memory:.0f} MiB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=1000, metavar="N")
    parser.add_argument("--pods", type=int, default=10_000, metavar="N")
    parser.add_argument("--rounds", type=int, default=3000, metavar="N", help="pods to place")
    parser.add_argument("--seed", type=int, default=0, metavar="N")
    flags = parser.parse_args()
    if min(flags.nodes, flags.pods, flags.rounds) < 2:
        parser.error("--nodes, --pods and --rounds must each be at least 2")
    # This process's own garbage collection would count as the extender's time.
    gc.disable()
    try:
        cluster = Cluster(flags.seed, flags.nodes, flags.pods)
    except ValueError as error:
        parser.error(str(error))
    with tempfile.TemporaryDirectory(prefix="gpuwright-extender-") as folder:
        asyncio.run(measure(cluster, flags.rounds, Path(folder)))


if __name__ == "__main__":
    main()
