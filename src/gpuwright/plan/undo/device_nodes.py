"""Undoing the unit that creates NVIDIA's device nodes at boot."""

from gpuwright.plan.model import Action, Change, GuardedEdit, Planned, Record
from gpuwright.plan.undo.files import numbers, reverted
from gpuwright.plan.undo.scope import Scope
from gpuwright.survey import Machine


def plan(scope: Scope, machine: Machine) -> Planned:
    """Take the unit out. The nodes stay until the next boot, since running programs may use them."""
    entries = [entry for entry in scope.on_host(machine, "runtime") if entry.daemon_kind == "device_nodes"]
    if not entries:
        return
    edits, warnings = reverted(machine, entries)
    undoes = numbers(entries)
    action: Action = GuardedEdit(edits, {"kind": "none"}, undoes) if edits else Record({"undoes": undoes})
    yield Change(
        "stop creating NVIDIA's device nodes at boot" if edits else "note that NVIDIA's device nodes stay",
        "".join(edit.diff for edit in edits),
        [action],
        warnings=warnings,
    )
