"""Findings, and the typed answer of :mod:`gpuwright.host.examine`."""

import re
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from gpuwright.shared.errors import GpuwrightError
from gpuwright.shared.redact import redact

Severity = Literal["problem", "warning", "note"]
SEVERITIES: tuple[Severity, ...] = ("problem", "warning", "note")


@dataclass(frozen=True)
class Finding:
    """One result of `doctor`, with its evidence and fix. ``host`` is None for the cluster as a whole."""

    check: str
    host: str | None
    severity: Severity
    evidence: str
    fix: str

    def as_json(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        return f"{self.host or 'cluster'}: {self.severity} ({self.check}): {self.evidence}\n  Fix: {self.fix}"


Findings = Iterator[Finding]


def from_error(check: str, host: str | None, error: GpuwrightError, fix: str) -> Finding:
    """Turn an error into a problem: its first sentence is the evidence, and the rest is the fix.

    ``fix`` is used if the error has only one sentence.
    """
    message = redact(str(error)).removeprefix(f"{host}: ").strip()
    cause, *advice = re.split(r"(?<=\.)\s+(?=[A-Z]|gpuwright )", message, maxsplit=1)
    return Finding(check, host, "problem", cause, advice[0] if advice else fix)


class _Facts(BaseModel):
    model_config = ConfigDict(frozen=True)


class Module(_Facts):
    path: str
    version: str | None
    signed: bool


class FabricManager(_Facts):
    # None where it is not installed on the host itself.
    version: str | None
    running: bool


class Container(_Facts):
    pid: int
    id: str | None
    pod_uid: str | None
    hostname: str
    booked: bool
    # Our device plugin, which must see every card.
    ours: bool
    # Whether a device plugin gave its pod cards. That covers whole cards too, which ``booked`` does not.
    granted: bool = False
    # What holds it to its share: "library", "driver", or "" for nothing.
    limit: str = ""
    # Its processes that have GPU memory, and no lock of the library's.
    uncounted: list[int] = []


class Examination(_Facts):
    kernel: str
    loaded_version: str | None
    module: Module | None
    nouveau_cards: list[str]
    secure_boot: bool
    nvswitches: int
    fabric_manager: FabricManager | None
    # None where the processes could not be read in time.
    containers: list[Container] | None
    # The indexes of the cards whose persistence mode is off.
    without_persistence: list[int] = []
