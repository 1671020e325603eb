"""Pointing each control plane's kube-scheduler at the extender beside it."""

import re
from typing import Any

import yaml

from gpuwright.edits.scheduler import SchedulerEdit, edit_scheduler
from gpuwright.errors import InputError
from gpuwright.host.system import flag
from gpuwright.objects.sharing import extender_entry
from gpuwright.plan.model import Change, Disruption, FileEdit, GuardedEdit, Planned
from gpuwright.survey import Machine

OLDEST = (1, 21)
# The kubelet waits up to five minutes before it tries a crashing container again.
_BACK_OFF_SECONDS = 300


def plan(machine: Machine) -> Planned:
    if not machine.target.control_plane:
        return
    path, port, edit = manifest_path(machine), machine.settings.extender_port, edit_for(machine)
    manifest = machine.file(path)
    # The configuration goes first, so that no manifest ever names a file that is not there.
    candidates = (
        FileEdit(edit.config_path, machine.file(edit.config_path), edit.config),
        FileEdit(path, manifest, edit.manifest),
    )
    if edits := [one for one in candidates if one.before != one.after]:
        yield Change(
            "point kube-scheduler at the extender",
            "".join(one.diff for one in edits),
            [GuardedEdit(edits, daemon(machine, edits, edit.config_path, f"http://127.0.0.1:{port}/readyz"))],
            Disruption.RESTART,
            edit.notes,
        )


def edit_for(machine: Machine) -> SchedulerEdit:
    path, entry = manifest_path(machine), extender_entry(machine.settings.extender_port)
    edit = edit_scheduler(path, machine.file(path) or b"", machine.files, entry)
    if edit.version < OLDEST:
        raise InputError(
            f"its scheduler is {edit.version[0]}.{edit.version[1]}; gpuwright supports 1.21 and later."
        )
    return edit


def daemon(
    machine: Machine, edits: list[FileEdit], config: str | None, extender_url: str | None
) -> dict[str, Any]:
    """How the host activates and probes its scheduler."""
    path = manifest_path(machine)
    container = yaml.safe_load(machine.file(path) or b"")["spec"]["containers"][0]
    argv = [str(word) for word in (*container.get("command", ()), *container.get("args", ()))]
    address = flag(argv, "--bind-address") or "0.0.0.0"
    address = "127.0.0.1" if address in ("0.0.0.0", "::") else f"[{address}]" if ":" in address else address
    # From 1.31 kubeadm probes /readyz, which also shows that the scheduler has heard from the API server.
    probe = container.get("readinessProbe", {}).get("httpGet", {}).get("path", "/healthz")
    return {
        "kind": "scheduler",
        "config": config,
        "extender_url": extender_url,
        "health_url": f"https://{address}:{flag(argv, '--secure-port') or 10259}{probe}",
        "terminate": all(one.path != path for one in edits),
        "timeout": machine.settings.health_timeout
        + (0 if machine.survey.scheduler_running else _BACK_OFF_SECONDS),
    }


def manifest_path(machine: Machine) -> str:
    """The one static pod file that defines kube-scheduler."""
    named = re.compile(rb"""\bname"?\s*:\s*["']?kube-scheduler["']?\s*(?:[,}#]|$)""", re.MULTILINE)
    found = [
        path
        for path in machine.survey.manifests
        if path.endswith("/kube-scheduler.yaml") or named.search(machine.file(path) or b"")
    ]
    if not found:
        raise InputError("it is listed as a control plane, but has no kube-scheduler static pod.")
    if len(found) > 1:
        raise InputError(
            f"{' and '.join(found)} all define kube-scheduler. The kubelet reads every file in that folder, "
            "so a backup can win over the real one. Move the backup out of it."
        )
    return found[0]
