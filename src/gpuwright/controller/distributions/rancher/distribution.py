"""k3s and RKE2 as one :class:`Distribution`."""

from gpuwright.controller.distributions.model import Distribution
from gpuwright.controller.distributions.rancher import runtime, scheduler, support

RANCHER = Distribution(
    name="rancher",
    matches=lambda survey: survey.distribution in ("k3s", "RKE2"),
    check=support.check,
    plan_join=support.refuse_join,
    plan_containerd=runtime.plan,
    containerd_faults=runtime.faults,
    needs_nvidia=runtime.needs_nvidia,
    plan_scheduler=scheduler.plan,
    undo_scheduler=scheduler.undo,
)
