"""The node's paths, and its options as k3s's pkg/configfilearg reads them."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

SOCKET = "/run/k3s/containerd/containerd.sock"


class FatalError(Exception):
    """Ends the service."""


class Node:
    def __init__(self, facts: Path, arguments: Sequence[str]) -> None:
        self.facts: dict[str, Any] = json.loads(facts.read_text())
        self.name: str = self.facts["name"]
        self.etc, self.data = Path("/etc/rancher", self.name), Path("/var/lib/rancher", self.name)
        self.real = self.data / "data/current/real"
        self.arguments = arguments
        self.flags: list[tuple[str, str]] = []

    @property
    def is_server(self) -> bool:
        return self.arguments[0] == "server"

    def read_options(self) -> None:
        """Turn the files into flags, and put the command line's own after them."""
        words = iter(self.arguments[1:])
        given = [
            (name, value if equals else next(words, ""))
            for word in words
            for name, equals, value in [word.lstrip("-").partition("=")]
        ]
        named = os.environ.get(f"{self.name.upper()}_CONFIG_FILE") or dict(given).get("config")
        main = Path(named or self.etc / "config.yaml")
        drop_ins = sorted(
            one for one in Path(f"{main}.d").glob("*") if one.suffix.lower() in (".yaml", ".yml")
        )
        merged: dict[str, list[Any]] = {}
        for path in filter(Path.is_file, (main, *drop_ins)):
            try:
                document = yaml.safe_load(path.read_bytes()) or {}
            except yaml.YAMLError:
                raise FatalError(f"yaml: {path} cannot be parsed") from None
            for key, value in document.items():
                earlier = merged.get(key[:-1], []) if key.endswith("+") else []
                merged[key.removesuffix("+")] = earlier + (value if isinstance(value, list) else [value])
        self.flags = [(key, str(value)) for key, values in merged.items() for value in values] + given

    def option(self, name: str) -> str:
        return dict(self.flags).get(name, "")

    def component_flags(self, option: str, defaults: dict[str, Any]) -> list[str]:
        """Return a component's sorted flags. The values of ``option`` replace the defaults."""
        extra = [value.lstrip("-").partition("=") for key, value in self.flags if key == option]
        merged = defaults | {name: value if equals else "true" for name, equals, value in extra}
        return [f"--{name}={value}" for name, value in sorted(merged.items())]


def write(path: Path, text: str) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}")
    draft.write_text(text)
    return draft.rename(path)
