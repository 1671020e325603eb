"""The nvidia runtime in Docker and in the kubelet's containerd."""

from typing import Any

from gpuwright.edits.containerd import ContainerdWanted, edit_containerd
from gpuwright.edits.docker import DockerEdit, DockerWanted, edit_daemon_json
from gpuwright.edits.dockerd_flags import parse_flags
from gpuwright.errors import InputError
from gpuwright.plan import device_nodes, harm, toolkit_config
from gpuwright.plan.model import Change, Disruption, FileEdit, GuardedEdit, Note, Planned
from gpuwright.survey import Containerd, Docker, Machine

NVIDIA = "nvidia"
EXPOSURE = (
    "With nvidia as the default runtime, a container whose image sets NVIDIA_VISIBLE_DEVICES=all, as CUDA "
    "images do, sees every card of this host even if it booked none."
)


def plan(machine: Machine) -> Planned:
    if not machine.is_gpu:
        return
    for obstacle in toolkit_config.obstacles(machine):
        # Without Kubernetes, people may start their containers in ways that still work.
        if obstacle.certain and machine.is_gpu_node:
            raise InputError(str(obstacle))
        yield Note(str(obstacle))
    if machine.survey.containerd:
        yield from _containerd(machine, machine.survey.containerd)
    if machine.survey.docker:
        yield from _docker(machine, machine.survey.docker)
    elif machine.survey.docker_installed:
        yield Note("Docker is installed but not running, so it is left as it is.")
    yield from device_nodes.plan(machine)


def missing(machine: Machine) -> list[str]:
    """Where the nvidia runtime is not in effect, or would not be after the daemon's next start."""
    for obstacle in toolkit_config.obstacles(machine):
        if obstacle.certain:
            raise InputError(str(obstacle))
    faults = []
    if containerd := machine.survey.containerd:
        wanted = ContainerdWanted(replace_default_runtime=True)
        if edit_containerd(containerd.config, machine.files, wanted, containerd.version).files:
            faults.append(f"{containerd.config} does not make nvidia containerd's default runtime")
        elif _containerd_lags(containerd):
            faults.append(f"the running containerd has {containerd.default_runtime} as its default runtime")
    if docker := machine.survey.docker:
        before, is_default = machine.file(docker.config), machine.kubelet_runtime is docker
        needed = DockerWanted(default_runtime=is_default, replace_default_runtime=True)
        what = "default runtime" if is_default else "runtime"
        if edit_daemon_json(docker.config, before, needed, docker.argv).content != (before or b""):
            faults.append(f"{docker.config} has no nvidia {what}")
        elif _docker_lags(docker, is_default):
            faults.append(f"the running Docker has no nvidia {what}")
    if not machine.reading.fault:
        faults += [f"CUDA needs {path}, which does not exist" for path in device_nodes.absent(machine)]
    return faults


def _containerd_lags(containerd: Containerd) -> bool:
    return containerd.default_runtime not in (None, NVIDIA)


def _docker_lags(docker: Docker, is_default: bool) -> bool:
    return NVIDIA not in docker.runtimes or (is_default and docker.default_runtime != NVIDIA)


def has_flag_runtimes(docker: Docker) -> bool:
    """A reload puts the runtimes of daemon.json in place of those that --add-runtime gives."""
    return "runtimes" in parse_flags(docker.argv)


def daemon(machine: Machine, runtime: Docker | Containerd, verb: str, /, **expected: Any) -> dict[str, Any]:
    """How the host activates and probes a runtime."""
    described = runtime.model_dump(include={"kind", "unit", "program", "address", "config"})
    return {**described, "verb": verb, "timeout": machine.settings.health_timeout, **expected}


def _containerd(machine: Machine, containerd: Containerd) -> Planned:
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
    if not edit.files and not _containerd_lags(containerd):
        return
    edits = [FileEdit(path, machine.file(path), content) for path, content in edit.files.items()]
    warnings = [*edit.notes, *[EXPOSURE] * (containerd.default_runtime != NVIDIA)]
    lagging = "restart containerd, which has not read its file"
    change = Change(
        "configure containerd, with nvidia as its default runtime" if edits else lagging,
        "".join(one.diff for one in edits),
        [GuardedEdit(edits, daemon(machine, containerd, "restart", default_runtime=NVIDIA))],
        Disruption.RESTART,
        warnings,
    )
    yield harm.of_restart(machine, containerd, change)


def _edit_for_both_starts(docker: Docker, before: bytes | None, wanted: DockerWanted) -> DockerEdit:
    """The file must suit the running daemon's flags, and those that an edited unit gives its next start."""
    try:
        edit = edit_daemon_json(docker.config, before, wanted, docker.argv)
        if docker.next_argv:
            edit_daemon_json(docker.config, edit.content or before, wanted, docker.next_argv)
    except InputError as error:
        if " flag" in str(error) and docker.flag_files:
            raise InputError(f"{error} Docker's flags come from {', '.join(docker.flag_files)}.") from None
        raise
    return edit


def _docker(machine: Machine, docker: Docker) -> Planned:
    settings, before = machine.settings, machine.file(docker.config)
    is_default = machine.kubelet_runtime is docker
    wanted = DockerWanted(
        default_runtime=is_default,
        registry_mirrors=settings.registry_mirrors,
        log_driver=settings.docker_log_driver,
        log_options=settings.docker_log_options,
        replace_default_runtime=settings.replace_default_runtime,
    )
    edit = _edit_for_both_starts(docker, before, wanted)
    edits = [FileEdit(docker.config, before, edit.content)] if edit.content != (before or b"") else []
    if not edits and not _docker_lags(docker, is_default):
        return
    warnings = [*edit.notes, *[EXPOSURE] * (is_default and docker.default_runtime != NVIDIA)]
    restart = edit.needs_restart if edits else has_flag_runtimes(docker)
    disruption = Disruption.RESTART if restart else Disruption.RELOAD
    lagging = f"{disruption} Docker, which has not read its file"
    expected = {
        "runtime": NVIDIA,
        "default_runtime": NVIDIA if is_default else None,
        "mirrors": settings.registry_mirrors,
    }
    change = Change(
        "configure Docker with the nvidia runtime" if edits else lagging,
        "".join(one.diff for one in edits),
        [GuardedEdit(edits, daemon(machine, docker, str(disruption), **expected))],
        disruption,
        warnings,
    )
    yield harm.of_restart(machine, docker, change) if restart else change
