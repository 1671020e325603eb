"""Measure how fast a real scheduler binds sharing pods, against ordinary ones. See docs/performance.md."""

import argparse
import asyncio
import random
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path

import control_plane
import fixtures
from fixtures import Object

from gpuwright.services.common.kube import NODES, PODS, Kube
from gpuwright.shared import names
from gpuwright.shared.errors import GpuwrightError
from gpuwright.shared.gpu.cards import published_cards
from gpuwright.shared.gpu.sizes import Size

_LIFTED = ["--kube-api-qps=10000", "--kube-api-burst=10000"]
_PODS_PATH = f"/api/v1/namespaces/{fixtures.NAMESPACE}/pods"
_WRITERS = 16
_STALL_SECONDS = 60


async def create(kube: Kube, path: str, objects: Iterable[Object]) -> None:
    waiting = iter(objects)

    async def writer() -> None:
        for item in waiting:
            await kube.create(path, item)

    await asyncio.gather(*(writer() for _ in range(_WRITERS)))


async def listed(kube: Kube, path: str) -> tuple[list[Object], str]:
    """Return the objects, and the resourceVersion from which to watch them."""
    pages = [page async for page in kube.pages(path)]
    return [item for page in pages for item in page["items"]], pages[-1]["metadata"]["resourceVersion"]


async def binding_rate(kube: Kube, version: str, count: int, log: Path) -> float:
    """Return pods bound per second, timed from the first bind that a watch shows to the last."""
    seen: dict[str, float] = {}
    try:
        async with asyncio.timeout(_STALL_SECONDS) as stall:
            while True:
                async with kube.watch(PODS, "spec.nodeName!=", version) as events:
                    async for event in events:
                        if event["type"] == "ERROR":
                            raise GpuwrightError(f"The watch failed: {event['object'].get('message')}")
                        version = event["object"]["metadata"]["resourceVersion"]
                        if event["type"] == "ADDED":
                            seen[event["object"]["metadata"]["name"]] = time.perf_counter()
                            stall.reschedule(asyncio.get_running_loop().time() + _STALL_SECONDS)
                        if len(seen) == count:
                            return (count - 1) / (max(seen.values()) - min(seen.values()))
    except TimeoutError:
        stalled = f"{len(seen)} of {count} pods were bound, and then none for {_STALL_SECONDS} s."
        raise GpuwrightError(f"{stalled} The extender's log ends:\n{log.read_text()[-2000:]}") from None


def violations(nodes: Sequence[Object], pods: Sequence[Object]) -> list[str]:
    """List overbooked cards, and sharing pods without a card on their own node. The ledger is not used."""
    sizes = {(n["metadata"]["name"], card.uuid): card.units for n in nodes for card in published_cards(n)}
    booked: Counter[tuple[str, str]] = Counter()
    for pod in pods:
        card = pod["metadata"].get("annotations", {}).get(names.CARD_UUID, "no card")
        units = int(pod["spec"]["containers"][0]["resources"]["limits"].get(names.GPU_MEM, 0))
        booked[pod["spec"]["nodeName"], card] += units
    return [
        f"{units} booked on {card} of {node}, which has {sizes.get((node, card), 0)}"
        for (node, card), units in booked.items()
        if units > sizes.get((node, card), 0)
    ]


async def measure(flags: argparse.Namespace, programs: control_plane.Programs, sharing: bool) -> float:
    """Return the binding rate on a new control plane. All pods are pending before the scheduler starts."""
    rng, kind = random.Random(flags.seed), "sharing" if sharing else "ordinary"
    nodes = [fixtures.node(rng, n, "NVIDIA A10", 22, rng.choice([2, 4])) for n in range(flags.nodes)]
    sizes = [Size(rng.randint(1, 8), rng.randint(2, 8) * 250, rng.randint(1, 8) * 1024) for _ in range(40)]
    sizes = [size if sharing else size._replace(units=0) for size in sizes]
    pods = [fixtures.pod(f"trainer-{n}", rng.choice(sizes)) for n in range(flags.pods)]
    with tempfile.TemporaryDirectory(prefix="gpuwright-binding-") as name:
        folder, log = Path(name), Path(name, "extender.log")
        with control_plane.api_server(programs, folder) as url:
            async with Kube(url, folder) as kube:
                await create(kube, NODES, nodes)
                await create(kube, _PODS_PATH, pods)
                _, version = await listed(kube, PODS)
                rate = asyncio.create_task(binding_rate(kube, version, flags.pods, log))
                with ExitStack() as stack:
                    both = control_plane.schedulers(
                        programs, folder, url, _LIFTED if flags.lift_limits else []
                    )
                    pid = await asyncio.to_thread(stack.enter_context, both)
                    idle = fixtures.cpu_seconds(pid)
                    await rate
                    cpu = (fixtures.cpu_seconds(pid) - idle) / flags.pods
                stored, _ = await listed(kube, PODS)
        refused = log.read_text().count("did not bind")
    if found := violations(nodes, stored):
        sys.exit("\n".join(found))
    cost = f"the extender took {cpu * 1000:.1f} ms of CPU time for each, and refused {refused} binds"
    print(f"{kind}: {rate.result():.1f} pods a second; {cost}", flush=True)
    return rate.result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=200, metavar="N")
    parser.add_argument("--pods", type=int, default=2000, metavar="N", help="pods of each kind")
    parser.add_argument("--seed", type=int, default=0, metavar="N")
    parser.add_argument("--lift-limits", action="store_true", help="lift the scheduler's API rate limits")
    parser.add_argument("--etcd", type=Path, metavar="PROGRAM", help="default: conda-forge's")
    flags = parser.parse_args()
    if not 2 <= flags.pods <= 10 * flags.nodes:
        parser.error("--pods must be at least 2, and at most 10 times --nodes")
    try:
        programs = control_plane.programs(flags.etcd)
        ordinary, sharing = (asyncio.run(measure(flags, programs, kind)) for kind in (False, True))
    except (GpuwrightError, OSError) as error:
        sys.exit(str(error))
    limits = "lifted" if flags.lift_limits else "default"
    print(f"ratio: {sharing / ordinary:.2f} with the scheduler's {limits} rate limits; no card is overbooked")


if __name__ == "__main__":
    main()
