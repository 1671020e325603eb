"""What is free in the cluster now, and what a person's quotas still allow."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from gpuwright.services.portal.view import View
from gpuwright.shared.gpu.accounts import NodeAccount
from gpuwright.shared.gpu.closed import why_closed
from gpuwright.shared.gpu.sizes import Size
from gpuwright.shared.gpu.usage import NodeUsage, node_usage, with_use
from gpuwright.shared.teams.board import cards_for
from gpuwright.shared.teams.ownership import namespace_of
from gpuwright.shared.teams.quota import Asker, Quotas, mib_of
from gpuwright.shared.workspaces import users
from gpuwright.shared.workspaces.defaults import WorkspaceDefaults
from gpuwright.shared.workspaces.pod_keys import PodKeys

_FRESH_SECONDS = 2


@dataclass(frozen=True)
class Allowance:
    """A person's standing in one team, in GiB."""

    team: str
    quota: float
    held: float
    own_quota: float | None
    own_held: float

    @property
    def left(self) -> float:
        own = self.quota if self.own_quota is None else self.own_quota - self.own_held
        return max(min(self.quota - self.held, own), 0)


@dataclass(frozen=True)
class Free:
    """What work within its quota could get now. That includes what is only borrowed."""

    largest_share_gib: float
    whole_cards: int


class Capacity:
    """Each figure of the whole cluster is worked out at most once in two seconds, however many ask."""

    def __init__(self, view: View, settings: Callable[[], WorkspaceDefaults]) -> None:
        self._view, self._settings = view, settings
        self.readings: dict[str, Any] = {}
        self._kept: dict[str, tuple[float, Any]] = {}

    def _recent(self, name: str, work_out: Callable[[], Any]) -> Any:
        if name not in self._kept or time.monotonic() - self._kept[name][0] > _FRESH_SECONDS:
            self._kept[name] = time.monotonic(), work_out()
        return self._kept[name][1]

    def _quotas(self) -> Quotas:
        return Quotas(self._view.ledger, self._recent("rules", self._settings().rules))

    def _closed(self, node: str) -> str:
        return why_closed(self._view.nodes[node], self._settings().tolerations)

    def nodes(self) -> list[NodeUsage]:
        ledger = self._view.ledger

        def work_out() -> list[NodeUsage]:
            return [
                with_use(node_usage(ledger, one, "", self._closed(one)), self.readings)
                for one in ledger.nodes()
            ]

        return list(self._recent("nodes", work_out))

    def _open_accounts(self) -> dict[str, NodeAccount]:
        ledger = self._view.ledger

        def work_out() -> dict[str, NodeAccount]:
            return {
                node: ledger.account_without({one.uid for one in ledger.held_on(node) if one.borrowed}, node)
                for node in ledger.nodes()
                if not self._closed(node)
            }

        accounts: dict[str, NodeAccount] = self._recent("accounts", work_out)
        return accounts

    def free(self) -> Free:
        def work_out() -> Free:
            accounts = self._open_accounts().values()
            units = [
                min(free, each.card.real_units)
                for one in accounts
                for free, each in zip(one.free(), one.cards, strict=True)
            ]
            largest = max(units, default=0) * self._settings().share_unit_mib / 1024
            return Free(largest, sum(account.free_gpus() for account in accounts))

        free: Free = self._recent("free", work_out)
        return free

    def allowance(self, user: str, team: str) -> Allowance:
        quotas, declared = self._quotas(), self._settings().teams[team]
        held = [(one, quotas.counted(one) / 1024) for one in self._view.ledger.held_in(namespace_of(team))]
        of_team = sum(gib for share, gib in held if not share.borrowed)
        own = sum(gib for share, gib in held if share.user == user)
        return Allowance(team, declared.gpu_mem, of_team, declared.gpu_mem_per_member, own)

    def verdict(self, keys: PodKeys, user: str, team: str) -> str:
        """Return `free`, `full` or `over quota` for a request, by its GPU alone."""
        wish, ledger = users.wish(keys), self._view.ledger
        units = wish.units(self._settings()) // wish.divided_over
        size = Size(units, 0, 0, wish.cards or wish.divided_over, bool(wish.cards))
        size = size._replace(percent=wish.percent or 0, on_demand=wish.on_demand)
        if not size.on_gpu:
            return "free"

        def work_out() -> tuple[bool, int]:
            fitting = [
                node for node, one in self._open_accounts().items() if cards_for(one, size) is not None
            ]
            counts = (mib_of(size, ledger.supply(node)) for node in fitting or ledger.nodes())
            return bool(fitting), min(counts, default=0)

        fits, mib = self._recent(repr(size), work_out)
        if self._quotas().refusal(Asker(namespace_of(team), user), mib):
            return "over quota"
        return "free" if fits else "full"
