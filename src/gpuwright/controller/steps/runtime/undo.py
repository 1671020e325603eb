"""Undoes the `runtime` step."""

import json
from dataclasses import replace

from gpuwright.controller.formats.edits.docker import needs_restart, spell_out_defaults
from gpuwright.controller.planning import harm, runtimes
from gpuwright.controller.planning.model import FileEdit, GuardedEdit
from gpuwright.controller.planning.survey import Docker, JournalEntry, Machine
from gpuwright.controller.planning.undo_files import diffs_of, nothing_left, numbers, reverted
from gpuwright.controller.planning.undo_scope import Scope
from gpuwright.controller.steps.runtime import device_nodes, enforcement
from gpuwright.controller.steps.runtime import plan as runtime_plan
from gpuwright.shared.changes import Action, Change, Disruption, Planned
from gpuwright.shared.errors import GpuwrightError


def plan(scope: Scope, machine: Machine) -> Planned:
    yield from enforcement.undo(scope, machine)
    yield from device_nodes.undo(scope, machine)
    for kind, daemon in (("docker", machine.survey.docker), ("containerd", machine.survey.containerd)):
        entries = [entry for entry in scope.on_host(machine, "runtime") if entry.daemon_kind == kind]
        edits, warnings = reverted(machine, entries)
        change = Change(f"restore {kind}'s configuration", diffs_of(edits), (), warnings=warnings)
        if not edits:
            yield from [nothing_left(entries)] if entries else ()
        elif daemon is None:
            if kind == "containerd" and machine.survey.kubelet:
                raise GpuwrightError("its containerd is not running, so a change to it cannot be checked.")
            if kind == "containerd":  # The survey finds it only through a running kubelet.
                warnings = [
                    *warnings,
                    "No kubelet runs, so containerd is not restarted. Restart it yourself.",
                ]
            unread = GuardedEdit(edits, {"kind": "none"}, numbers(entries))
            yield replace(change, actions=[unread], warnings=warnings)
        elif isinstance(daemon, Docker):
            yield _docker(machine, daemon, change, edits[0], entries)
        else:
            spec = runtimes.daemon(machine, daemon, "restart", default_runtime=None)
            undo = GuardedEdit(edits, spec, numbers(entries))
            change = replace(change, actions=[undo], disruption=Disruption.RESTART)
            yield harm.of_restart(machine, daemon, change)


def _docker(
    machine: Machine, docker: Docker, change: Change, edit: FileEdit, entries: list[JournalEntry]
) -> Change:
    assert edit.before is not None
    assert edit.after is None or isinstance(edit.after, bytes)
    if needs_restart(edit.path, edit.before, edit.after) or runtime_plan.has_flag_runtimes(docker):
        spec = runtimes.daemon(machine, docker, "restart", runtime=None, default_runtime=None)
        undo = GuardedEdit([edit], spec, numbers(entries))
        change = replace(change, actions=[undo], disruption=Disruption.RESTART)
        return harm.of_restart(machine, docker, change)
    spec = runtimes.daemon(machine, docker, "reload", runtime=None, default_runtime=None)
    actions: list[Action] = []
    # A reload ignores a removed key, so Docker first reads a file that sets the key to its default.
    if interim := spell_out_defaults(edit.path, edit.after, edit.before):
        default = json.loads(interim).get("default-runtime")
        actions.append(
            GuardedEdit([replace(edit, after=interim)], {**spec, "default_runtime": default}, undoes=[])
        )
        edit = replace(edit, before=interim)
    actions.append(GuardedEdit([edit], spec, numbers(entries)))
    return replace(change, actions=actions, disruption=Disruption.RELOAD)
