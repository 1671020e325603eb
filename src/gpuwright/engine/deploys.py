"""Deploys for the plain `pyinfra` command. The scripts in deploy_scripts/ are one call of these each."""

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

from gpuwright import progress
from gpuwright.converge import Converger, require_consent
from gpuwright.engine import operations
from gpuwright.engine.shell import PyinfraShell
from gpuwright.errors import GpuwrightError
from gpuwright.fleet import Fleet
from gpuwright.inventory import model
from gpuwright.plan import steps, text, undo
from gpuwright.plan.model import Change, Note
from gpuwright.verify import run as verification
from gpuwright.verify.model import Report

Choice = Callable[[Fleet], list[steps.Step]]

_sessions: WeakKeyDictionary[State, operations.Session] = WeakKeyDictionary()
_chosen: WeakKeyDictionary[State, dict[str, list[steps.Step] | GpuwrightError]] = WeakKeyDictionary()
_shown: WeakKeyDictionary[Fleet, set[tuple[str, str | None, str]]] = WeakKeyDictionary()
_lock = threading.Lock()


def site() -> None:
    """Every step, then the smoke tests of what changed."""
    wanted = steps.select()
    session = _queue("site", lambda fleet: wanted)
    done = session.converger.done

    def verify_changes() -> None:
        _verify(
            session, verification.scope_of(session.converger.fleet, {change.host for change in done}, wanted)
        )

    # A new Node may still be waiting for its checks, though nothing is left to change.
    joins = session.converger.fleet.inventory.builds_cluster
    _call(operations.once, session, verify_changes, name=steps.VERIFY, _if=lambda: bool(done) or joins)


def step(name: str) -> None:
    """One step by its name, ``verify`` included."""
    if name != steps.VERIFY:
        _queue(name, lambda fleet: steps.select([name]))
        return
    session, _ = _prepared(name, lambda fleet: [])
    scope = verification.Scope(session.converger.fleet.inventory.selected_entries)
    _call(operations.once, session, lambda: _verify(session, scope), name=steps.VERIFY)


def rollback() -> None:
    """Undo the last run."""
    _queue("rollback", lambda fleet: undo.steps(fleet.undo_scope(everything=False)))


def remove() -> None:
    """Take everything of gpuwright's out."""
    _queue("remove", lambda fleet: undo.steps(fleet.undo_scope(everything=True)))


def _queue(key: str, choose: Choice) -> operations.Session:
    session, wanted = _prepared(key, choose)
    for one in (steps.RECOVER, *wanted):
        operations.queue(session, one, _call)
    converger = session.converger
    _call(operations.once, session, converger.unlock_all, name="unlock", _if=lambda: bool(converger.locked))
    return session


def _call(operation: Callable[..., object], *arguments: Any, **options: Any) -> None:
    operation(*arguments, **options)


def _prepared(key: str, choose: Choice) -> tuple[operations.Session, list[steps.Step]]:
    """pyinfra runs a deploy once for each host. The first plans for all, and prints the diffs."""
    state: State = ctx_state.get()
    with _lock:
        outcomes = _chosen.setdefault(state, {})
        if key not in outcomes:
            try:
                if state not in _sessions:
                    fleet = _fleet(state)
                    _sessions[state] = operations.Session(
                        Converger(fleet, partial(_watch, fleet, _whole()), tell=_tell)
                    )
                outcomes[key] = _show(_sessions[state].converger.fleet, choose)
            except GpuwrightError as error:
                outcomes[key] = error
    if isinstance(outcome := outcomes[key], GpuwrightError):
        raise DeployError(str(outcome))
    return _sessions[state], outcome


def _show(fleet: Fleet, choose: Choice) -> list[steps.Step]:
    """Plan here and not in the operations, because under -y pyinfra runs those without a look ahead."""
    wanted = choose(fleet)
    if wanted:
        plan = fleet.plan(wanted)
        for line in text.lines(plan, _whole()):
            logger.info(line)
        require_consent(fleet, plan.changes)
        _shown.setdefault(fleet, set()).update((one.step, one.host, one.diff) for one in plan.changes)
    return wanted


@contextlib.contextmanager
def _watch(fleet: Fleet, whole: bool, change: Change) -> Iterator[None]:
    """pyinfra asks only once, so a change of a later stage is printed just before it is made."""
    if change.diff and (change.step, change.host, change.diff) not in _shown.get(fleet, ()):
        for line in text.changes([change], whole):
            logger.info(line)
    with progress.logged(text.label(change), logger.info):
        yield


def _tell(note: Note) -> None:
    logger.info(next(text.notes([note])))


def _whole() -> bool:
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
    fleet.leave_sleepers()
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
