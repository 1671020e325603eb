"""Undoing the driver step. No undoing leaves a host without a driver."""

from collections.abc import Sequence

from gpuwright.plan.driver import install, state
from gpuwright.plan.driver.order import HoldPackages
from gpuwright.plan.model import Action, Change, GuardedEdit, Note, Planned, Record, diff
from gpuwright.plan.undo.files import numbers, reverted
from gpuwright.plan.undo.scope import Scope
from gpuwright.survey import Driver, JournalEntry, Machine


def plan(scope: Scope, machine: Machine) -> Planned:
    """`rollback` takes a change of version back. Otherwise only our files and holds go."""
    if not (entries := _entries(scope, machine)):
        return
    records = [entry.driver for entry in entries if entry.driver]
    previous = records[0].previous if records and not scope.everything else None
    if previous:
        yield from _go_back(machine, previous, entries)
        return
    edits, warnings = reverted(machine, entries)
    held = state.held(machine) if any(record.proven for record in records) else []
    actions: list[Action] = [HoldPackages(held, False)] if held else []
    actions += [GuardedEdit(edits, {"kind": "none"}, undoes=[])] if edits else []
    yield Change(
        "take out the driver's sources, settings and holds",
        "".join(edit.diff for edit in edits) + diff("held packages", "\n".join(held), ""),
        [*actions, Record({"undoes": numbers(entries)})],
        warnings=warnings,
    )
    if records and state.parts(machine):
        yield Note("NVIDIA's driver stays installed, and is no longer held against upgrades.")


def _entries(scope: Scope, machine: Machine) -> list[JournalEntry]:
    """Those in scope. A run that resumed an installation takes the attempts before it along."""
    own = scope.on_host(machine, "driver")
    if not any(entry.driver for entry in own):
        return own
    attempts: list[JournalEntry] = []
    for entry in machine.survey.journal:
        if entry.step == "driver" and entry.number < own[0].number:
            attempts = [] if entry.driver and entry.driver.proven else [*attempts, entry]
    return attempts + own


def _go_back(machine: Machine, previous: Driver, entries: Sequence[JournalEntry]) -> Planned:
    """The sources and settings stay, since the earlier driver needs them as much. `remove` takes them out."""
    undone = Record({"undoes": numbers([entry for entry in entries if entry.driver])})
    if state.present(machine) == previous:
        actions: list[Action] = [install.proof(machine, previous.version), undone]
        yield Change(f"check that the driver {previous.version} still works", "", actions)
    else:
        yield from install.changes(machine, previous, [], [undone])
