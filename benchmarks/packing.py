"""Measure how much of a trace's GPU capacity each placement rule allocates. See docs/performance.md."""

import argparse
import random
import statistics
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from gpuwright.controller.simulation.replay import replay
from gpuwright.controller.simulation.trace import CARD_UNITS, Pod, read_nodes, read_pods
from gpuwright.shared.errors import InputError
from gpuwright.shared.gpu.policy import Policy
from gpuwright.shared.gpu.sizes import Room, Size

DEMAND = 1.3


class Gpushare(Policy):
    """Alibaba's rule: no scores, so the scheduler's own decide, and then the fullest card that fits."""

    def scores(self, rooms: Sequence[Room], size: Size) -> list[int]:
        return [0] * len(rooms)

    def card_free(self, room: Room, size: Size) -> int | None:
        return next((free for free in room.cards if free >= size.units), None)


RULES = {"pack": (Policy, False), "pack-sampled": (Policy, True), "gpushare": (Gpushare, False)}


def workload(pods: Sequence[Pod], capacity: int, seed: int) -> list[Pod]:
    """Return the pods shuffled, plus more drawn at random until they ask for 130% of the capacity."""
    rng = random.Random(seed)
    ordered = rng.sample(pods, len(pods))
    demand = sum(pod.size.units for pod in ordered)
    while demand < DEMAND * capacity:
        ordered.append(rng.choice(pods))
        demand += ordered[-1].size.units
    return ordered


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=Path, required=True, metavar="CSV")
    parser.add_argument("--pods", type=Path, required=True, metavar="CSV")
    parser.add_argument("--seeds", type=int, default=10, metavar="N")
    parser.add_argument("--rule", action="append", choices=RULES, help="default: all")
    flags = parser.parse_args()
    try:
        nodes, pods = read_nodes(flags.nodes), read_pods(flags.pods)
    except InputError as error:
        parser.error(str(error))
    capacity = CARD_UNITS * sum(node.cards for node in nodes)
    if flags.seeds < 1 or not capacity or not any(pod.size.units for pod in pods):
        parser.error("the benchmark needs at least one seed, one card, and one pod with a share")

    for rule in flags.rule or RULES:
        policy, sample = RULES[rule]
        shares, seconds = [], []
        for seed in range(flags.seeds):
            ordered = workload(pods, capacity, seed)
            started = time.process_time()
            placed = replay(nodes, ordered, policy(), sample=sample)
            seconds.append(time.process_time() - started)
            shares.append(sum(one.pod.size.units for one in placed) / capacity)
            print(f"{rule}, seed {seed}: {shares[-1]:.2%} in {seconds[-1]:.1f} s", file=sys.stderr)
        print(
            f"{rule}: {statistics.mean(shares):.2%} allocated ({min(shares):.2%} to {max(shares):.2%} "
            f"over {flags.seeds} seeds), slowest replay {max(seconds):.1f} s of CPU time",
            flush=True,
        )


if __name__ == "__main__":
    main()
