"""Deploys for the plain `pyinfra` command. The scripts in deploy_scripts/ are one call of these each."""

import threading
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

from pyinfra import logger
from pyinfra.api import State
from pyinfra.api.exceptions import DeployError
from pyinfra.context import ctx_state

from gpuwright.converge import Converger
from gpuwright.engine import operations
from gpuwright.engine.shell import PyinfraShell
from gpuwright.errors import GpuwrightError
from gpuwright.fleet import Fleet
from gpuwright.inventory import model
from gpuwright.plan import steps, text
from gpuwright.verify import run as verification
from gpuwright.verify.model import Report

_sessions: WeakKeyDictionary[State, operations.Session] = WeakKeyDictionary()
_shown: WeakKeyDictionary[State, dict[tuple[str, ...], GpuwrightError | None]] = WeakKeyDictionary()
_lock = threading.Lock()


def site() -> None:
    """Every step, then the smoke tests of what changed."""
    wanted = steps.select()
    session = _queue(wanted)

    def verify_changes() -> None:
        touched = {change.host for change in session.done}
        _verify(session, verification.scope_of(session.converger.fleet, touched, wanted))

    _call(operations.once, session, verify_changes, name=steps.VERIFY, _if=lambda: bool(session.done))


def step(name: str) -> None:
    """One step by its name, ``verify`` included."""
    if name != steps.VERIFY:
        _queue(steps.select([name]))
        return
    session = _prepared(None)
    scope = verification.Scope(session.converger.fleet.inventory.selected)
    _call(operations.once, session, lambda: _verify(session, scope), name=steps.VERIFY)


def _queue(wanted: list[steps.Step]) -> operations.Session:
    session = _prepared(wanted)
    for one in (steps.RECOVER, *wanted):
        operations.queue(session, one, _call)
    return session


def _call(operation: Callable[..., object], *arguments: Any, **options: Any) -> None:
    operation(*arguments, **options)


def _prepared(wanted: list[steps.Step] | None) -> operations.Session:
    """pyinfra runs a deploy once for each host. The first plans for all, and prints the diffs."""
    state: State = ctx_state.get()
    key = tuple(one.name for one in wanted or ())
    with _lock:
        outcomes = _shown.setdefault(state, {})
        if key not in outcomes:
            try:
                if state not in _sessions:
                    _sessions[state] = operations.Session(Converger(_fleet(state)))
                # Planned here and not in the operations, because pyinfra skips those under -y.
                for line in text.lines(_sessions[state].converger.fleet.plan(wanted)) if wanted else ():
                    logger.info(line)
                outcomes[key] = None
            except GpuwrightError as error:
                outcomes[key] = error
        if outcomes[key] is not None:
            raise DeployError(str(outcomes[key]))
    return _sessions[state]


def _fleet(state: State) -> Fleet:
    hosts = state.inventory
    if state.failed_hosts:
        raise GpuwrightError(f"Not reached: {', '.join(sorted(host.name for host in state.failed_hosts))}.")
    groups = {name: [host.name for host in members] for name, members in hosts.groups.items()}
    groups["all"] = [host.name for host in hosts]
    inventory = model.build(
        groups,
        {host.name: host.data.dict() for host in hosts},
        [host.name for host in hosts if state.is_host_in_limit(host)],
    )
    return Fleet(inventory, lambda name: PyinfraShell(hosts.get_host(name)))


def _verify(session: operations.Session, scope: verification.Scope) -> None:
    report = Report(scope.checks)
    verification.verify(session.converger.fleet, scope.hosts, report)
    for check in report.ordered():
        logger.info(f"    {check}")
    if not report.ok:
        raise GpuwrightError("A check failed.")
