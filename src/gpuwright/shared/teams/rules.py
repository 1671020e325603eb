"""The teams' quotas, as the extender and the queue read them from a ConfigMap."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Self

from gpuwright.shared.errors import InputError
from gpuwright.shared.teams.ownership import team_of

KEY = "rules.json"
_FORMAT = 1


@dataclass(frozen=True)
class TeamRule:
    name: str
    mib: int
    # The most that one member holds, borrowed GPUs included.
    member_mib: int | None = None
    may_borrow: bool = True


@dataclass(frozen=True)
class Rules:
    teams: Mapping[str, TeamRule] = field(default_factory=dict)
    # The days that usage history is kept.
    history_days: int = 400

    def team_in(self, namespace: str) -> TeamRule | None:
        return self.teams.get(team_of(namespace) or "")

    def as_json(self) -> str:
        teams = [asdict(self.teams[name]) for name in sorted(self.teams)]
        return json.dumps({"format": _FORMAT, "teams": teams, "history_days": self.history_days}, indent=1)

    @classmethod
    def from_json(cls, text: str) -> Self:
        try:
            stored = json.loads(text)
            if stored["format"] != _FORMAT:
                raise InputError(f"{KEY} was written by a newer gpuwright.")
            teams = [
                TeamRule(
                    str(one["name"]),
                    int(one["mib"]),
                    None if one["member_mib"] is None else int(one["member_mib"]),
                    bool(one["may_borrow"]),
                )
                for one in stored["teams"]
            ]
            return cls({team.name: team for team in teams}, int(stored["history_days"]))
        except (KeyError, TypeError, ValueError):
            raise InputError(f"{KEY} is damaged. Run gpuwright apply.") from None
