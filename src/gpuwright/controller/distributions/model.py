"""What gpuwright needs from a Kubernetes distribution."""

from collections.abc import Callable
from dataclasses import dataclass

from gpuwright.controller.planning.model import World
from gpuwright.controller.planning.survey import Containerd, HostSurvey, Machine
from gpuwright.controller.planning.undo_scope import Scope
from gpuwright.shared.changes import Planned


@dataclass(frozen=True)
class Distribution:
    """A distribution's planners. They return changes, not paths, since what may be edited differs."""

    name: str
    # Whether a host runs it. One distribution must also match a host that runs none yet.
    matches: Callable[[HostSurvey], bool]
    # The administrator's kubeconfig on a control plane.
    admin_kubeconfig: str
    # For the `cluster` step: make a host a node, and then wait for the new Nodes to be Ready.
    plan_join: Callable[[Machine], Planned]
    plan_new_nodes: Callable[[World], Planned]
    # For the `runtime` step: make nvidia containerd's default runtime. For `verify`: say where it is not.
    plan_containerd: Callable[[Machine, Containerd], Planned]
    containerd_faults: Callable[[Machine, Containerd], list[str]]
    # For the `scheduler` step: point a control plane's scheduler at the extender, and undo that.
    plan_scheduler: Callable[[Machine], Planned]
    undo_scheduler: Callable[[Scope, Machine], Planned]
    # Make that change survive an upgrade of Kubernetes. Journal it under the distribution's ``name``.
    plan_scheduler_record: Callable[[World], Planned]
    undo_scheduler_record: Callable[[World], Planned]
