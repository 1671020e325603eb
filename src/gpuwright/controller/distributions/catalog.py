"""The supported distributions, and finding the one that a host or a cluster runs."""

from gpuwright.controller.distributions.kubeadm.distribution import KUBEADM
from gpuwright.controller.distributions.model import Distribution
from gpuwright.controller.planning.model import World
from gpuwright.controller.planning.survey import Machine
from gpuwright.shared.errors import InputError

DISTRIBUTIONS = [KUBEADM]
SUPPORTED = "gpuwright supports kubeadm-style clusters on Docker or containerd."


def of(machine: Machine) -> Distribution:
    """Return the distribution of a host. Raise InputError if it runs one that is not supported."""
    for distribution in DISTRIBUTIONS:
        if distribution.matches(machine.survey):
            return distribution
    raise InputError(f"it runs {machine.survey.distribution}, which has a containerd of its own. {SUPPORTED}")


def of_cluster(world: World) -> Distribution:
    """Return the distribution of the selected control planes. With none selected, return kubeadm."""
    surveys = [machine.survey for machine in world.machines if machine.target.control_plane]
    return next((one for one in DISTRIBUTIONS if any(map(one.matches, surveys))), KUBEADM)


def admin_kubeconfigs() -> list[str]:
    """Return every place where a control plane may have its administrator's kubeconfig."""
    return [distribution.admin_kubeconfig for distribution in DISTRIBUTIONS]
