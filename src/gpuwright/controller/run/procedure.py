"""The sequence of a run that changes things: recover, plan, get approval, change, verify."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Protocol

from gpuwright.controller.execute.converge import Converger
from gpuwright.controller.execute.fleet import Fleet
from gpuwright.controller.planning import text
from gpuwright.controller.planning.model import Plan
from gpuwright.controller.planning.step import Step
from gpuwright.controller.run import decisions
from gpuwright.controller.steps import catalog
from gpuwright.controller.verify import run as verification
from gpuwright.controller.verify.model import Report
from gpuwright.shared.changes import Change, Note
from gpuwright.shared.errors import GpuwrightError


class Engine(Protocol):
    """What a procedure needs from the engine that holds the connections."""

    fleet: Fleet

    def run(self, converger: Converger, steps: Sequence[Step]) -> None: ...


class Procedure:
    """One run of the command or the API. The command adds its output by overriding the last methods."""

    def __init__(self, runner: Engine, approve: Callable[[Plan], bool]) -> None:
        self.runner, self.approve = runner, approve
        self.planned = Plan()
        self.done: list[Change] = []
        self.report: Report | None = None
        # The changes that were approved, those that were begun (drains too), and those not yet finished.
        self._approved: list[Change] = []
        self._begun: list[Change] = []
        self._in_progress: list[Change] = []

    def carry_out(self, choose: Callable[[], Sequence[Step]]) -> None:
        """Run the steps that ``choose`` returns, stage by stage.

        An interrupted change is recovered first, because the rest must be planned from intact files.
        """
        if self.plan([catalog.RECOVER]).changes:
            self._run_stage([catalog.RECOVER])
        wanted = choose()
        while wanted := self._run_stage(wanted):
            pass

    def verify(self, ran: Sequence[Step], everything: bool) -> None:
        touched = {change.host for change in self.done}
        scope = decisions.checks_due(self.runner.fleet, touched, ran, everything)
        self.report = Report(scope.checks)
        self.check(scope.hosts, self.report)

    @property
    def outcome(self) -> str:
        """The message for a run that stops between two stages."""
        made = text.count(len(self.done), "change")
        return f"Stopped after {made}. Running it again resumes." if self.done else decisions.NOTHING_CHANGED

    @property
    def interrupted_outcome(self) -> str:
        """The message for a run that is interrupted now: what was done, and what was not."""
        if self.report is not None:
            made = text.count(len(self.done), "change")
            return f"Made {made}, but the checks did not finish. `gpuwright verify` runs them."
        if not self._begun:
            return self.outcome
        done = {(one.step, one.host, one.summary) for one in self.done}
        left = dict.fromkeys(
            one.step for one in self._approved if (one.step, one.host, one.summary) not in done
        )
        cut = [text.label(change) for change in self._in_progress]
        cut[3:] = [f"and {len(cut) - 3} more"] * (len(cut) > 3)
        sentences = (
            f"Made {len(self.done)} of {text.count(len(self._approved), 'change')}.",
            f"Cut short: {'; '.join(cut)}." * bool(cut),
            f"Steps not finished: {', '.join(left)}." * bool(left),
            "A drained Node may still be cordoned." * any(change.drains for change in self._begun),
            "Running it again resumes.",
        )
        return " ".join(filter(None, sentences))

    def _run_stage(self, wanted: Sequence[Step]) -> list[Step]:
        """Plan, show and carry out one stage. Return the steps that are left for the next."""
        planned = decisions.prepare(
            self.runner.fleet, wanted, show=self._note, outcome=self.outcome, while_planning=self.surveying
        )
        now, later = decisions.split_stage(wanted, planned)
        if planned.changes:
            self._carry_out(planned, now)
        return later

    def _note(self, planned: Plan) -> None:
        self.planned.notes += planned.notes
        self.show(planned)

    def _carry_out(self, planned: Plan, wanted: Sequence[Step]) -> None:
        if not self.approve(planned):
            raise GpuwrightError(self.outcome)
        self._approved += planned.changes
        converger = Converger(self.runner.fleet, approved=planned, tell=self.tell)
        try:
            self.change(converger, wanted)
        except GpuwrightError as error:
            made = f"{len(converger.done)} of {text.count(len(planned.changes), 'change')}"
            raise GpuwrightError(f"{error}\nStopped after {made}. Running it again resumes.") from None
        finally:
            self.done += converger.done

    def plan(self, wanted: Sequence[Step]) -> Plan:
        """Return the plan of the next stage, and change nothing."""
        return decisions.prepare(
            self.runner.fleet, wanted, dry_run=True, outcome=self.outcome, while_planning=self.surveying
        )

    def surveying(self) -> AbstractContextManager[object]:
        return nullcontext()

    def show(self, planned: Plan) -> None:
        pass

    def tell(self, note: Note) -> None:
        """Record a note that is known only after a change has run."""
        self.planned.notes.append(note)

    def change(self, converger: Converger, wanted: Sequence[Step]) -> None:
        shown = converger.watch

        @contextmanager
        def watch(change: Change) -> Iterator[None]:
            self._begun.append(change)
            self._in_progress.append(change)
            with shown(change):
                yield
            self._in_progress.remove(change)

        converger.watch = watch
        self.runner.run(converger, wanted)

    def check(self, hosts: Sequence[str], report: Report) -> None:
        verification.verify(self.runner.fleet, hosts, report)
