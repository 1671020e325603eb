"""What the limit library costs, against the targets in docs/performance.md. It runs on the simulated driver.

Each figure is the median of runs that alternate with and without the library, with the lowest and highest.
"""

import argparse
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path

from limited import simulated
from limited.rig import Program, Rig

Env = Mapping[str, str]


def spread(values: list[float], unit: str) -> str:
    return f"{statistics.median(values):.1f}{unit} ({min(values):.1f} to {max(values):.1f})"


def report(title: str, values: list[float], unit: str, target: str = "", is_met: bool = True) -> None:
    verdict = f"; target {target}: {'met' if is_met else 'MISSED'}" if target else ""
    print(f"{title}: {spread(values, unit)}{verdict}", flush=True)


def added(measure: Callable[[Env], float], plain: Env, limited: Env, rounds: int) -> list[float]:
    """Return what the library adds in each round, after printing the ratio."""
    pairs = [(measure(plain), measure(limited)) for _ in range(rounds)]
    base, with_library = (statistics.median(values) for values in zip(*pairs, strict=True))
    print(f"  without {base:.1f}, with {with_library:.1f}, ratio {with_library / base:.2f}")
    return [after - before for before, after in pairs]


def start_true(env: Env) -> float:
    began = time.perf_counter()
    for _ in range(100):
        os.waitpid(os.posix_spawn("/bin/true", ["true"], env), 0)
    return (time.perf_counter() - began) / 100 * 1e6


def measure_calls(rig: Rig, load: Path, rounds: int) -> None:
    def calls(kind: str, count: int) -> Callable[[Env], float]:
        return lambda env: float(subprocess.check_output([load, kind, str(count), "1"], env=env).split()[0])

    # A pod with a ratio, so that its launches do need the turn.
    limited = rig.container(64 * 1024, percent=50)
    extra = added(start_true, rig.env, limited, rounds)
    report("Starting /bin/true, more", extra, " us", "under 500", statistics.median(extra) < 500)
    extra = added(calls("launch", 1_000_000), rig.env, limited, rounds)
    report("A launch within a turn, more", extra, " ns", "under 100", statistics.median(extra) < 100)
    neighbours: list[Program] = []
    for wanted in (0, 8, 40):
        while len(neighbours) < wanted:
            neighbours.append(rig.program(limited))
            if neighbours[-1]("start()"):
                raise SystemExit("A neighbour could not start CUDA.")
        extra = added(calls("allocate", 2000), rig.env, limited, rounds)
        report(
            f"An allocation and its free beside {wanted} processes, more", [ns / 1e3 for ns in extra], " us"
        )


def measure_turns(rig: Rig, rounds: int, seconds: float) -> None:
    pods = [rig.container(4096, percent=percent) for percent in (30, 70)]
    for as_graph in (False, True):
        runs = [
            (rig.race([None, None], seconds, as_graph), rig.race(pods, seconds, as_graph))
            for _ in range(rounds)
        ]
        kind = "graphs" if as_graph else "kernels"
        report(
            f"Without turns, the first pod's part of the {kind}", [100 * a[0] / sum(a) for a, _ in runs], "%"
        )
        parts = [100 * steps[0] / sum(steps) for _, steps in runs]
        report("With ratios 30 and 70", parts, "%", "25 to 35", abs(statistics.median(parts) - 30) <= 5)
        kept = [100 * sum(steps) / sum(free) for free, steps in runs]
        report("Their joint throughput under turns", kept, "%", "at least 90", statistics.median(kept) >= 90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=3, help="the length of each race of two pods")
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        simulated.install_driver(folder)
        host = simulated.make_host(folder / "host", folder)
        with Rig(*host) as rig:
            measure_calls(rig, simulated.build_load(folder, folder / "load"), flags.rounds)
        with Rig(*host) as rig:
            measure_turns(rig, flags.rounds, flags.seconds)
    print("A training step, under 1% slower: not measured. It needs a card, and benchmarks/card_checks.py.")


if __name__ == "__main__":
    main()
