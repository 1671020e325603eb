"""Runs in a kernel, whose Python may be as old as 3.7, and reports what it sees of its GPU."""

from __future__ import annotations

import importlib
import importlib.util
import json
import os
import subprocess
import sys
from typing import Any


def count_gpus(framework: str) -> int:
    module = importlib.import_module(framework)
    if framework == "torch":
        return int(module.cuda.device_count()) if module.cuda.is_available() else 0
    return len(module.config.list_physical_devices("GPU"))


def run(command: list[str]) -> tuple[int, str]:
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    return done.returncode, done.stdout


def trial(number: int, gpu: dict[str, Any] | None) -> None:
    """``gpu`` is None for a kernel without one. Otherwise it holds what to run and to ask."""
    report: dict[str, Any] = {"square": number**2}
    if gpu:
        report["index"] = os.environ.get(gpu["index_variable"])
        report["smi"] = run(gpu["smi_command"])
        report["cuda"] = run([sys.executable, "-c", gpu["cuda_script"]])
        installed = filter(importlib.util.find_spec, gpu["frameworks"])
        report["frameworks"] = {name: count_gpus(name) for name in installed}
    print("\ngpuwright-report:" + json.dumps(report))
