"""Loads a ``*_trial.py`` script to send to a pod, and reads the report that it prints."""

import json
from importlib import resources
from typing import Any

_PREFIX = "gpuwright-report:"


def source(name: str) -> str:
    """Return the text of ``NAME_trial.py``."""
    return (resources.files("gpuwright.controller.verify") / f"{name}_trial.py").read_text("utf-8")


def report_in(log: str) -> dict[str, Any]:
    """Return the last report in a script's output, or an empty dict."""
    lines = [line.removeprefix(_PREFIX) for line in log.splitlines() if line.startswith(_PREFIX)]
    return json.loads(lines[-1]) if lines else {}
