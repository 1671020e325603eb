"""benchmarks/fleet, on two light hosts. They need the lab's cache, and no running lab."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from gpuwright.lab.system import wait_for
from tests.lab.site import ROOT

COMMAND = (sys.executable, ROOT / "benchmarks/fleet", "--hosts=2", "--rounds=1", "--json")


def figures_of(*options):
    return json.loads(subprocess.run([*COMMAND, *options], stdout=subprocess.PIPE, check=True).stdout)


def test_a_converged_host_costs_one_connection_and_one_round_trip():
    once = {"connections": 1, "round_trips": 1}
    assert figures_of("--scale=2")["per_host"] == {"pyinfra": once, "ansible": once}


@pytest.mark.full
def test_the_baseline_and_both_engines_reach_one_end_state():
    """The benchmark fails if the end states differ, or if a later run changes anything."""
    figures = figures_of("--dead-host")
    assert figures.keys() >= {"floor", "baseline", "pyinfra", "ansible", "ansible_first", "pyinfra_dead_host"}
    assert figures["per_host"]["baseline"]["round_trips"] > 1


def descendants(pid):
    children = subprocess.run(["pgrep", "--parent", pid], capture_output=True, text=True).stdout.split()
    return [one for child in children for one in (child, *descendants(child))]


def command_line(pid):
    """Empty for a process that has ended."""
    try:
        return Path(f"/proc/{pid}/cmdline").read_text()
    except OSError:
        return ""


@pytest.mark.full
def test_a_killed_benchmark_leaves_nothing_behind():
    with subprocess.Popen(COMMAND) as benchmark:
        try:

            def is_up():
                assert benchmark.poll() is None
                return any("[listener]" in command_line(pid) for pid in descendants(str(benchmark.pid)))

            wait_for("a host's sshd", is_up, 600)
            started = descendants(str(benchmark.pid))
        finally:
            benchmark.kill()
    wait_for("its processes to end", lambda: not any(map(command_line, started)), 30)
    assert not Path("/run/fleet").exists()
    assert not Path("/run/netns/gpu1").exists()
