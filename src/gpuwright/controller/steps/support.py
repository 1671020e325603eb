"""Refuses the hosts that gpuwright cannot work on, before any change."""

from gpuwright.controller.distributions import catalog as distributions
from gpuwright.controller.planning.support import architecture, check_system
from gpuwright.controller.planning.survey import Containerd, Docker, Machine
from gpuwright.controller.steps.driver.state import check_driver
from gpuwright.shared.errors import GpuwrightError, InputError

_OPT_IN = "With gpuwright_cluster, the cluster step makes it a node."


def check_bare(machine: Machine) -> None:
    """Raise InputError unless the steps that install the driver, runtime and kubelet support this host."""
    survey = machine.survey
    if not (machine.is_gpu or machine.target.control_plane):
        return
    distributions.of(machine)
    if survey.kubelet and "crio" in survey.kubelet.endpoint:
        raise InputError(f"its kubelet uses CRI-O. {distributions.SUPPORTED}")
    architecture(machine)


def check(machine: Machine) -> None:
    """Raise an error unless every step can be planned for this host."""
    survey = machine.survey
    if not (machine.is_gpu or machine.target.control_plane):
        return
    check_bare(machine)
    distributions.of(machine).check(machine)
    if survey.kubelet_stopped:
        raise GpuwrightError("it is a Kubernetes node, but its kubelet is not running. Start that first.")
    if survey.kubelet and machine.kubelet_runtime is None:
        raise InputError(
            f"no Docker or containerd runs behind its kubelet's {survey.kubelet.endpoint}. "
            f"{distributions.SUPPORTED}"
        )
    if machine.target.control_plane and survey.kubelet is None:
        raise InputError(f"it is listed as a control plane, but runs no kubelet. {_OPT_IN}")
    if machine.is_gpu:
        _check_gpu_host(machine)


def _check_gpu_host(machine: Machine) -> None:
    survey = machine.survey
    check_system(machine)
    if survey.kubelet is None and survey.docker is None:
        raise InputError(
            f"it runs neither a kubelet nor Docker, so there is nothing to give its cards to. {_OPT_IN}"
        )
    for runtime in (survey.docker, survey.containerd):
        if runtime is not None:
            _check_runtime(runtime)
    check_driver(machine)


def _check_runtime(runtime: Docker | Containerd) -> None:
    if runtime.program.startswith("/snap/"):
        raise InputError(f"its {runtime.kind} is a snap, which cannot reach the host's NVIDIA toolkit.")
    if runtime.unit is None:
        raise InputError(f"its {runtime.kind} is not a systemd service, so gpuwright could not reload it.")
    if isinstance(runtime, Docker) and runtime.error:
        raise GpuwrightError(f"Docker runs, but does not answer: {runtime.error}")
