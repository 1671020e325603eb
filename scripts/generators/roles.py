"""Each role's README, metadata, defaults and argument spec, and the tasks of each step's role."""

from collections.abc import Iterator
from typing import Any

from gpuwright.controller.config.settings import PREFIX, Settings, describe
from gpuwright.controller.planning.step import Step, StepDoc
from gpuwright.controller.steps import catalog

from .formatting import FROM_SETTINGS, FROM_STEPS, as_yaml, default, settings_table

# The roles that are no step. Their tasks are written by hand.
OTHER_ROLES = {
    "common": StepDoc(
        "Survey the hosts, for the other roles, which all depend on this one",
        touches=["Only the locks that a changing role holds: a Lease, and `/var/lib/gpuwright/lease`"],
        undo="The locks are released when the play ends.",
    ),
    "verify": StepDoc(
        "Try every layer with real workloads",
        touches=["Test pods and containers, which are deleted again", "The taint of a new Node that passes"],
        disruption="None. A test pod never evicts another pod.",
        undo="There is nothing to undo.",
    ),
    "undo": StepDoc(
        "Undo the last run, or remove all that gpuwright installed",
        touches=["All that the other roles have changed. The README of each says how it is undone."],
        disruption="As for the changes that it takes back. Removing everything stops workspaces and kernels.",
        undo="Run `site.yml` again.",
    ),
    "doctor": StepDoc("Look for known faults", touches=["Nothing"], undo="There is nothing to undo."),
}
# Options of a role itself, which steer the play and not the hosts.
ROLE_OPTIONS = {
    "common": {
        "common_preflight": "Plan every step of the play first, and stop on bad input.",
        "common_may_end": "Skip idle steps, and end the play if all are. Only for plays of our roles alone.",
    },
    "undo": {"undo_everything": "Remove all that gpuwright installed, and not only the last run's changes."},
    "verify": {
        "verify_only_changes": "Verify only what this run has changed, unless the tag verify is given."
    },
}

_BEFORE_JOINING = f"""\
- name: Skip this role unless a host has {PREFIX}cluster
  ansible.builtin.meta: end_role
  when: not common_inventory.builds_cluster

- name: Survey the control plane that hosts join through
  gpuwright:  # noqa: fqcn[action]
    do: survey_delegate
  become: true
  run_once: true  # noqa: run-once[task]
  any_errors_fatal: true
  delegate_to: "{{{{ common_inventory.delegate }}}}"
"""


def files() -> Iterator[tuple[str, str]]:
    for step in catalog.STEPS:
        yield f"roles/{step.name}/tasks/main.yml", f"---\n# {FROM_STEPS}\n{_tasks(step)}"
    for role, doc in ({step.name: step.doc for step in catalog.STEPS} | OTHER_ROLES).items():
        # Settings that every step reads belong to the role common.
        names = [name for name in Settings.model_fields if role in (describe(name)["steps"] or ["common"])]
        yield f"roles/{role}/README.md", _readme(role, doc, names)
        yield f"roles/{role}/meta/main.yml", f"---\n# {FROM_STEPS}\n{_meta(role, doc)}"
        yield f"roles/{role}/meta/argument_specs.yml", f"---\n# {FROM_SETTINGS}\n{_spec(role, doc, names)}"
        yield f"roles/{role}/defaults/main.yml", f"---\n# {FROM_SETTINGS}\n{_defaults(role, names)}"


def _tasks(step: Step) -> str:
    """Return a role's tasks. The hosts' part is a role of its own, so that `end_role` can skip it alone."""
    where = {"hosts": "on the hosts", "cluster": "in the cluster"}
    imports = {
        "hosts": {"ansible.builtin.import_role": {"name": "common", "tasks_from": "hosts"}},
        "cluster": {"ansible.builtin.import_tasks": "../../common/tasks/cluster.yml"},
    }
    names = {
        part: f"{step.doc.title} ({where[part]})" if len(step.parts) > 1 else step.doc.title
        for part in step.parts
    }
    tasks = [
        as_yaml([{"name": name, **imports[part], "vars": {"common_step": step.name}}])
        for part, name in names.items()
    ]
    return "\n".join([_BEFORE_JOINING] * step.only_with_cluster_setting + tasks)


def _meta(role: str, doc: StepDoc) -> str:
    about = {
        "author": "The gpuwright maintainers",
        "description": f"{doc.title}.",
        "license": "Apache-2.0",
        "min_ansible_version": "2.19",
    }
    return as_yaml({"galaxy_info": about, "dependencies": [] if role == "common" else [{"role": "common"}]})


def _option(name: str) -> dict[str, Any]:
    value = default(name)
    kind = "str" if value is None else type(value).__name__
    if name == "patches":  # Ansible would split the JSON text of an INI inventory at its commas.
        kind = "raw"
    return {
        "description": Settings.model_fields[name].description,
        "type": kind,
        **({"elements": "str"} if kind == "list" else {}),
        **({} if value is None else {"default": value}),
    }


def _spec(role: str, doc: StepDoc, names: list[str]) -> str:
    options = {PREFIX + name: _option(name) for name in names}
    for name, text in ROLE_OPTIONS.get(role, {}).items():
        options[name] = {"description": text, "type": "bool", "default": False}
    return as_yaml({"argument_specs": {"main": {"short_description": f"{doc.title}.", "options": options}}})


def _defaults(role: str, names: list[str]) -> str:
    # The names are shared with the other engine, so they cannot start with the role's.
    exemption = "  # noqa: var-naming[no-role-prefix]\n"
    lines = [as_yaml({PREFIX + name: default(name)}).replace("\n", exemption, 1) for name in names]
    lines += [f"{name}: false\n" for name in ROLE_OPTIONS.get(role, {})]
    return "".join(lines) or "{}\n"


def _readme(role: str, doc: StepDoc, names: list[str]) -> str:
    options = [f"| `{name}` | `false` | {text} |" for name, text in ROLE_OPTIONS.get(role, {}).items()]
    variables = (
        "\n".join([settings_table(names), *options]) if names or options else "It has none of its own."
    )
    if role != "common":
        variables += "\n\nThe variables of [common](../common/README.md) hold here too."
    touches = "\n".join(f"- {line}" for line in doc.touches)
    return f"""\
<!-- {FROM_STEPS} -->
# The role `{role}`

{doc.title}.

## What it changes

{touches}

## Disruption

{doc.disruption}

## Variables

{variables}

## Undo

{doc.undo}

## Example

```yaml
- hosts: all
  gather_facts: false
  roles:
    - role: gpuwright.platform.{role}
```

With `--check --diff` it changes nothing. [Extending the steps](../../docs/extending.md) describes patches,
commands around each batch, and templates.
"""
