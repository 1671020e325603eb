"""Deploys for the plain `pyinfra` command. Each script in deploy_scripts/ calls one of these."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from pyinfra import logger
from pyinfra.api import State
from pyinfra.api.exceptions import DeployError
from pyinfra.context import ctx_state

from gpuwright.controller.config.inventory import model
from gpuwright.controller.engines.pyinfra import operations
from gpuwright.controller.engines.pyinfra.shell import PyinfraShell
from gpuwright.controller.execute.converge import Converger
from gpuwright.controller.execute.fleet import Fleet
from gpuwright.controller.planning import text
from gpuwright.controller.planning.model import Plan
from gpuwright.controller.planning.step import Step
from gpuwright.controller.run import decisions
from gpuwright.controller.steps import catalog
from gpuwright.controller.verify import run as verification
from gpuwright.controller.verify.model import Report
from gpuwright.shared import progress
from gpuwright.shared.changes import Change, Note
from gpuwright.shared.errors import GpuwrightError

Choice = Callable[[Fleet], list[Step]]

_sessions: WeakKeyDictionary[State, operations.Session] = WeakKeyDictionary()
_chosen: WeakKeyDictionary[State, dict[str, list[Step] | GpuwrightError]] = WeakKeyDictionary()
_shown: WeakKeyDictionary[Fleet, set[tuple[str, str | None, str]]] = WeakKeyDictionary()
_lock = threading.Lock()


def site() -> None:
    """Run every step, then the smoke tests of what changed."""
    wanted = catalog.select()
    session = _queue("site", lambda fleet: wanted)
    done = session.converger.done

    def verify_changes() -> None:
        touched = {change.host for change in done}
        _verify(session, decisions.checks_due(session.converger.fleet, touched, wanted))

    # A new Node may still be waiting for its checks, though nothing is left to change.
    joins = session.converger.fleet.inventory.builds_cluster
    _call(operations.once, session, verify_changes, name=catalog.VERIFY, _if=lambda: bool(done) or joins)


def step(name: str) -> None:
    """Run the step with this name, which may be ``verify``."""
    if name != catalog.VERIFY:
        _queue(name, lambda fleet: catalog.select([name]))
        return
    session, _ = _prepared(name, lambda fleet: [])
    scope = decisions.checks_due(session.converger.fleet, (), (), everything=True)
    _call(operations.once, session, lambda: _verify(session, scope), name=catalog.VERIFY)


def rollback() -> None:
    """Undo the last run."""
    _queue("rollback", lambda fleet: catalog.undo_steps(fleet.undo_scope(everything=False)))


def remove() -> None:
    """Remove everything that gpuwright has set up."""
    _queue("remove", lambda fleet: catalog.undo_steps(fleet.undo_scope(everything=True)))


def _queue(key: str, choose: Choice) -> operations.Session:
    session, wanted = _prepared(key, choose)
    for one in (catalog.RECOVER, *wanted):
        operations.queue(session, one, _call)
    converger = session.converger
    _call(operations.once, session, converger.unlock_all, name="unlock", _if=lambda: bool(converger.locked))
    return session


def _call(operation: Callable[..., object], *arguments: Any, **options: Any) -> None:
    operation(*arguments, **options)


def _prepared(key: str, choose: Choice) -> tuple[operations.Session, list[Step]]:
    """Return the session and the steps to run.

    pyinfra runs a deploy once for each host. The first call plans for all hosts and prints the diffs, and
    later calls reuse its result.
    """
    state: State = ctx_state.get()
    with _lock:
        outcomes = _chosen.setdefault(state, {})
        if key not in outcomes:
            try:
                if state not in _sessions:
                    fleet = _fleet(state)
                    _sessions[state] = operations.Session(
                        Converger(fleet, partial(_watch, fleet, _wants_full_diffs()), tell=_tell)
                    )
                outcomes[key] = _show(_sessions[state].converger.fleet, choose)
            except GpuwrightError as error:
                outcomes[key] = error
    if isinstance(outcome := outcomes[key], GpuwrightError):
        raise DeployError(str(outcome))
    return _sessions[state], outcome


def _show(fleet: Fleet, choose: Choice) -> list[Step]:
    """Choose the steps, print their plan, and return them.

    The operations cannot do this, because under -y pyinfra runs them without planning first.
    """
    wanted = choose(fleet)
    if wanted:
        plan = decisions.prepare(fleet, wanted, show=_log_plan)
        _shown.setdefault(fleet, set()).update((one.step, one.host, one.diff) for one in plan.changes)
    return wanted


def _log_plan(plan: Plan) -> None:
    for line in text.lines(plan, _wants_full_diffs()):
        logger.info(line)


@contextlib.contextmanager
def _watch(fleet: Fleet, whole: bool, change: Change) -> Iterator[None]:
    """Log a change's progress. First print its diff, if no plan has shown it.

    pyinfra asks for confirmation only once, so a later stage's change is printed just before it is made.
    """
    if change.diff and (change.step, change.host, change.diff) not in _shown.get(fleet, ()):
        for line in text.changes([change], whole):
            logger.info(line)
    with progress.logged(text.label(change), logger.info):
        yield


def _tell(note: Note) -> None:
    logger.info(next(text.notes([note])))


def _wants_full_diffs() -> bool:
    """Return whether pyinfra was given --diff."""
    return bool(ctx_state.get().config.DIFF)


def _fleet(state: State) -> Fleet:
    hosts = state.inventory
    groups = {name: [host.name for host in members] for name, members in hosts.groups.items()}
    groups["all"] = [host.name for host in hosts]
    inventory = model.build(
        groups,
        {host.name: host.data.dict() for host in hosts},
        [host.name for host in hosts if state.is_host_in_limit(host)],
    )
    fleet = Fleet(inventory, lambda name: PyinfraShell(hosts.get_host(name)))
    fleet.skip_parked_hosts()
    if failed := sorted({host.name for host in state.failed_hosts} - fleet.inventory.asleep.keys()):
        raise GpuwrightError(f"Not reached: {', '.join(failed)}.")
    return fleet


def _verify(session: operations.Session, scope: verification.Scope) -> None:
    report = Report(scope.checks)
    with progress.logged("Running the checks", logger.info):
        verification.verify(session.converger.fleet, scope.hosts, report)
    for check in report.ordered():
        logger.info(f"    {check}")
    if not report.ok:
        raise GpuwrightError("A check failed.")
