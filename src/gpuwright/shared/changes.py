"""What a plan is made of: changes for the operator to read, each with actions to carry out."""

import difflib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from gpuwright.shared.redact import redact


class Action:
    """The base of everything that a change can ask for. An action holds data only."""


@dataclass(frozen=True)
class WorkspaceState:
    """A workspace at the time when a change was planned for it. ``uid`` is that of its Deployment, if any."""

    namespace: str
    name: str
    uid: str | None
    started: bool


class Disruption(StrEnum):
    NONE = "none"
    RELOAD = "reload"
    RESTART = "restart"
    DRAIN = "drain"
    REBOOT = "reboot"


@dataclass(frozen=True)
class Change:
    summary: str
    diff: str
    actions: Sequence[Action]
    disruption: Disruption = Disruption.NONE
    warnings: Sequence[str] = ()
    # The host that it is about; None for the cluster as a whole.
    host: str | None = None
    step: str = ""
    # How it disturbs running work, if it does. It then needs the operator's consent.
    consent_reason: str = ""
    # While one host applies this change, no other host may apply its own.
    one_host_at_a_time: bool = False
    # The other hosts' changes depend on it.
    first: bool = False
    # A reboot of a Node, which is drained first.
    on_node: bool = False
    # It disturbs nothing, and is made on every host before the first is drained.
    before_drain: bool = False
    # What comes after it cannot be planned until it is made. The plan stops there, and goes on afterwards.
    ends_stage: bool = False
    # For the cluster's journal: what was there before, by kind of record and then by name.
    previous_state: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    # The workspace that it changes. No command may change that one meanwhile.
    workspace: WorkspaceState | None = None

    @property
    def drains(self) -> bool:
        return self.disruption == Disruption.DRAIN or self.on_node

    @property
    def cautions(self) -> list[str]:
        return [*([f"Needs consent: {self.consent_reason}"] if self.consent_reason else []), *self.warnings]

    def as_json(self) -> dict[str, Any]:
        return {
            "step": self.step,
            "host": self.host,
            "summary": self.summary,
            "disruption": str(self.disruption),
            "diff": self.diff,
            "warnings": self.cautions,
            "needs_consent": bool(self.consent_reason),
        }


@dataclass(frozen=True)
class Note:
    """Something that the operator should know, though nothing changes for it."""

    text: str
    host: str | None = None
    step: str = ""


Planned = Iterator[Change | Note]


def diff(name: str, before: str | None, after: str | None) -> str:
    """Return a unified diff with secrets hidden. None stands for something that does not exist."""
    lines = difflib.unified_diff(
        (before or "").splitlines(),
        (after or "").splitlines(),
        "/dev/null" if before is None else name,
        "/dev/null" if after is None else name,
        lineterm="",
    )
    return redact("".join(f"{line}\n" for line in lines))
