"""The course of a run that changes things: recover, plan, get agreement, change, verify."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from gpuwright.converge import Converger, require_consent
from gpuwright.engine.operations import Session
from gpuwright.engine.runner import Runner
from gpuwright.errors import GpuwrightError
from gpuwright.plan import steps, text
from gpuwright.plan.model import Change, Note, Plan
from gpuwright.verify import run as verification
from gpuwright.verify.model import Report


class Procedure:
    """The command adds what the operator sees, by overriding the methods that come last."""

    def __init__(self, runner: Runner, approve: Callable[[Plan], bool]) -> None:
        self.runner, self.approve = runner, approve
        self.planned = Plan()
        self.done: list[Change] = []
        self.report: Report | None = None
        # Every change that was agreed to, and every one that was begun, drains included.
        self._agreed: list[Change] = []
        self._begun: list[Change] = []
        self._in_hand: list[Change] = []

    def carry_out(self, choose: Callable[[], Sequence[steps.Step]]) -> None:
        """An interrupted change is put right first, since the rest must be planned from sound files."""
        if (recovery := self.plan([steps.RECOVER])).changes:
            self._carry_out(recovery, [steps.RECOVER])
        wanted = choose()
        while True:
            planned = self.plan(wanted)
            self._carry_out(planned, steps.stage(wanted, planned))
            if not planned.later:
                return
            wanted = [step for step in wanted if step.name in planned.later]

    def verify(self, ran: Sequence[steps.Step], everything: bool) -> None:
        fleet = self.runner.fleet
        touched = {change.host for change in self.done}
        scope = (
            verification.Scope(fleet.inventory.selected_entries)
            if everything
            else verification.scope_of(fleet, touched, ran)
        )
        self.report = Report(scope.checks)
        self.check(scope.hosts, self.report)

    @property
    def outcome(self) -> str:
        """Where things stand if the run stops between two stages."""
        made = text.count(len(self.done), "change")
        return f"Stopped after {made}. Running it again resumes." if self.done else "Nothing was changed."

    @property
    def interrupted_outcome(self) -> str:
        """What was done and what was not, if the run is interrupted now."""
        if self.report is not None:
            made = text.count(len(self.done), "change")
            return f"Made {made}, but the checks did not finish. `gpuwright verify` runs them."
        if not self._begun:
            return self.outcome
        done = {(one.step, one.host, one.summary) for one in self.done}
        left = dict.fromkeys(
            one.step for one in self._agreed if (one.step, one.host, one.summary) not in done
        )
        cut = [text.label(change) for change in self._in_hand]
        cut[3:] = [f"and {len(cut) - 3} more"] * (len(cut) > 3)
        sentences = (
            f"Made {len(self.done)} of {text.count(len(self._agreed), 'change')}.",
            f"Cut short: {'; '.join(cut)}." * bool(cut),
            f"Steps not finished: {', '.join(left)}." * bool(left),
            "A drained Node may still be cordoned." * any(change.drains for change in self._begun),
            "Running it again resumes.",
        )
        return " ".join(filter(None, sentences))

    def _carry_out(self, planned: Plan, wanted: Sequence[steps.Step]) -> None:
        self.planned.notes += planned.notes
        self.show(planned)
        if not planned.changes:
            return
        require_consent(self.runner.fleet, planned.changes)
        if not self.approve(planned):
            raise GpuwrightError(self.outcome)
        self._agreed += planned.changes
        converger = Converger(self.runner.fleet, approved=planned, tell=self.tell)
        try:
            self.change(converger, wanted)
        except GpuwrightError as error:
            made = f"{len(converger.done)} of {text.count(len(planned.changes), 'change')}"
            raise GpuwrightError(f"{error}\nStopped after {made}. Running it again resumes.") from None
        finally:
            self.done += converger.done

    def plan(self, wanted: Sequence[steps.Step]) -> Plan:
        try:
            return self.runner.fleet.plan(wanted)
        except GpuwrightError as error:
            raise type(error)(f"{error}\n{self.outcome}") from None

    def show(self, planned: Plan) -> None:
        pass

    def tell(self, note: Note) -> None:
        """Take a note that is known only once a change has run."""
        self.planned.notes.append(note)

    def change(self, converger: Converger, wanted: Sequence[steps.Step]) -> None:
        shown = converger.watch

        @contextmanager
        def watch(change: Change) -> Iterator[None]:
            self._begun.append(change)
            self._in_hand.append(change)
            with shown(change):
                yield
            self._in_hand.remove(change)

        converger.watch = watch
        self.runner.run(Session(converger), wanted)

    def check(self, hosts: Sequence[str], report: Report) -> None:
        verification.verify(self.runner.fleet, hosts, report)
