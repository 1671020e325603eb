"""The scope of `rollback` and `remove`: which journal entries they undo."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from gpuwright.controller.planning import history
from gpuwright.controller.planning.model import World
from gpuwright.controller.planning.survey import ClusterSurvey, JournalEntry, Machine
from gpuwright.shared.changes import Change, Planned
from gpuwright.shared.errors import InputError
from gpuwright.shared.kube.actions import DeleteObjects


@dataclass(frozen=True)
class Scope:
    """One run, or all runs if ``run`` is None. A ``limited`` undo leaves cluster-wide objects alone."""

    run: str | None
    limited: bool

    @property
    def everything(self) -> bool:
        return self.run is None

    def on_host(self, machine: Machine, step: str) -> list[JournalEntry]:
        """Return the step's journal entries on this host that are in scope, oldest first."""
        return [one for one in machine.survey.journal if one.step == step and self.run in (None, one.run)]

    def in_cluster(self, world: World, step: str) -> list[history.ClusterEntry]:
        entries = history.cluster_entries(world.cluster)
        return [one for one in entries if one.step == step and self.run in (None, one.run)]


def found_before(entries: Sequence[history.ClusterEntry], kind: str) -> dict[str, Any]:
    """Return the state of one kind from before these entries, by name. The oldest record wins."""
    return {name: was for entry in reversed(entries) for name, was in entry.found.get(kind, {}).items()}


def delete_entries(entries: Sequence[history.ClusterEntry]) -> Planned:
    if entries:
        yield Change(
            "delete the step's journal entries", "", [DeleteObjects([one.config_map for one in entries])]
        )


def refuse_limit(scope: Scope, world: World) -> None:
    """Raise InputError if this undo cannot be done under --limit."""
    if any(machine.target.control_plane for machine in world.machines):
        raise InputError(
            "A control plane's part cannot be undone alone. Drop --limit, or limit to GPU workers."
        )
    if not scope.everything and any(one.run == scope.run for one in history.cluster_entries(world.cluster)):
        raise InputError(
            f"The last run ({scope.run}) changed the cluster too, so it cannot be undone under --limit."
        )


def last_run(machines: Sequence[Machine], survey: ClusterSurvey | None) -> str | None:
    """Return the newest run that has changed something which has not been undone since."""
    runs = [entry.run for machine in machines for entry in machine.survey.journal]
    runs += [entry.run for entry in history.cluster_entries(survey)] if survey else []
    return max(runs, default=None)
