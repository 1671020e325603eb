"""The settings of people, teams and datasets."""

import difflib
from typing import Annotated, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, model_validator

from gpuwright.shared import public_keys
from gpuwright.shared.errors import InputError, some
from gpuwright.shared.setting import Keys, setting
from gpuwright.shared.teams.rules import Rules, TeamRule
from gpuwright.shared.values import NodeName, Number, absolute_path, as_list, matching
from gpuwright.shared.workspaces.pod_keys import Gibibytes, by_name

_STEPS = ("teams", "workspaces")


def _person(value: object) -> str:
    # YAML reads a student number as a number, and the name `no` as false.
    if isinstance(value, bool) or not isinstance(value, str | int):
        raise ValueError("expected a person's name. Put it in quotes")
    name = str(value).strip()
    if not (0 < len(name) <= 128 and name.isprintable()):
        raise ValueError("expected a person's name of up to 128 characters, on one line")
    return name


PersonName = Annotated[str, BeforeValidator(_person)]
ShortName = Annotated[
    str,
    matching(
        r"[a-z0-9]([-a-z0-9]{0,48}[a-z0-9])?",
        "a name of up to 50 lower-case letters, digits and inner hyphens",
    ),
]
PublicKeys = Annotated[tuple[str, ...], BeforeValidator(public_keys.parse_all)]
GroupNames = Annotated[tuple[PersonName, ...], BeforeValidator(as_list)]
Quota = Annotated[Gibibytes, Field(le=1 << 24)]


class Person(Keys):
    keys: PublicKeys = Field((), description="The public keys that open this person's SSH workspaces.")


class Source(Keys):
    nfs: (
        Annotated[str, matching(r"[\w.:\[\]-]+:/[^\x00-\x1f]*", "a share, such as nas:/export/data")] | None
    ) = Field(None, description="An NFS share, as `SERVER:/PATH`.")
    claim: NodeName | None = Field(None, description="A claim that you make in each team's namespace.")
    host_path: Annotated[str, AfterValidator(absolute_path)] | None = Field(
        None, description="A folder that every GPU node has."
    )

    @model_validator(mode="after")
    def _has_one(self) -> Self:
        if sum(map(bool, (self.nfs, self.claim, self.host_path))) != 1:
            raise ValueError("give exactly one of nfs, claim and host_path")
        return self


class Dataset(Source):
    teams: Annotated[tuple[ShortName, ...], BeforeValidator(as_list)] | None = Field(
        None, description="Only these teams get it. Default: every workspace and job."
    )
    writable: bool = Field(False, description="Mount it for writing too.")


class Team(Keys):
    members: Annotated[tuple[PersonName, ...], BeforeValidator(as_list)] = Field(
        (), description="Its people."
    )
    groups: GroupNames = Field(
        (), description="Who is in one of these groups of the portal's provider is a member too."
    )
    gpu_mem: Quota = Field(description="Its quota, in GiB of GPU memory. Required.")
    gpu_mem_per_member: Quota | None = Field(
        None, description="The most that one member holds, in GiB, borrowed GPUs included."
    )
    borrow: bool = Field(True, description="Its jobs may use idle GPUs beyond its quota.")
    folder: Source | None = Field(
        None, description="Where its folder `/team` is stored, instead of with the homes."
    )


class TeamSettings(BaseModel):
    teams: Annotated[dict[ShortName, Team], BeforeValidator(by_name)] = setting(
        {}, "The teams, by name.", *_STEPS, "extender", "scheduler", "verify", cluster=True
    )
    people: Annotated[dict[PersonName, Person], BeforeValidator(by_name)] = setting(
        {}, "The SSH keys of the teams' members, by name.", *_STEPS, cluster=True
    )
    datasets: Annotated[dict[ShortName, Dataset], BeforeValidator(by_name)] = setting(
        {}, "The datasets that workspaces and jobs find under /data, by name.", *_STEPS, cluster=True
    )
    job_grace: Number = setting(
        30,
        "Seconds that a job gets to save its work when it must give way.",
        *_STEPS,
        cluster=True,
        ge=0,
        le=86400,
    )
    job_keep_days: Number = setting(
        30, "Days that a finished job and its log are kept.", "teams", cluster=True, ge=1, le=3650
    )
    usage_keep_days: Number = setting(
        400, "Days that usage history is kept.", "teams", cluster=True, ge=7, le=3650
    )

    def rules(self) -> Rules:
        def rule(name: str, team: Team) -> TeamRule:
            each = None if team.gpu_mem_per_member is None else round(team.gpu_mem_per_member * 1024)
            return TeamRule(name, round(team.gpu_mem * 1024), each, team.borrow)

        return Rules({name: rule(name, team) for name, team in self.teams.items()}, self.usage_keep_days)

    def teams_of(self, user: str) -> list[str]:
        return [name for name, team in self.teams.items() if user in team.members]

    def is_member(self, user: str, team: str | None) -> bool:
        """Only the portal knows who is in a provider's group, so elsewhere such a team takes anybody."""
        return team in self.teams and (user in self.teams[team].members or bool(self.teams[team].groups))

    def team_for(self, user: str, team: str | None = None) -> str:
        """Return the team that a person's work counts against. Raise InputError if that is not clear."""
        if team is not None and team not in self.teams:
            raise InputError(
                f"There is no team {team} in gpuwright_teams. There are: {some([*self.teams]) or 'none'}."
            )
        if team and self.is_member(user, team):
            return team
        own = self.teams_of(user)
        if not own:
            everyone = {member.lower(): member for one in self.teams.values() for member in one.members}
            nearest = difflib.get_close_matches(user.lower(), everyone, n=1)
            hint = f"Did you mean {everyone[nearest[0]]}?" if nearest else "Add them to a team's members."
            hint += " For a member by a provider's group, name the team." * any(
                one.groups for one in self.teams.values()
            )
            raise InputError(f"{user} is in no team of gpuwright_teams. {hint}")
        if team is None and len(own) > 1:
            raise InputError(f"{user} is in the teams {' and '.join(own)}. Name one with `team`, or --team.")
        if team is not None and team not in own:
            raise InputError(f"{user} is not in the team {team}, but in {' and '.join(own)}.")
        return team or own[0]
