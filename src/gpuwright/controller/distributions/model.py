"""What gpuwright needs from a Kubernetes distribution."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from gpuwright.controller.planning.model import FileEdit, World
from gpuwright.controller.planning.survey import Containerd, HostSurvey, Machine
from gpuwright.controller.planning.undo_scope import Scope
from gpuwright.shared.changes import Planned


def _nothing(world: World) -> Planned:
    return iter(())


@dataclass(frozen=True, kw_only=True)
class Distribution:
    """A distribution's planners. They return changes, not paths, since what may be edited differs."""

    name: str
    # Whether a host runs it. One distribution must also match a host that runs none yet.
    matches: Callable[[HostSurvey], bool]
    # Raise an error for a host that runs it in a way that gpuwright does not support.
    check: Callable[[Machine], None] = lambda machine: None
    # For the `cluster` step: make a host a node, and then wait for the new Nodes to be Ready.
    plan_join: Callable[[Machine], Planned]
    plan_new_nodes: Callable[[World], Planned] = _nothing
    # For the `runtime` step: make nvidia containerd's default runtime. For `verify`: say where it is not.
    plan_containerd: Callable[[Machine, Containerd], Planned]
    containerd_faults: Callable[[Machine, Containerd], list[str]]
    # For `remove`: name the option's source, if after these edits the node cannot start without the toolkit.
    needs_nvidia: Callable[[Machine, Sequence[FileEdit]], str | None] = lambda machine, edits: None
    # For the `scheduler` step: point a control plane's scheduler at the extender, and undo that.
    plan_scheduler: Callable[[Machine], Planned]
    undo_scheduler: Callable[[Scope, Machine], Planned]
    # Make that change survive an upgrade of Kubernetes. Journal it under the distribution's ``name``.
    plan_scheduler_record: Callable[[World], Planned] = _nothing
    undo_scheduler_record: Callable[[World], Planned] = _nothing
