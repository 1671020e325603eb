"""Measure how much of a trace's GPU capacity each placement rule allocates. See docs/performance.md."""

import argparse
import math
import random
import statistics
import sys
import time
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate
from pathlib import Path

from gpuwright.controller.simulation.replay import replay
from gpuwright.controller.simulation.trace import CARD_UNITS, Node, Pod, read_nodes, read_pods
from gpuwright.shared.errors import InputError
from gpuwright.shared.gpu.policy import Policy
from gpuwright.shared.gpu.sizes import Gap, Room, Size

DEMAND = 1.3


class Gpushare(Policy):
    """Alibaba's rule: no scores, so the scheduler's own decide, and then the fullest card that fits."""

    def best(self, nodes: Sequence[Hashable], size: Size) -> list[int]:
        fitting = self.table.rooms(nodes).fitting(size).sum(axis=0)
        return [place for place, cards in enumerate(fitting) if cards >= size.cards]

    def gaps(self, room: Room, size: Size) -> list[Gap]:
        return [gap for gap in room.gaps if gap.fits(size)][: size.cards]


RULES = {"pack": (Policy, False), "pack-sampled": (Policy, True), "gpushare": (Gpushare, False)}


def demand(pod: Pod, card: float) -> float:
    """Return the units that a pod asks for, where a whole card counts as ``card``."""
    return pod.size.cards * card if pod.size.whole else pod.size.total


def workload(pods: Sequence[Pod], capacity: int, card: float, seed: int) -> list[Pod]:
    """Return the pods shuffled, plus more drawn at random until they ask for 130% of the capacity."""
    rng = random.Random(seed)
    ordered = [replace(pod) for pod in rng.sample(pods, len(pods))]
    asked = sum(demand(pod, card) for pod in ordered)
    while asked < DEMAND * capacity:
        ordered.append(replace(rng.choice(pods)))
        asked += demand(ordered[-1], card)
    return ordered


def in_gib(nodes: list[Node], pods: list[Pod], sizes: Mapping[str, int]) -> tuple[list[Node], list[Pod]]:
    """Give each card its model's size, and round each share of the smallest card up to whole GiB."""
    if unknown := sorted({node.model for node in nodes} - sizes.keys()):
        raise InputError(f"--card is missing for the model {unknown[0]!r}.")
    smallest = min(sizes.values())
    units = (math.ceil(pod.size.units * smallest / CARD_UNITS) for pod in pods)
    return (
        [replace(node, units=sizes[node.model]) for node in nodes],
        [replace(pod, size=pod.size._replace(units=own)) for pod, own in zip(pods, units, strict=True)],
    )


def allocated(rule: str, nodes: Sequence[Node], pods: Sequence[Pod], seed: int) -> tuple[float, float]:
    """Return the part of the capacity that is allocated when demand reaches 100%, and at the end."""
    policy, sample = RULES[rule]
    capacity = sum(node.cards * node.units for node in nodes)
    card = capacity / sum(node.cards for node in nodes)
    ordered = workload(pods, capacity, card, seed)
    asked = accumulate(demand(pod, card) for pod in ordered)
    early = {id(pod) for pod, so_far in zip(ordered, asked, strict=True) if so_far <= capacity}
    placed = replay(nodes, ordered, policy(), sample=sample)
    at_full = sum(one.units for one in placed if id(one.pod) in early)
    return at_full / capacity, sum(one.units for one in placed) / capacity


def card_size(text: str) -> tuple[str, int]:
    model, _, size = text.rpartition("=")
    if int(size) < 1:
        raise ValueError(text)
    return model, int(size)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=Path, required=True, metavar="CSV")
    parser.add_argument("--pods", type=Path, required=True, metavar="CSV")
    parser.add_argument("--seeds", type=int, default=10, metavar="N")
    parser.add_argument("--rule", action="append", choices=RULES, help="default: all")
    parser.add_argument(
        "--card", action="append", type=card_size, metavar="MODEL=GIB", help="real sizes, for every model"
    )
    flags = parser.parse_args()
    try:
        nodes, pods = read_nodes(flags.nodes), read_pods(flags.pods)
        if flags.card:
            nodes, pods = in_gib(nodes, pods, dict(flags.card))
    except InputError as error:
        parser.error(str(error))
    if flags.seeds < 1 or not any(node.cards for node in nodes) or not any(pod.size.on_gpu for pod in pods):
        parser.error("the benchmark needs at least one seed, one card, and one pod with a GPU")

    for rule in flags.rule or RULES:
        results = []
        for seed in range(flags.seeds):
            started = time.process_time()
            results.append(allocated(rule, nodes, pods, seed))
            took = time.process_time() - started
            print(f"{rule}, seed {seed}: {results[-1][1]:.2%} in {took:.1f} s", file=sys.stderr)
        at_full, at_end = zip(*results, strict=True)
        print(
            f"{rule}: {statistics.mean(at_end):.2%} allocated ({min(at_end):.2%} to {max(at_end):.2%} "
            f"over {flags.seeds} seeds), and {statistics.mean(at_full):.2%} at 100% demand",
            flush=True,
        )


if __name__ == "__main__":
    main()
