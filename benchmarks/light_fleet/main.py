"""What is measured, in which order, and how it is reported."""

import argparse
import difflib
import json
import os
import socket
import statistics
import subprocess
import sys
from collections import defaultdict
from collections.abc import Sequence

from gpuwright.lab import requirements
from gpuwright.shared.errors import GpuwrightError
from light_fleet.contenders import GPUWRIGHT, Contenders, Cost, Engine, timed
from light_fleet.hosts import ISOLATION, MAX_HOSTS, Hosts, Parts

# The timed rounds start from the state that the last engine leaves.
_ENGINES: tuple[Engine, ...] = ("baseline", "ansible", "pyinfra")
_SAMPLE = 2


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


class Figures:
    def __init__(self) -> None:
        self.costs: defaultdict[str, list[Cost]] = defaultdict(list)
        # The most that a run with nothing to change cost any one host.
        self.visits: dict[str, dict[str, int]] = {}

    def add(self, name: str, cost: Cost) -> None:
        self.costs[name].append(cost)
        _say(f"{name}: {cost.seconds:.2f} s, {cost.mib:.0f} MiB")

    def medians(self, field: str = "seconds") -> dict[str, float]:
        return {
            name: round(statistics.median(getattr(cost, field) for cost in costs), 3)
            for name, costs in self.costs.items()
        }

    def print(self) -> None:
        seconds, mib = self.medians(), self.medians("mib")
        print(f"{'run':24}{'median, s':>10}{'range, s':>18}{'MiB':>6}")
        for name, costs in self.costs.items():
            spread = f"{min(costs).seconds:.2f} to {max(costs).seconds:.2f}" if len(costs) > 1 else "one run"
            print(f"{name:24}{seconds[name]:10.2f}{spread:>18}{mib[name]:6.0f}")
        for engine, visits in self.visits.items():
            print(f"{engine}, for each host:", ", ".join(f"{kind} {count}" for kind, count in visits.items()))
        for above, below, target in (
            ("pyinfra", "floor", "at most 1.8 on 50 hosts"),
            ("pyinfra_200", "floor_200", "at most 1.4"),
            ("baseline_first", "pyinfra_first", "above 1"),
            ("baseline_first", "ansible_first", "above 1"),
            ("baseline", "pyinfra", "at least 15"),
            ("baseline", "ansible", "at least 3"),
        ):
            if above in seconds:
                print(f"{above} / {below}: {seconds[above] / seconds[below]:.2f} (target: {target})")


def _rerun(
    contenders: Contenders, figures: Figures, engine: Engine, names: list[str], suffix: str = ""
) -> None:
    """Time a run with nothing to change, and count the connections and commands that sshd logged."""
    visits = contenders.hosts.visits
    before = {name: visits(name) for name in names}
    figures.add(engine + suffix, contenders.run(engine, names))
    figures.visits[engine] = {
        kind: max(visits(name)[place] - before[name][place] for name in names)
        for place, kind in enumerate(("connections", "round_trips"))
    }


def compare(contenders: Contenders, figures: Figures, rounds: int, quick: bool) -> None:
    hosts, states = contenders.hosts, {}
    names = hosts.names[:_SAMPLE] if quick else hosts.names
    for engine in _ENGINES:
        hosts.boot(names)
        cost = contenders.run(engine, names, fresh=True)
        if not quick:
            figures.add(f"{engine}_first", cost)
        states[engine] = contenders.end_state(names).splitlines()
        if diff := list(difflib.unified_diff(states["baseline"], states[engine], "baseline", engine)):
            raise GpuwrightError("\n".join(["The end states differ:", *diff]))
    # The key that the baseline downloads is no part of the end state, but it must be there already.
    key = (contenders.parts.repository / "gpgkey").read_text()
    hosts.ask(names, f"printf %s '{key}' >/var/cache/nvidia-container-toolkit.asc")
    hosts.boot(hosts.names[len(names) :], like=names[0])
    for _ in range(rounds):
        figures.add("floor", contenders.floor(hosts.names))
        for engine in reversed(_ENGINES):
            _rerun(contenders, figures, engine, hosts.names)
            if engine != "baseline" and not quick:
                figures.add(f"{engine}_plan", contenders.run(engine, hosts.names, plan=True))
        figures.add("help", timed([*GPUWRIGHT, "--help"])[0])


def scale(contenders: Contenders, figures: Figures, rounds: int, sizes: Sequence[int]) -> None:
    """Time runs with nothing to change, on copies of one host that gpuwright has set up."""
    hosts = contenders.hosts
    first, *others = hosts.names
    hosts.boot([first])
    contenders.run("pyinfra", [first], fresh=True)
    hosts.boot(others, like=first)
    for _ in range(rounds):
        for size in sizes:
            figures.add(f"floor_{size}", contenders.floor(hosts.names[:size]))
            _rerun(contenders, figures, "pyinfra", hosts.names[:size], f"_{size}")
            _rerun(contenders, figures, "ansible", hosts.names[:size], f"_{size}")


def dead_host(contenders: Contenders, figures: Figures, rounds: int) -> None:
    """Time runs with an extra host that accepts the connection and never answers. Its timeout is 10 s."""
    with socket.create_server(("127.0.0.1", 0)) as silent:
        for _ in range(rounds):
            cost = contenders.with_dead_host(contenders.hosts.names, silent.getsockname()[1])
            figures.add("pyinfra_dead_host", cost)


def _count(text: str) -> int:
    if not (text.isdecimal() and 0 < int(text) <= MAX_HOSTS):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number from 1 to {MAX_HOSTS}")
    return int(text)


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=sys.modules["__main__"].__doc__)
    parser.add_argument("--hosts", type=_count, default=50)
    parser.add_argument("--rounds", type=_count, default=3, help="how often to time each run with no changes")
    parser.add_argument(
        "--quick",
        action="store_true",
        help=f"set up {_SAMPLE} hosts and copy them; time no first run and no plan",
    )
    parser.add_argument("--dead-host", action="store_true", help="also time a run with one silent host")
    parser.add_argument(
        "--scale",
        type=_count,
        nargs="+",
        metavar="HOSTS",
        help="time fleets of these sizes, with no baseline",
    )
    parser.add_argument("--json", action="store_true", help="print the medians, in seconds")
    parser.add_argument("--isolated", action="store_true", help=argparse.SUPPRESS)
    return parser.parse_args()


def _measure(arguments: argparse.Namespace) -> None:
    requirements.need_root()
    requirements.need_programs()
    parts = Parts.build(_say)
    if not arguments.isolated:
        sys.exit(subprocess.call([*ISOLATION, sys.executable, *sys.argv, "--isolated"]))
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed package has its bytecode.
    hosts, figures = Hosts(parts, max(arguments.scale or [arguments.hosts])), Figures()
    contenders = Contenders(hosts, parts)
    if arguments.scale:
        scale(contenders, figures, arguments.rounds, arguments.scale)
    else:
        compare(contenders, figures, arguments.rounds, arguments.quick)
    if arguments.dead_host:
        dead_host(contenders, figures, arguments.rounds)
    if arguments.json:
        more = {"hosts": len(hosts.names), "mib": figures.medians("mib"), "per_host": figures.visits}
        print(json.dumps({**figures.medians(), **more}))
    else:
        figures.print()


def main() -> None:
    try:
        _measure(_arguments())
    except GpuwrightError as error:
        _say(str(error))
        sys.exit(error.exit_code)
    except KeyboardInterrupt:
        sys.exit(130)
