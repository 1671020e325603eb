"""Adds the nvidia runtime to the config.toml of the kubelet's containerd."""

from gpuwright.controller.formats.edits.containerd import ContainerdWanted, edit_containerd
from gpuwright.controller.planning import harm
from gpuwright.controller.planning.model import FileEdit, GuardedEdit
from gpuwright.controller.planning.runtimes import NVIDIA, daemon, exposure
from gpuwright.controller.planning.survey import Containerd, Machine
from gpuwright.shared.changes import Change, Disruption, Planned


def _runs_other_default(containerd: Containerd) -> bool:
    return containerd.default_runtime not in (None, NVIDIA)


def plan(machine: Machine, containerd: Containerd) -> Planned:
    settings, kubelet = machine.settings, machine.survey.kubelet
    for path in machine.survey.unreadable:
        if path == containerd.config or path.endswith(".toml"):
            machine.file(path)  # Raises, with the cause.
    wanted = ContainerdWanted(
        systemd_cgroup=kubelet is not None and kubelet.cgroup_driver == "systemd",
        registry_mirrors=settings.registry_mirrors,
        replace_default_runtime=settings.replace_default_runtime,
    )
    edit = edit_containerd(containerd.config, machine.files, wanted, containerd.version)
    if not edit.files and not _runs_other_default(containerd):
        return
    edits = [FileEdit(path, machine.file(path), content) for path, content in edit.files.items()]
    warnings = [*edit.notes, *exposure(machine) * (containerd.default_runtime != NVIDIA)]
    lagging = "restart containerd, which has not read its file"
    change = Change(
        "configure containerd, with nvidia as its default runtime" if edits else lagging,
        "".join(one.diff for one in edits),
        [GuardedEdit(edits, daemon(machine, containerd, "restart", default_runtime=NVIDIA))],
        Disruption.RESTART,
        warnings,
    )
    yield harm.of_restart(machine, containerd, change)


def faults(machine: Machine, containerd: Containerd) -> list[str]:
    """Say where nvidia is not the default runtime: in the file, or in the running daemon."""
    wanted = ContainerdWanted(replace_default_runtime=True)
    if edit_containerd(containerd.config, machine.files, wanted, containerd.version).files:
        return [f"{containerd.config} does not make nvidia containerd's default runtime"]
    if _runs_other_default(containerd):
        return [f"the running containerd has {containerd.default_runtime} as its default runtime"]
    return []
