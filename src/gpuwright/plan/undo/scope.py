"""How much is undone."""

from dataclasses import dataclass

from gpuwright.plan import history
from gpuwright.plan.model import World
from gpuwright.survey import JournalEntry, Machine


@dataclass(frozen=True)
class Scope:
    """One run, or with None everything. ``limited`` runs leave what belongs to the whole cluster."""

    run: str | None
    limited: bool

    @property
    def everything(self) -> bool:
        return self.run is None

    def on_host(self, machine: Machine, step: str) -> list[JournalEntry]:
        """Oldest first."""
        return [one for one in machine.survey.journal if one.step == step and self.run in (None, one.run)]

    def in_cluster(self, world: World, step: str) -> list[history.ClusterEntry]:
        entries = history.cluster_entries(world.cluster)
        return [one for one in entries if one.step == step and self.run in (None, one.run)]
