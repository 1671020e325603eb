"""The limit library on a real card. benchmarks/card_checks.py does the work, and also runs without pytest."""

import json
import shutil
import subprocess
import sys

import pytest

from tests.manual import ROOT

pytestmark = [pytest.mark.full, pytest.mark.skipif(not shutil.which("nvidia-smi"), reason="needs a card")]


def test_no_card_check_fails(tmp_path):
    subprocess.run(
        [sys.executable, ROOT / "benchmarks/card_checks.py", tmp_path / "results.json"], check=False
    )
    checks = json.loads((tmp_path / "results.json").read_text())["checks"]
    assert {name: one["seen"] for name, one in checks.items() if one["status"] == "failed"} == {}
    assert checks["two_processes"]["status"] == "passed"
