"""The real API server and scheduler bind pods through the extender, on loopback."""

import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.full
def test_a_burst_is_bound_and_overbooks_no_card():
    script = Path(__file__).parents[2] / "benchmarks/binding.py"
    command = [sys.executable, script, "--nodes=20", "--pods=200", "--lift-limits"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.endswith("no card is overbooked\n")
