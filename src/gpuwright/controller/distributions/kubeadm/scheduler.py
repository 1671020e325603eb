"""Points each control plane's kube-scheduler at the extender on the same host."""

import json
import re
from dataclasses import replace
from typing import Any

from gpuwright.controller.formats.edits.document import Document
from gpuwright.controller.formats.edits.scheduler import (
    SCHEDULER_CONFIG,
    SchedulerEdit,
    edit_scheduler,
    without_extender,
)
from gpuwright.controller.formats.edits.scheduler_config import secure_url
from gpuwright.controller.formats.edits.scheduler_pod import OLDEST, SchedulerPod
from gpuwright.controller.planning.model import FileEdit, GuardedEdit
from gpuwright.controller.planning.service_objects import extender_entry_for, extender_ready_url
from gpuwright.controller.planning.survey import Machine
from gpuwright.controller.planning.undo_files import diffs_of, nothing_left, numbers, reverted
from gpuwright.controller.planning.undo_scope import Scope
from gpuwright.shared.changes import Change, Disruption, Planned
from gpuwright.shared.errors import InputError

# The kubelet waits up to five minutes before it tries a crashing container again.
_BACK_OFF_SECONDS = 300
_KUBESPRAY_CONFIG = "/kubescheduler-config.yaml"
_NAMED = re.compile(rb"""\bname"?\s*:\s*["']?kube-scheduler["']?\s*(?:[,}#]|$)""", re.MULTILINE)


def plan(machine: Machine) -> Planned:
    path, edit = manifest_path(machine), edit_for(machine)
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
            [GuardedEdit(edits, daemon(machine, edits, edit.config_path, extender_ready_url(machine)))],
            Disruption.RESTART,
            [*edit.notes, *_kubespray_warning(edit, machine)],
        )


def _kubespray_warning(edit: SchedulerEdit, machine: Machine) -> list[str]:
    if not edit.config_path.endswith(_KUBESPRAY_CONFIG):
        return []
    return [
        f"kubespray writes {edit.config_path} anew on each run. To keep the extender, add this to "
        f"kube_scheduler_extenders in its inventory: {json.dumps(extender_entry_for(machine))}"
    ]


def edit_for(machine: Machine) -> SchedulerEdit:
    path, entry = manifest_path(machine), extender_entry_for(machine)
    edit = edit_scheduler(path, machine.file(path) or b"", machine.files, entry)
    if edit.version < OLDEST:
        raise InputError(
            f"its scheduler is {edit.version[0]}.{edit.version[1]}; gpuwright supports 1.21 and later."
        )
    return edit


def daemon(
    machine: Machine, edits: list[FileEdit], config: str | None, extender_url: str | None
) -> dict[str, Any]:
    """Return the description that the host uses to restart its scheduler, and to check it."""
    path = manifest_path(machine)
    pod = SchedulerPod(path, machine.file(path) or b"")
    # From 1.31 kubeadm probes /readyz, which also shows that the scheduler has heard from the API server.
    probe = pod.container.get("readinessProbe", {}).get("httpGet", {}).get("path", "/healthz")
    back_off = 0 if machine.survey.scheduler_running else _BACK_OFF_SECONDS
    return {
        "kind": "scheduler",
        "config": config,
        "extender_url": extender_url,
        "health_url": f"{secure_url(pod)}{probe}",
        "terminate": all(one.path != path for one in edits),
        "timeout": machine.settings.health_timeout + back_off,
    }


def manifest_path(machine: Machine) -> str:
    """Return the static pod file that defines kube-scheduler. Raise InputError unless there is just one."""
    found = [path for path in machine.survey.manifests if _defines_scheduler(machine, path)]
    if not found:
        raise InputError("it is listed as a control plane, but has no kube-scheduler static pod.")
    if len(found) > 1:
        raise InputError(
            f"{' and '.join(found)} all define kube-scheduler. The kubelet reads every file in that folder, "
            "so a backup can win over the real one. Move the backup out of it."
        )
    return found[0]


def _defines_scheduler(machine: Machine, path: str) -> bool:
    """Tell whether a manifest defines kube-scheduler.

    The pod's name decides. A second scheduler has another pod name, whatever its container is called.
    """
    if path.endswith("/kube-scheduler.yaml"):
        return True
    content = machine.file(path) or b""
    try:
        return Document.yaml(path, content).get(["metadata", "name"], str) == "kube-scheduler"
    except InputError:  # The kubelet's parser may be more lenient than ours.
        return bool(_NAMED.search(content))


def undo(scope: Scope, machine: Machine) -> Planned:
    if not (entries := scope.on_host(machine, "scheduler")):
        return
    edits, warnings = reverted(machine, entries)
    path = manifest_path(machine)
    manifest = next((edit.after for edit in edits if edit.path == path), machine.file(path))
    if isinstance(manifest, bytes) and SCHEDULER_CONFIG.encode() in manifest:
        edits = [_without_extender(edit) if edit.after is None else edit for edit in edits]
    if not edits:
        yield nothing_left(entries)
        return
    edits.sort(key=lambda edit: edit.path != path)  # No manifest may name a file that is gone.
    restore = GuardedEdit(edits, daemon(machine, edits, None, None), numbers(entries))
    yield Change("restore kube-scheduler's files", diffs_of(edits), [restore], Disruption.RESTART, warnings)


def _without_extender(edit: FileEdit) -> FileEdit:
    """Keep the file and remove only the extender. The manifest that kubeadm wrote still names the file."""
    return replace(edit, after=without_extender(edit.before or b""))
