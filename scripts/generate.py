"""Write the files that follow from the settings model and pyproject.toml. With --check, only compare.

Run it with .venv/bin/python.
"""

import sys
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel

from gpuwright.plan import steps
from gpuwright.settings import PREFIX, Settings, describe
from gpuwright.settings.notebooks import Kernel
from gpuwright.settings.pods import Orion, PodKeys
from gpuwright.settings.workspaces import Workspace

ROOT = Path(__file__).resolve().parents[1]
HEADER = "Written by scripts/generate.py. Edit {}, not this file."
FROM_SETTINGS = HEADER.format("src/gpuwright/settings/")
# The command's own dependencies, which the roles do not import.
NOT_FOR_ANSIBLE = ("ansible-core", "gevent", "paramiko", "py-rattler", "pyinfra", "rich", "typer")
# Options of a role itself, which steer the play and not the hosts.
ROLE_OPTIONS = {
    "common": {
        "common_preflight": "Plan every step of the play first, and stop on bad input.",
        "common_may_end": "End the play if that plan is empty. For a play with nothing but these roles.",
    },
    "undo": {"undo_everything": "Take everything of gpuwright's out, and not only the last run's changes."},
    "verify": {
        "verify_only_changes": "Verify only what this run has changed, unless the tag verify is given."
    },
}


class Dumper(yaml.SafeDumper):
    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, indentless=False)


def as_yaml(value: Any) -> str:
    return yaml.dump(value, Dumper=Dumper, sort_keys=False, width=100)


def default(name: str) -> Any:
    value = Settings.model_fields[name].default
    return list(value) if isinstance(value, tuple) else value


def option(name: str) -> dict[str, Any]:
    value = default(name)
    kind = "str" if value is None else type(value).__name__
    return {
        "description": Settings.model_fields[name].description,
        "type": kind,
        **({"elements": "str"} if kind == "list" else {}),
        **({} if value is None else {"default": value}),
    }


def role_files(role: str) -> Iterator[tuple[str, str]]:
    """Settings that every step reads belong to the role common, which every other depends on."""
    names = [name for name in Settings.model_fields if role in (describe(name)["steps"] or ["common"])]
    own = ROLE_OPTIONS.get(role, {})
    summary = yaml.safe_load((ROOT / "roles" / role / "meta/main.yml").read_text())["galaxy_info"][
        "description"
    ]
    options = {PREFIX + name: option(name) for name in names}
    options |= {name: {"description": text, "type": "bool", "default": False} for name, text in own.items()}
    spec = {"argument_specs": {"main": {"short_description": summary, "options": options}}}
    yield f"roles/{role}/meta/argument_specs.yml", f"---\n# {FROM_SETTINGS}\n{as_yaml(spec)}"
    # The names are shared with the other engine, so they cannot start with the role's.
    lines = [
        as_yaml({PREFIX + name: default(name)})
        .replace("\n", "  # noqa: var-naming[no-role-prefix]\n", 1)
        .strip()
        for name in names
    ]
    lines += [f"{name}: false" for name in own]
    lines = lines or ["{}"]
    yield (
        f"roles/{role}/defaults/main.yml",
        f"---\n# {FROM_SETTINGS}\n" + "".join(f"{line}\n" for line in lines),
    )


def on_one_line(value: object) -> str:
    return yaml.safe_dump(value, default_flow_style=True, sort_keys=False, width=10_000).splitlines()[0]


def settings_table(cluster: bool) -> str:
    rows = ["| Setting | Default | Meaning |", "|---|---|---|"]
    for name, field in Settings.model_fields.items():
        if describe(name)["cluster"] == cluster:
            shown = "none" if default(name) is None else f"`{on_one_line(default(name))}`"
            rows.append(f"| `{PREFIX}{name}` | {shown} | {field.description} |")
    return "\n".join(rows)


def keys_table(model: type[BaseModel], inherited: type[BaseModel] = BaseModel) -> str:
    rows = ["| Key | Default | Meaning |", "|---|---|---|"]
    for name, field in model.model_fields.items():
        if inherited is BaseModel or name not in inherited.model_fields:
            plain = isinstance(field.default, str | int)
            shown = f"`{on_one_line(field.default)}`" if plain else ""
            rows.append(f"| `{name}` | {shown} | {field.description} |")
    return "\n".join(rows)


def settings_page() -> str:
    return f"""\
<!-- {FROM_SETTINGS} -->
# Settings

Settings are inventory variables, and none is required. An empty one has its default, and an unknown
`{PREFIX}*` name is an error.

## For each host

These can differ by group or host.

{settings_table(cluster=False)}

## For the cluster

These have one value. It can stand in any group; two different ones are an error.

{settings_table(cluster=True)}

## Kernels and workspaces

`{PREFIX}kernels` and `{PREFIX}workspaces` map each name to its keys. Both take these:

{keys_table(PodKeys)}

A [kernel](notebooks.md) also takes:

{keys_table(Kernel, PodKeys)}

A [workspace](workspaces.md) also takes:

{keys_table(Workspace, PodKeys)}

The keys of `orion` are:

{keys_table(Orion)}
"""


def collection_requirements() -> str:
    needed = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    lines = [line for line in needed if not line.startswith(NOT_FOR_ANSIBLE)]
    return f"# {HEADER.format('pyproject.toml')}\n" + "".join(f"{line}\n" for line in lines)


def files() -> Iterator[tuple[str, str]]:
    yield "docs/settings.md", settings_page()
    yield "meta/requirements.txt", collection_requirements()
    for role in ("common", *steps.STEPS, steps.VERIFY, "undo", "doctor"):
        yield from role_files(role)


def main() -> None:
    stale = {
        name: text
        for name, text in files()
        if not (ROOT / name).exists() or (ROOT / name).read_text() != text
    }
    if "--check" in sys.argv:
        sys.exit(f"Stale: {', '.join(stale)}. Run .venv/bin/python scripts/generate.py." if stale else 0)
    for name, text in stale.items():
        (ROOT / name).parent.mkdir(parents=True, exist_ok=True)
        (ROOT / name).write_text(text)


if __name__ == "__main__":
    main()
