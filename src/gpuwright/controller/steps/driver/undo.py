"""Undoes the `driver` step. An undo never leaves a host without a driver."""

from dataclasses import replace

from gpuwright.controller.planning.model import GuardedEdit, Record
from gpuwright.controller.planning.survey import JournalEntry, Machine
from gpuwright.controller.planning.undo_files import numbers, reverted
from gpuwright.controller.planning.undo_scope import Scope
from gpuwright.controller.steps.driver import install, state
from gpuwright.controller.steps.driver.order import HoldPackages
from gpuwright.shared.changes import Action, Change, Note, Planned, diff


def plan(scope: Scope, machine: Machine) -> Planned:
    """Plan the undo. `rollback` reverts a version change. Otherwise only our files and holds are removed."""
    if not (entries := _entries(scope, machine)):
        return
    records = [entry.driver for entry in entries if entry.driver]
    edits, warnings = reverted(machine, entries)
    diffs = "".join(edit.diff for edit in edits)
    last: list[Action] = [GuardedEdit(edits, {"kind": "none"}, undoes=[])] if edits else []
    last.append(Record({"undoes": numbers(entries)}))
    if records and (previous := records[0].previous) and not scope.everything:
        last.insert(0, install.driver_check(machine, previous.version, hold=records[0].was_held))
        if state.present(machine) == previous:
            yield Change(
                f"check that the driver {previous.version} still works", diffs, last, warnings=warnings
            )
        else:
            find, change = install.changes(machine, previous, [], last)
            yield find
            yield replace(change, diff=change.diff + diffs, warnings=[*change.warnings, *warnings])
        return
    is_ours = any(record.proven for record in records) and not records[0].was_held
    held = state.held(machine) if is_ours else []
    yield Change(
        "take out the driver's sources, settings and holds",
        diffs + diff("held packages", "\n".join(held), ""),
        [HoldPackages(held, False), *last] if held else last,
        warnings=warnings,
    )
    if records and state.parts(machine):
        yield Note(
            f"NVIDIA's driver stays installed{', and is no longer held against upgrades' * bool(held)}."
        )


def _entries(scope: Scope, machine: Machine) -> list[JournalEntry]:
    """Return the journal entries in scope. If the run resumed an installation, add the earlier attempts."""
    own = scope.on_host(machine, "driver")
    if not any(entry.driver for entry in own):
        return own
    attempts: list[JournalEntry] = []
    for entry in machine.survey.journal:
        if entry.step == "driver" and entry.number < own[0].number:
            attempts = [] if entry.driver and entry.driver.proven else [*attempts, entry]
    return attempts + own
