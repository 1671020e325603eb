"""kubeadm as a :class:`Distribution`."""

from gpuwright.controller.distributions.kubeadm import containerd_runtime, record, scheduler
from gpuwright.controller.distributions.kubeadm.bootstrap import hosts, nodes
from gpuwright.controller.distributions.model import Distribution

KUBEADM = Distribution(
    name="kubeadm",
    # The survey names only the distributions that bring a containerd of their own.
    matches=lambda survey: not survey.distribution,
    plan_join=hosts.plan,
    plan_new_nodes=nodes.plan,
    plan_containerd=containerd_runtime.plan,
    containerd_faults=containerd_runtime.faults,
    plan_scheduler=scheduler.plan,
    undo_scheduler=scheduler.undo,
    plan_scheduler_record=record.plan,
    undo_scheduler_record=record.plan_undo,
)
