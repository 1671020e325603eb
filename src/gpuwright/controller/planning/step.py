"""What a step declares. Everything else about it is derived from this."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal

from gpuwright.controller.config.inventory.model import Inventory
from gpuwright.controller.config.settings import Settings
from gpuwright.controller.planning.model import World
from gpuwright.controller.planning.survey import Machine
from gpuwright.controller.planning.undo_scope import Scope
from gpuwright.shared.changes import Planned
from gpuwright.shared.kube.objects import KubeObject
from gpuwright.shared.names import MIXED_MODE

Part = Literal["hosts", "cluster"]


@dataclass(frozen=True)
class RenderInput:
    """The input for building a step's objects. `render` may have no inventory, and never has the version."""

    settings: Settings
    inventory: Inventory | None = None
    # The version of the API server.
    version: str | None = None

    @property
    def has_mixed_nodes(self) -> bool:
        return self.inventory.has_mixed_nodes if self.inventory else self.settings.mode == MIXED_MODE

    @property
    def uses_limit_library(self) -> bool:
        entries = self.inventory.entries.values() if self.inventory else ()
        hosts = [one.settings for one in entries if one.gpu is not False] if entries else [self.settings]
        return any(one.shares and one.enforcement == "library" for one in hosts)


@dataclass(frozen=True)
class StepDoc:
    """The text of a step's role, playbook and README. ``title`` reads like "Label the GPU Nodes"."""

    title: str = ""
    touches: Sequence[str] = ()
    disruption: str = "None."
    undo: str = ""


@dataclass(frozen=True)
class Step:
    """A step plans for each host, or once for the cluster, or both. An empty plan means that it is done."""

    name: str
    plan_host: Callable[[Machine], Planned] | None = None
    plan_cluster: Callable[[World], Planned] | None = None
    undo_host: Callable[[Scope, Machine], Planned] | None = None
    undo_cluster: Callable[[Scope, World], Planned] | None = None
    doc: StepDoc = field(default_factory=StepDoc, compare=False)
    # Its objects for `render`, and a note about anything that those still need.
    render: Callable[[RenderInput], list[KubeObject]] = lambda given: []
    render_note: Callable[[Settings], str] = lambda settings: ""
    # The kinds of object that it owns beyond the usual ones, such as "NetworkPolicy". They are surveyed too.
    kinds: tuple[str, ...] = ()
    # The checks of `verify` that can pass once it has run.
    checks: tuple[str, ...] = ()
    # The findings of `doctor` that give the cause when it refuses to plan.
    findings: tuple[str, ...] = ()
    # Its hosts are changed one at a time.
    serial: bool = False
    # It works on hosts that have no driver or kubelet yet.
    on_bare_hosts: bool = False
    # It has work only where some host sets gpuwright_cluster.
    only_with_cluster_setting: bool = False
    # Its undo deletes the host's journal, so it must come after every other undo.
    undo_last: bool = False
    # It undoes changes. Its cluster part then runs first, and a broken host is not refused.
    backwards: bool = False
    # It takes the cluster's lock. Recovery does not, because it must work while the cluster is down.
    needs_cluster: bool = True

    @property
    def parts(self) -> list[Part]:
        """Where the step works, in order."""
        planners: dict[Part, object] = {"hosts": self.plan_host, "cluster": self.plan_cluster}
        parts = [part for part, planner in planners.items() if planner]
        return parts[::-1] if self.backwards else parts

    def undoing(self, scope: Scope) -> "Step":
        """Return the step that undoes this one."""
        return replace(
            self,
            plan_host=partial(self.undo_host, scope) if self.undo_host else None,
            plan_cluster=partial(self.undo_cluster, scope) if self.undo_cluster else None,
            on_bare_hosts=False,
            backwards=True,
        )
