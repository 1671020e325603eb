"""Creates a cluster from bare hosts, or joins them to an existing one."""

from gpuwright.controller.distributions import catalog as distributions
from gpuwright.controller.planning.model import World
from gpuwright.controller.planning.step import Step, StepDoc
from gpuwright.controller.planning.survey import Machine
from gpuwright.controller.steps.cluster import undo
from gpuwright.shared.changes import Planned


def _plan_host(machine: Machine) -> Planned:
    if machine.settings.cluster:
        yield from distributions.of(machine).plan_join(machine)


def _plan_cluster(world: World) -> Planned:
    return distributions.of_cluster(world).plan_new_nodes(world)


CLUSTER = Step(
    "cluster",
    plan_host=_plan_host,
    plan_cluster=_plan_cluster,
    undo_host=undo.plan,
    on_bare_hosts=True,
    only_with_cluster_setting=True,
    doc=StepDoc(
        "Make the cluster, or join the hosts that have gpuwright_cluster to it",
        touches=[
            "Kubernetes' repository and key, and the packages kubelet, kubeadm, kubectl and containerd",
            "`/etc/containerd/config.toml`, unless it is your own",
            "Kernel modules, sysctls, and the swap lines of `/etc/fstab`",
            "All that `kubeadm init` or `kubeadm join` writes, and the pod network of a new cluster",
        ],
        disruption="None for a host that is a node already. A new node loses its swap.",
        undo="Nothing is undone: gpuwright never resets a node.",
    ),
)
