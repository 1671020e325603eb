import re
import runpy
import subprocess
import sys

from tests.manual import ROOT
from tests.unit.services.builders import node, pod

BENCHMARKS = ROOT / "benchmarks"


def test_the_extender_benchmark_places_pods_through_a_real_extender():
    command = [sys.executable, BENCHMARKS / "extender.py", "--nodes=8", "--pods=40", "--rounds=10"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert re.fullmatch(r"8 nodes, 40 pods, 10 rounds.*\n(.* p99 .*\n){2}.* \d+ MiB\n", done.stdout)


def test_the_binding_benchmark_notices_an_overbooked_or_missing_card(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    violations = runpy.run_path(BENCHMARKS / "binding.py")["violations"]
    nodes, full = [node("n", 8, 8), node("m", 8)], [pod(name, 4, on="n", card="GPU-n-0") for name in "ab"]
    assert violations(nodes, [*full, pod("plain", 0, on="n")]) == []
    for card, booked, size in (("GPU-n-0", 9, 8), ("GPU-m-0", 1, 0), ("", 1, 0)):
        assert violations(nodes, [*full, pod("c", 1, on="n", card=card)]) == [
            f"{booked} booked on {card or 'no card'} of n, which has {size}"
        ]
