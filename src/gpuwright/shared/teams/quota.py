"""What a team and its members hold, and whether one more pod is within their quotas."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from gpuwright.shared.gpu.accounts import Supply
from gpuwright.shared.gpu.cards import unit_of
from gpuwright.shared.gpu.ledger import Ledger
from gpuwright.shared.gpu.shares import Share, is_borrowed
from gpuwright.shared.gpu.sizes import Size
from gpuwright.shared.kube.objects import KubeObject
from gpuwright.shared.teams.ownership import user_of
from gpuwright.shared.teams.rules import Rules

# Every refusal starts with this, so that it can be recognised in the scheduler's message.
OVER_QUOTA = "over quota"
_MOST_NAMED = 5


class Asker(NamedTuple):
    """Whose quotas a pod counts against."""

    namespace: str
    user: str = ""
    borrowed: bool = False

    @classmethod
    def of(cls, pod: KubeObject) -> Self:
        return cls(pod["metadata"].get("namespace", "default"), user_of(pod) or "", is_borrowed(pod))

    @classmethod
    def of_share(cls, share: Share) -> Self:
        return cls(share.namespace, share.user, share.borrowed)


def mib_of(size: Size, supply: Supply, cards: Sequence[str] = ()) -> int:
    """Return what a pod counts for on a node.

    A whole card counts at its size. Until the pod has its ``cards``, those are taken to be the largest.
    """
    if not size.whole:
        return size.total * unit_of(supply.cards)
    if not supply.cards:
        return size.cards * supply.other_gpu_mib
    sizes = [card.real_units * card.unit_mib for card in supply.cards if not cards or card.uuid in cards]
    return sum(sorted(sizes)[-size.cards :])


def in_gib(mib: float) -> str:
    return f"{round(mib / 1024, 2):g}"


@dataclass
class Quotas:
    ledger: Ledger
    rules: Rules

    def counted(self, share: Share) -> int:
        return mib_of(share.size, self.ledger.supply(share.node), share.cards)

    def refusals(self, asker: Asker, size: Size, nodes: Sequence[str], uid: str = "") -> dict[str, str]:
        """Return the nodes on which the pod ``uid`` would be over a quota, each with the reason."""
        if not (size.on_gpu and self.rules.team_in(asker.namespace)):
            return {}
        asked = {node: mib_of(size, self.ledger.supply(node)) for node in nodes}
        reasons = {mib: self.refusal(asker, mib, uid) for mib in set(asked.values())}
        return {node: reasons[mib] for node, mib in asked.items() if reasons[mib]}

    def refusal(self, asker: Asker, mib: int, uid: str = "") -> str:
        """Say whose quota has no room for ``mib`` more, and what uses it. Return "" if there is room."""
        team = self.rules.team_in(asker.namespace)
        if team is None or not mib:
            return ""
        held = [share for share in self.ledger.held_in(asker.namespace) if share.uid != uid]
        limits = []
        if not asker.borrowed:
            limits.append((f"the team {team.name}", team.mib, [one for one in held if not one.borrowed]))
        if asker.user and team.member_mib is not None:
            own = [one for one in held if one.user == asker.user]
            limits.append((f"{asker.user} in the team {team.name}", team.member_mib, own))
        for whose, limit, shares in limits:
            used = sum(map(self.counted, shares))
            if used + mib > limit:
                return (
                    f"{OVER_QUOTA}: {whose} holds {in_gib(used)} of {in_gib(limit)} GiB"
                    f"{self._holders(shares)}, and this needs {in_gib(mib)}"
                )
        return ""

    def _holders(self, shares: Sequence[Share]) -> str:
        largest = sorted(shares, key=lambda share: (-self.counted(share), share.name))
        named = [
            f"{share.name}{f' of {share.user}' * bool(share.user)}: {in_gib(self.counted(share))}"
            for share in largest[:_MOST_NAMED]
        ]
        if more := largest[_MOST_NAMED:]:
            named.append(f"{len(more)} more: {in_gib(sum(map(self.counted, more)))}")
        return f" ({'; '.join(named)})" if named else ""
