"""Checks and their outcomes."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from gpuwright.controller.planning.checks import ALL_CHECKS
from gpuwright.shared.errors import GpuwrightError
from gpuwright.shared.redact import redact

Status = Literal["passed", "failed", "skipped"]


@dataclass(frozen=True)
class Check:
    """The outcome of one check. If it failed, ``layer`` is the part at fault."""

    name: str
    host: str | None
    status: Status
    simulated: bool
    detail: str
    layer: str | None = None

    def as_json(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        outcome = f"failed in the {self.layer} layer" if self.layer else self.status
        return (
            f"{self.host or 'cluster'}: {self.name} {outcome}{' (simulated)' * self.simulated}: {self.detail}"
        )


class Failed(Exception):
    def __init__(self, layer: str, detail: str) -> None:
        super().__init__(detail)
        self.layer = layer


class Skipped(Exception):
    """The check cannot be made now, for a reason that is no fault of the platform."""


@contextmanager
def _unwatched(host: str | None, name: str) -> Iterator[Callable[[Check], None]]:
    yield lambda check: None


@dataclass
class Report:
    """Runs the checks named in ``wanted``, and collects their outcomes."""

    wanted: tuple[str, ...] = ALL_CHECKS
    watch: Callable[[str | None, str], AbstractContextManager[Callable[[Check], None]]] = _unwatched
    checks: list[Check] = field(default_factory=list)

    def run(
        self, name: str, host: str | None, simulated: bool, trial: Callable[[], str], after: str = ""
    ) -> None:
        """Run one check, if it is wanted, and record its outcome.

        ``trial`` returns a description of what it saw. It is skipped if the check named ``after`` failed on
        that host.
        """
        if name not in self.wanted:
            return
        with self.watch(host, name) as tell:
            try:
                if self.failed(after, host):
                    raise Skipped(f"{after} failed")
                check = Check(name, host, "passed", simulated, trial())
            except Skipped as reason:
                check = Check(name, host, "skipped", simulated, str(reason))
            except Failed as failure:
                check = Check(name, host, "failed", simulated, redact(str(failure)), failure.layer)
            except GpuwrightError as error:
                check = Check(name, host, "failed", simulated, str(error), "connection")
            self.checks.append(check)
            tell(check)

    def failed(self, name: str, host: str | None) -> bool:
        return any((check.name, check.host, check.status) == (name, host, "failed") for check in self.checks)

    @property
    def ok(self) -> bool:
        return all(check.status != "failed" for check in self.checks)

    def ordered(self) -> list[Check]:
        return sorted(self.checks, key=lambda c: (c.host is None, c.host or "", ALL_CHECKS.index(c.name)))
