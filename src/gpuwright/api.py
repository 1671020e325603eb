"""gpuwright's Python API. docs/python.md describes it, and later releases stay compatible with it."""

import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gpuwright.controller.config.inventory import reader
from gpuwright.controller.doctor import run as doctor
from gpuwright.controller.doctor.model import Finding
from gpuwright.controller.engines.pyinfra.runner import Runner
from gpuwright.controller.planning.model import Plan
from gpuwright.controller.run.procedure import Procedure
from gpuwright.controller.steps import catalog
from gpuwright.controller.verify.model import Check
from gpuwright.shared.changes import Change
from gpuwright.shared.errors import GpuwrightError
from gpuwright.shared.gpu.usage import NodeUsage

__all__ = ["Change", "Check", "Finding", "NodeUsage", "Outcome", "Plan", "Site"]

Approval = Callable[[Plan], bool]


@dataclass(frozen=True)
class Outcome:
    """The changes that were made, and the checks that were run."""

    changes: list[Change]
    checks: list[Check]

    @property
    def ok(self) -> bool:
        return all(check.status != "failed" for check in self.checks)


class Site:
    """The hosts of an inventory. Each call connects, takes a new survey, and disconnects."""

    def __init__(
        self,
        inventory: str | os.PathLike[str],
        *,
        limit: str | None = None,
        allow_disruption: bool = False,
        vault_password: str | None = None,
        become_password: str | None = None,
    ) -> None:
        secrets = reader.Secrets((), vault_password, become_password)
        self._loaded = reader.load([str(Path(inventory))], limit, secrets)
        if allow_disruption:
            consenting = self._loaded.inventory.with_settings(allow_disruption=True)
            self._loaded = replace(self._loaded, inventory=consenting)

    @property
    def hosts(self) -> list[str]:
        """The names of the selected hosts."""
        return list(self._loaded.inventory.selected)

    def plan(self, only: Sequence[str] = ()) -> Plan:
        """Return what :meth:`apply` would change, without changing anything."""
        wanted = catalog.select(_as_list(only))
        with self._procedure() as procedure:
            return procedure.plan(wanted)

    def apply(self, only: Sequence[str] = (), *, approve: Approval) -> Outcome:
        """Carry out each plan for which ``approve`` returns True, and verify what changed."""
        wanted = catalog.select(_as_list(only))
        with self._procedure(approve) as procedure:
            procedure.carry_out(lambda: wanted)
            procedure.verify(wanted, everything=catalog.VERIFY in catalog.names(_as_list(only)))
        return _outcome(procedure)

    def verify(self) -> Outcome:
        """Run every check."""
        with self._procedure() as procedure:
            procedure.verify((), everything=True)
        if not (outcome := _outcome(procedure)).checks:
            raise GpuwrightError("There was nothing to check: no selected host has a card.")
        return outcome

    def rollback(self, *, approve: Approval) -> Outcome:
        """Undo the last run that changed something."""
        return self._undo(False, approve)

    def remove(self, *, approve: Approval) -> Outcome:
        """Remove everything that gpuwright has set up. Users' data stays."""
        return self._undo(True, approve)

    def doctor(self) -> list[Finding]:
        """Return the known faults that are found, the most severe first. An unreachable host is one."""
        with self._runner() as runner:
            return doctor.all_findings(runner.fleet)

    def inspect(self) -> list[NodeUsage]:
        """Return who holds each card."""
        with self._runner() as runner:
            return runner.fleet.usage()

    def _undo(self, everything: bool, approve: Approval) -> Outcome:
        with self._procedure(approve) as procedure:
            procedure.carry_out(lambda: catalog.undo_steps(procedure.runner.fleet.undo_scope(everything)))
        return _outcome(procedure)

    @contextlib.contextmanager
    def _runner(self) -> Iterator[Runner]:
        with Runner(self._loaded) as runner:
            runner.fleet.skip_parked_hosts()
            yield runner

    @contextlib.contextmanager
    def _procedure(self, approve: Approval = lambda plan: False) -> Iterator[Procedure]:
        with self._runner() as runner:
            yield Procedure(runner, approve)
            runner.fleet.require_no_failure()


def _as_list(only: Sequence[str]) -> Sequence[str]:
    return [only] if isinstance(only, str) else only


def _outcome(procedure: Procedure) -> Outcome:
    return Outcome(procedure.done, procedure.report.ordered() if procedure.report else [])
