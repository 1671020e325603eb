"""Findings about host settings with which nvidia-smi works but containers fail."""

from gpuwright.controller.doctor.model import Finding, Findings, Severity
from gpuwright.controller.planning.survey import Containerd, Machine
from gpuwright.controller.steps.runtime import device_nodes, toolkit_config

# By minor release, the first containerd that honours a pin which is set on an image after its import.
_FIRST_TO_PIN = {(1, 6): 25, (1, 7): 10}


def findings(machine: Machine) -> Findings:
    if machine.is_gpu:
        yield from _device_nodes(machine)
        for obstacle in toolkit_config.obstacles(machine):
            severity: Severity = "problem" if obstacle.certain else "warning"
            yield Finding("toolkit_config", machine.name, severity, obstacle.cause, obstacle.fix)
    yield from _ignored_pin(machine)


def _device_nodes(machine: Machine) -> Findings:
    """Report missing device nodes, unless the toolkit is not installed or the driver is broken.

    Without the toolkit, no container needs them. A broken driver has its own finding.
    """
    has_toolkit = "nvidia-container-toolkit" in machine.survey.packages
    if (absent := device_nodes.absent(machine)) and has_toolkit and not machine.reading.fault:
        yield Finding(
            "device_nodes",
            machine.name,
            "problem",
            f"The host has no {' and no '.join(absent)}. CUDA cannot start in a container, though "
            "nvidia-smi works there.",
            "Run `gpuwright apply`. Then restart the GPU containers that started without it.",
        )


def _ignored_pin(machine: Machine) -> Findings:
    runtime = machine.kubelet_runtime
    if not isinstance(runtime, Containerd) or not runtime.images or machine.settings.image_registry:
        return
    if runtime.version is None or runtime.patch is None:
        return
    if runtime.version < min(_FIRST_TO_PIN) or runtime.patch < _FIRST_TO_PIN.get(runtime.version, 0):
        version = ".".join(map(str, (*runtime.version, runtime.patch)))
        yield Finding(
            "unpinned_image",
            machine.name,
            "warning",
            f"containerd {version} ignores the pin on {runtime.images[0]}. When the disk fills, the kubelet "
            "may delete the image while no container uses it, and no registry has a copy.",
            "Set gpuwright_image_registry, or upgrade containerd to 1.6.25, 1.7.10 or later. "
            "If a pod shows ErrImageNeverPull, run `gpuwright apply`.",
        )
