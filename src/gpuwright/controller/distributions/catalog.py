"""The supported distributions, and finding the one that a host or a cluster runs."""

from gpuwright.controller.distributions.kubeadm.distribution import KUBEADM
from gpuwright.controller.distributions.model import Distribution
from gpuwright.controller.distributions.rancher.distribution import RANCHER
from gpuwright.controller.planning.model import World
from gpuwright.controller.planning.survey import Machine
from gpuwright.shared.errors import InputError

DISTRIBUTIONS = [KUBEADM, RANCHER]
SUPPORTED = "gpuwright supports k3s, RKE2, and kubeadm-style clusters on Docker or containerd."


def of(machine: Machine) -> Distribution:
    """Return the distribution of a host. Raise InputError if it runs one that is not supported."""
    for distribution in DISTRIBUTIONS:
        if distribution.matches(machine.survey):
            return distribution
    raise InputError(f"it runs {machine.survey.distribution}, which is not supported. {SUPPORTED}")


def of_cluster(world: World) -> Distribution:
    """Return the distribution of the selected control planes. With none selected, return kubeadm."""
    surveys = [machine.survey for machine in world.machines if machine.target.control_plane]
    return next((one for one in DISTRIBUTIONS if any(map(one.matches, surveys))), KUBEADM)
