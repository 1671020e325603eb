"""What the generated files have in common."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml

from gpuwright.controller.config.settings import PREFIX, Settings

ROOT = Path(__file__).resolve().parents[2]
HEADER = "Written by scripts/generate.py. Edit {}, not this file."
FROM_SETTINGS = HEADER.format("the settings in src/")
FROM_STEPS = HEADER.format("the step in src/")


class Dumper(yaml.SafeDumper):
    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, indentless=False)


def as_yaml(value: Any) -> str:
    return yaml.dump(value, Dumper=Dumper, sort_keys=False, width=100)


def default(name: str) -> Any:
    value = Settings.model_fields[name].default
    return list(value) if isinstance(value, tuple) else value


def on_one_line(value: object) -> str:
    return yaml.safe_dump(value, default_flow_style=True, sort_keys=False, width=10_000).splitlines()[0]


def settings_table(names: Iterable[str]) -> str:
    rows = ["| Setting | Default | Meaning |", "|---|---|---|"]
    for name in names:
        shown = "none" if default(name) is None else f"`{on_one_line(default(name))}`"
        rows.append(f"| `{PREFIX}{name}` | {shown} | {Settings.model_fields[name].description} |")
    return "\n".join(rows)
