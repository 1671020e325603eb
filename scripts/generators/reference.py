"""The settings reference, and the collection's requirements."""

import tomllib
from collections.abc import Iterator

from pydantic import BaseModel

from gpuwright.controller.config.settings import PREFIX, Settings, describe
from gpuwright.shared.kube.patches import Patch
from gpuwright.shared.workspaces.kernel_settings import Kernel
from gpuwright.shared.workspaces.pod_keys import Orion, PodKeys
from gpuwright.shared.workspaces.portal_settings import Oidc
from gpuwright.shared.workspaces.team_settings import Dataset, Person, Source, Team
from gpuwright.shared.workspaces.workspace_settings import Profile, Workspace

from .formatting import FROM_SETTINGS, HEADER, ROOT, on_one_line, settings_table

# The command's own dependencies, which the roles do not import.
NOT_FOR_ANSIBLE = ("ansible-core", "gevent", "paramiko", "py-rattler", "pyinfra", "rich", "typer")


def files() -> Iterator[tuple[str, str]]:
    yield "docs/settings.md", settings_page()
    yield "meta/requirements.txt", collection_requirements()


def _names(cluster: bool) -> list[str]:
    return [name for name in Settings.model_fields if describe(name)["cluster"] == cluster]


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

{settings_table(_names(cluster=False))}

## For the cluster

These have one value. It can stand in any group; two different ones are an error.

{settings_table(_names(cluster=True))}

## Kernels and workspaces

`{PREFIX}kernels` and `{PREFIX}workspaces` map each name to its keys. Both take these:

{keys_table(PodKeys)}

A [kernel](notebooks.md) also takes:

{keys_table(Kernel, PodKeys)}

A [workspace](workspaces.md), and a profile in `{PREFIX}profiles`, also take:

{keys_table(Profile, PodKeys)}

Only a workspace takes:

{keys_table(Workspace, Profile)}

The keys of `orion` are:

{keys_table(Orion)}

## Teams, people and datasets

Each [team](teams.md) in `{PREFIX}teams` takes:

{keys_table(Team)}

Each person in `{PREFIX}people` takes:

{keys_table(Person)}

A team's `folder`, and each dataset in `{PREFIX}datasets`, take exactly one of:

{keys_table(Source)}

A dataset also takes:

{keys_table(Dataset, Source)}

## The portal's provider

`{PREFIX}portal_oidc` takes:

{keys_table(Oidc)}

## Patches

Each item of `{PREFIX}patches` [changes objects](extending.md#patch-an-object), and takes these keys:

{keys_table(Patch)}
"""


def collection_requirements() -> str:
    needed = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    lines = [line for line in needed if not line.startswith(NOT_FOR_ANSIBLE)]
    return f"# {HEADER.format('pyproject.toml')}\n" + "".join(f"{line}\n" for line in lines)
