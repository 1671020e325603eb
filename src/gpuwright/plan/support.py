"""Which hosts gpuwright can work on. The others are refused by name, before any change."""

from gpuwright.errors import GpuwrightError, InputError
from gpuwright.host.packages import family
from gpuwright.plan.driver import state
from gpuwright.survey import Containerd, Docker, Machine

_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
_OPT_IN = "With gpuwright_cluster, the cluster step makes it a node."
_SUPPORTED = "gpuwright supports kubeadm-style clusters on Docker or containerd."


def check_bare(machine: Machine) -> None:
    """As much as the steps need that bring a host its driver, its runtime and its kubelet."""
    survey = machine.survey
    if not (machine.is_gpu or machine.target.control_plane):
        return
    if survey.distribution:
        raise InputError(f"it runs {survey.distribution}, which has a containerd of its own. {_SUPPORTED}")
    if survey.kubelet and "crio" in survey.kubelet.endpoint:
        raise InputError(f"its kubelet uses CRI-O. {_SUPPORTED}")
    architecture(machine)


def check(machine: Machine) -> None:
    """Raise unless every step can be planned for this host."""
    survey = machine.survey
    if not (machine.is_gpu or machine.target.control_plane):
        return
    check_bare(machine)
    if survey.kubelet_stopped:
        raise GpuwrightError("it is a Kubernetes node, but its kubelet is not running. Start that first.")
    if survey.kubelet and machine.kubelet_runtime is None:
        raise InputError(
            f"no Docker or containerd runs behind its kubelet's {survey.kubelet.endpoint}. {_SUPPORTED}"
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


def check_system(machine: Machine) -> None:
    if family(machine.survey.os) is None:
        system = machine.survey.os.get("PRETTY_NAME", "an unknown system")
        raise InputError(
            f"it runs {system}. GPU hosts must run Debian, Ubuntu, RHEL or a system based on them."
        )


def check_driver(machine: Machine) -> None:
    if machine.reading.fault:
        mend = "Run the driver step" if state.is_absent(machine) else "Mend the driver"
        raise GpuwrightError(f"{machine.reading.problem}. {mend}, or leave the host out with --limit.")


def _check_runtime(runtime: Docker | Containerd) -> None:
    if runtime.program.startswith("/snap/"):
        raise InputError(f"its {runtime.kind} is a snap, which cannot reach the host's NVIDIA toolkit.")
    if runtime.unit is None:
        raise InputError(f"its {runtime.kind} is not a systemd service, so gpuwright could not reload it.")
    if isinstance(runtime, Docker) and runtime.error:
        raise GpuwrightError(f"Docker runs, but does not answer: {runtime.error}")


def architecture(machine: Machine) -> str:
    """The host's architecture, as images name it."""
    if machine.survey.architecture not in _ARCHITECTURES:
        raise InputError(
            f"its architecture is {machine.survey.architecture}; gpuwright supports amd64 and arm64."
        )
    return _ARCHITECTURES[machine.survey.architecture]
