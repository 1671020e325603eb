"""The documentation that `ansible-doc` shows for the action plugin."""

from collections.abc import Iterator

from gpuwright.controller.engines.ansible import tasks
from gpuwright.controller.steps import catalog

from .formatting import HEADER, as_yaml

_OPTIONS = {
    "undo": ("bool", "Work on the undo of O(step), in the scope that V(choose_undo) has fixed."),
    "wave": ("dict", "One item of the list that V(waves) has returned."),
    "everything": ("bool", "For V(choose_undo). Take everything out, and not only the last run's changes."),
    "only_changes": ("bool", "For V(choose_checks). Verify only what this run has changed."),
    "may_end": ("bool", "For V(preflight). Return C(settled) if the play has nothing to do."),
}
_EXAMPLE = """\
# Use the roles, which call this action in the right order.
- name: Install the toolkit
  ansible.builtin.include_role:
    name: gpuwright.platform.toolkit
"""


def files() -> Iterator[tuple[str, str]]:
    """Ansible reads the documentation of an action from a module of the same name, which never runs."""
    actions = {name: str(task.__doc__).partition("\n")[0] for name, task in tasks.ALL.items()}
    options = {
        "do": {"description": "What to do.", "type": "str", "required": True, "choices": actions},
        "step": {"description": "The step to work on.", "type": "str", "choices": catalog.all_names()[:-1]},
        **{name: {"description": text, "type": kind} for name, (kind, text) in _OPTIONS.items()},
    }
    documentation = {
        "module": "gpuwright",
        "short_description": "Survey, plan and change GPU hosts and their cluster",
        "description": [
            "The roles of this collection are made of this action. It runs gpuwright on the controller, and "
            "reaches each host through the task's own connection.",
            "It supports check mode and diff mode. Its settings are the C(gpuwright_*) variables, which the "
            "roles document.",
            "Its options serve the roles, and may change between releases.",
        ],
        "author": "The gpuwright maintainers",
        "options": options,
    }
    parts = (
        f"# {HEADER.format('scripts/generators/plugin.py')}",
        '"""The documentation of the action plugin of this name."""\n',
        f'DOCUMENTATION = r"""\n{as_yaml(documentation)}"""\n',
        f'EXAMPLES = r"""\n{_EXAMPLE}"""\n',
    )
    yield "plugins/modules/gpuwright.py", "\n".join(parts)
