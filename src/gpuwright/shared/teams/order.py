"""The order of the queue: the team and the person that have had least go first."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from gpuwright.shared.gpu.shares import Share
from gpuwright.shared.teams.rules import Rules

# Use counts half as much after this long.
HALF_LIFE_SECONDS = 24 * 3600
# A job goes to the front after it has been its owner's oldest for this long.
OVERDUE_SECONDS = 12 * 3600

# A namespace and a person's name.
Member = tuple[str, str]


@dataclass(frozen=True, slots=True)
class Entry:
    """A job or a pod that wants room. If its ``share`` has a node, it is a job that runs on borrowed room."""

    share: Share
    submitted: float
    # The nodes that may take it now.
    nodes: frozenset[str]
    may_borrow: bool = True

    @property
    def member(self) -> Member:
        return self.share.namespace, self.share.user


@dataclass(frozen=True)
class Past:
    """What each person has had lately."""

    now: float = 0
    # Their MiB on average, with more weight on later hours.
    recent: Mapping[Member, float] = field(default_factory=dict)
    # When each of their latest jobs was submitted, and when it started.
    starts: Mapping[Member, Sequence[tuple[float, float]]] = field(default_factory=dict)

    def is_overdue(self, oldest: Entry) -> bool:
        """Tell this of a person's oldest job. One with a thousand old jobs still has only one overdue."""
        earlier = (
            start for submitted, start in self.starts.get(oldest.member, ()) if submitted <= oldest.submitted
        )
        return (
            self.now - oldest.submitted > OVERDUE_SECONDS
            and self.now - max(earlier, default=0) > OVERDUE_SECONDS
        )


def fair_order(
    entries: Sequence[Entry],
    past: Past,
    current: Mapping[Member, int],
    rules: Rules,
    mib_of: Callable[[Entry], int],
) -> list[Entry]:
    """Sort the entries: teams by use against quota, a team's people by use, and a person's jobs by age.

    Use is the recent and the ``current`` MiB. Each entry adds to it, so that equals take turns.
    """
    personal, of_team = defaultdict[Member, float](float), defaultdict[str, float](float)
    for member, mib in (*past.recent.items(), *current.items()):
        personal[member] += mib
        of_team[member[0]] += mib
    by_person, oldest = [], dict[Member, Entry]()
    for entry in sorted(entries, key=lambda entry: (entry.submitted, entry.share.name)):
        if entry.nodes:
            oldest.setdefault(entry.member, entry)
        by_person.append((personal[entry.member], entry))
        personal[entry.member] += mib_of(entry)
    by_team = []
    for _, entry in sorted(by_person, key=lambda pair: pair[0]):
        namespace = entry.share.namespace
        team = rules.team_in(namespace)
        by_team.append((of_team[namespace] / max(team.mib if team else 0, 1), entry.submitted, entry))
        of_team[namespace] += mib_of(entry)
    overdue = {entry.share.uid: entry for entry in oldest.values() if past.is_overdue(entry)}
    rest = (entry for *_, entry in sorted(by_team, key=lambda one: one[:2]) if entry.share.uid not in overdue)
    return [*overdue.values(), *rest]
