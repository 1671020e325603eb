"""Plans the nvidia runtime for Docker and for the kubelet's containerd."""

from gpuwright.controller.distributions import catalog as distributions
from gpuwright.controller.formats.edits.docker import DockerEdit, DockerWanted, edit_daemon_json
from gpuwright.controller.formats.edits.dockerd_flags import parse_flags
from gpuwright.controller.planning import harm
from gpuwright.controller.planning.model import FileEdit, GuardedEdit
from gpuwright.controller.planning.runtimes import NVIDIA, daemon, exposure
from gpuwright.controller.planning.survey import Docker, Machine
from gpuwright.controller.steps.runtime import device_nodes, enforcement, toolkit_config
from gpuwright.shared.changes import Change, Disruption, Note, Planned
from gpuwright.shared.errors import InputError


def plan(machine: Machine) -> Planned:
    if not machine.is_gpu:
        return
    for obstacle in toolkit_config.obstacles(machine):
        # Without Kubernetes, people may start their containers in ways that still work.
        if obstacle.certain and machine.is_gpu_node:
            raise InputError(str(obstacle))
        yield Note(str(obstacle))
    if machine.survey.containerd:
        yield from distributions.of(machine).plan_containerd(machine, machine.survey.containerd)
    if machine.survey.docker:
        yield from _docker(machine, machine.survey.docker)
    elif machine.survey.docker_installed:
        yield Note("Docker is installed but not running, so it is left as it is.")
    yield from device_nodes.plan(machine)
    yield from enforcement.plan(machine)


def missing(machine: Machine) -> list[str]:
    """List where the nvidia runtime is not in effect, or would not be after the daemon's next start."""
    for obstacle in toolkit_config.obstacles(machine):
        if obstacle.certain:
            raise InputError(str(obstacle))
    faults = []
    if containerd := machine.survey.containerd:
        faults += distributions.of(machine).containerd_faults(machine, containerd)
    if docker := machine.survey.docker:
        before, is_default = machine.file(docker.config), machine.kubelet_runtime is docker
        needed = DockerWanted(default_runtime=is_default, replace_default_runtime=True)
        what = "default runtime" if is_default else "runtime"
        if edit_daemon_json(docker.config, before, needed, docker.argv).content != (before or b""):
            faults.append(f"{docker.config} has no nvidia {what}")
        elif _docker_lacks_runtime(docker, is_default):
            faults.append(f"the running Docker has no nvidia {what}")
    if not machine.reading.fault:
        faults += [f"CUDA needs {path}, which does not exist" for path in device_nodes.absent(machine)]
    return faults


def _docker_lacks_runtime(docker: Docker, is_default: bool) -> bool:
    return NVIDIA not in docker.runtimes or (is_default and docker.default_runtime != NVIDIA)


def has_flag_runtimes(docker: Docker) -> bool:
    """Tell whether Docker runs with --add-runtime. A reload replaces those runtimes with daemon.json's."""
    return "runtimes" in parse_flags(docker.argv)


def _edit_for_both_starts(docker: Docker, before: bytes | None, wanted: DockerWanted) -> DockerEdit:
    """Return an edit of daemon.json that fits Docker's current flags, and the flags of its next start."""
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
    if not edits and not _docker_lacks_runtime(docker, is_default):
        return
    warnings = [*edit.notes, *exposure(machine) * (is_default and docker.default_runtime != NVIDIA)]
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
