"""The card checks that need no framework, and the benchmark, on the simulated driver."""

import runpy
import subprocess
import sys

import pytest

from benchmarks.limited.rig import Rig
from gpuwright.shared.gpu import limits
from tests.manual import ROOT


@pytest.fixture
def checks(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return runpy.run_path(str(ROOT / "benchmarks/card_checks.py"))


@pytest.mark.parametrize(
    ("name", "status"),
    [
        *((name, "passed") for name in ("lookups", "two_processes", "lease")),
        pytest.param("ratios", "passed", marks=pytest.mark.full),
        ("runtime_context", "skipped"),
    ],
)
def test_a_check_passes_with_the_library(checks, host, name, status):
    outcome = checks["run"](checks[name], Rig(*host))
    assert outcome["status"] == status, outcome


@pytest.mark.parametrize("name", ["lookups", "two_processes", "lease"])
def test_it_fails_with_a_library_that_does_nothing(checks, host, tmp_path, name):
    subprocess.run(["gcc", "-shared", "-xc", "/dev/null", "-o", tmp_path / limits.LIBRARY], check=True)
    assert checks["run"](checks[name], Rig(*host, tmp_path / limits.LIBRARY))["status"] == "failed"


@pytest.mark.full
def test_the_benchmark_reports_each_target():
    command = [sys.executable, ROOT / "benchmarks/enforcement.py", "--rounds=1", "--seconds=0.5"]
    assert subprocess.check_output(command, text=True).count("; target ") == 6
