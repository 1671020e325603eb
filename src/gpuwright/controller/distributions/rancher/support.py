"""Refuses the nodes of k3s and RKE2 that gpuwright cannot work on."""

from typing import NoReturn

from gpuwright.controller.distributions.rancher import options
from gpuwright.controller.planning.survey import Machine
from gpuwright.shared.errors import GpuwrightError, InputError

# The first release whose every patch has the option default-runtime.
OLDEST = (1, 29)


def check(machine: Machine) -> None:
    service, title = machine.survey.rancher, machine.survey.distribution
    if service is None:
        raise InputError(f"its {title} is not a systemd service, so gpuwright could not restart it.")
    if service.version is None:
        raise GpuwrightError(f"`{service.name} --version` does not give a version.")
    if service.version < OLDEST:
        raise InputError(f"it runs {title} 1.{service.version[1]}. gpuwright needs 1.{OLDEST[1]} or later.")
    if machine.survey.kubelet_stopped:
        raise GpuwrightError(f"its {service.unit} is not running. Start that first.")
    if options.is_on(machine, "disable-agent"):
        raise InputError(
            "it has disable-agent, so no pod can run there, and the extender is a pod. Leave the servers out "
            "of the inventory, and set gpuwright_kubeconfig and gpuwright_second_scheduler."
        )
    if options.is_on(machine, "docker") or options.last(machine, "container-runtime-endpoint"):
        raise InputError(
            f"its {title} has docker or container-runtime-endpoint set. gpuwright supports only the "
            f"containerd that comes with {title}."
        )
    if machine.target.control_plane and not service.is_server:
        raise InputError(f"it is listed as a control plane, but {service.unit} runs an agent.")


def refuse_join(machine: Machine) -> NoReturn:
    raise InputError(
        f"it runs {machine.survey.distribution}, and gpuwright_cluster makes only kubeadm clusters. "
        "Set gpuwright_cluster to false."
    )
