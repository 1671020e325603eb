"""Points a server's scheduler at the extender, through a configuration file that an option names."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from gpuwright.controller.distributions.rancher import options
from gpuwright.controller.formats.edits.document import Document
from gpuwright.controller.formats.edits.scheduler import with_extender, without_extender
from gpuwright.controller.formats.edits.scheduler_config import secure_url
from gpuwright.controller.planning import harm
from gpuwright.controller.planning.model import FileEdit, GuardedEdit
from gpuwright.controller.planning.service_objects import extender_entry_for, extender_ready_url
from gpuwright.controller.planning.survey import Machine
from gpuwright.controller.planning.undo_files import diffs_of, nothing_left, numbers, reverted
from gpuwright.controller.planning.undo_scope import Scope
from gpuwright.host.rancher_survey import SCHEDULER_CONFIG
from gpuwright.shared.changes import Change, Disruption, Planned
from gpuwright.shared.errors import InputError

_OPTION = "kube-scheduler-arg"


class Arguments:
    """The scheduler's flags once ``edits`` are made: the server's defaults, and then the options."""

    def __init__(self, machine: Machine, edits: Sequence[FileEdit] = ()) -> None:
        service = options.service_of(machine)
        defaults = {
            "kubeconfig": f"{service.data}/server/cred/scheduler.kubeconfig",
            "bind-address": "127.0.0.1",
            "profiling": "false",
        }
        self.given = {name: options.Value(text, service.unit) for name, text in defaults.items()}
        for value in options.values(machine, _OPTION, edits):
            name, equals, text = value.text.lstrip("-").partition("=")
            self.given[name] = replace(value, text=text if equals else "true")

    def flag(self, name: str) -> str | None:
        return self.given[name].text if name in self.given else None

    def error(self, flag: str, cause: str, advice: str) -> InputError:
        return InputError(f"{self.given[flag].source}: {_OPTION}: {cause}. {advice}")


def plan(machine: Machine) -> Planned:
    if options.is_on(machine, "disable-scheduler"):
        return
    service, no_drop_in = options.service_of(machine), options.drop_in(machine, "scheduler", None)
    ours, site = SCHEDULER_CONFIG.format(service.name), Arguments(machine, [no_drop_in])
    path = site.flag("config") or ours
    if path != ours and machine.file(path) is None:
        raise site.error("config", f"{path} was not found", "Restore it, and name it by its full path.")
    drop_in = no_drop_in if site.flag("config") else _drop_in(machine, ours)
    assert service.version is not None
    config = Document.yaml(path, machine.file(path) or b"")
    notes = with_extender(config, site, extender_entry_for(machine), service.version, ours=path == ours)
    # The configuration goes first, so that no option ever names a file that is not there.
    candidates = (FileEdit(path, machine.file(path), config.render()), drop_in)
    if edits := [one for one in candidates if one.before != one.after]:
        edit = GuardedEdit(edits, _daemon(machine, edits, path, extender_ready_url(machine)))
        summary, warnings = f"point the scheduler of {service.name} at the extender", notes + config.notes()
        change = Change(summary, diffs_of(edits), [edit], Disruption.RESTART, warnings)
        yield _restarting(machine, change)


def _drop_in(machine: Machine, config: str) -> FileEdit:
    edit = options.drop_in(machine, "scheduler", {f"{_OPTION}+": [f"config={config}"]})
    if Arguments(machine, [edit]).flag("config") != config:
        later = [path for path in options.service_of(machine).files if path > edit.path]
        raise InputError(
            f"{' or '.join(later)} is read after {edit.path}, and its {_OPTION} discards all earlier values. "
            f"Write {_OPTION}+ there."
        )
    return edit


def _daemon(
    machine: Machine, edits: Sequence[FileEdit], config: str | None, extender_url: str | None
) -> dict[str, Any]:
    """Return the description that the host uses to restart the service, and to check its scheduler."""
    service, before, after = options.service_of(machine), Arguments(machine), Arguments(machine, edits)
    named = after.flag("config")
    return {
        "kind": "scheduler",
        "embedded": True,
        "unit": service.unit,
        "static_pod": service.name == "rke2",
        # RKE2 keeps the pod if neither its flags nor the files that they name have changed.
        "replaced": named != before.flag("config") or any(edit.path == named for edit in edits),
        "config": config,
        "extender_url": extender_url,
        "health_url": f"{secure_url(after)}/healthz",
        "timeout": machine.settings.health_timeout,
    }


def _restarting(machine: Machine, change: Change) -> Change:
    containerd = machine.survey.containerd
    return harm.of_restart(machine, containerd, change) if containerd else change


def undo(scope: Scope, machine: Machine) -> Planned:
    if not (entries := scope.on_host(machine, "scheduler")):
        return
    edits, warnings = reverted(machine, entries)
    named = Arguments(machine, edits).flag("config")
    # The server does not start without a file that one of the site's own options names.
    edits = [
        replace(edit, after=without_extender(edit.before or b""))
        if edit.path == named and edit.after is None
        else edit
        for edit in edits
    ]
    if not edits:
        yield nothing_left(entries)
        return
    restore = GuardedEdit(edits, _daemon(machine, edits, None, None), numbers(entries))
    change = Change("restore the scheduler's files", diffs_of(edits), [restore], Disruption.RESTART, warnings)
    yield _restarting(machine, change)
