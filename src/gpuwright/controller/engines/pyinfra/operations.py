"""One pyinfra operation for each step. Each plans from the run's survey, which is renewed after a change."""

import threading
from collections.abc import Callable, Generator
from dataclasses import dataclass, field

from pyinfra import logger
from pyinfra.api import FunctionCommand, Host, State, operation
from pyinfra.context import ctx_host

from gpuwright.controller.execute import rolling
from gpuwright.controller.execute.converge import Converger
from gpuwright.controller.planning.model import Plan
from gpuwright.controller.planning.step import Step
from gpuwright.shared.errors import GpuwrightError

Commands = Generator[FunctionCommand, None, None]


@dataclass
class Session:
    """What the operations of one run share. After ``error``, nothing more is started anywhere."""

    converger: Converger
    error: GpuwrightError | None = None
    # For each step that has been rolled out, the hosts that it had changes for.
    rolled: dict[Step, set[str]] = field(default_factory=dict)
    _rolling: threading.Lock = field(default_factory=threading.Lock)

    def command(self, work: Callable[[], object]) -> FunctionCommand:
        def run(state: State, host: Host) -> bool:
            with self._rolling:
                if self.error is None:
                    try:
                        work()
                    except GpuwrightError as error:
                        self.error = error
                        self.converger.unlock_all()
                        logger.error(str(error))
            own = self.converger.fleet.failed.get(host.name)
            if own and not self.error:
                logger.error(str(own))
            return not (own or self.error)

        return FunctionCommand(run, (), {})

    def roll(self, step: Step) -> None:
        """Roll the step out to all its hosts, in waves. Only the first host's call does the work."""
        if step not in self.rolled:
            self.rolled[step] = {
                name for wave in rolling.plan_waves(self.converger.fleet, step) for name in wave.hosts
            }
            rolling.roll(self.converger, step)

    def has_changes(self, plan: Callable[[], Plan]) -> bool:
        try:
            return self.error is not None or bool(plan().changes)
        except GpuwrightError:
            return True  # The command gets the same error, and can fail the host with it.

    def stands_for_cluster(self, host: Host) -> bool:
        """Tell whether this host represents the cluster in pyinfra's results."""
        inventory = self.converger.fleet.inventory
        return (
            [host.name]
            == [
                *(name for name in inventory.selected if inventory.targets[name].control_plane),
                *inventory.selected_entries,
                *inventory.skipped,  # The cluster's part needs no connection to this host.
            ][:1]
        )


@operation()
def on_host(session: Session, step: Step) -> Commands:
    """Carry out a step on the current host."""
    name, fleet = _current().name, session.converger.fleet
    if name in fleet.failed:
        yield session.command(lambda: None)
    elif name in fleet.inventory.selected and (
        name in session.rolled[step]
        if step in session.rolled
        else session.has_changes(lambda: fleet.plan_host(step, name))
    ):
        yield session.command(lambda: session.roll(step))


@operation()
def on_cluster(session: Session, step: Step) -> Commands:
    """Carry out a step's part in the cluster, once."""
    converger = session.converger
    if session.stands_for_cluster(_current()) and session.has_changes(
        lambda: converger.fleet.plan_cluster(step)
    ):
        yield session.command(lambda: converger.cluster(step))


@operation(is_idempotent=False)
def once(session: Session, work: Callable[[], object]) -> Commands:
    """Run ``work`` once for the whole run."""
    if session.stands_for_cluster(_current()):
        yield session.command(work)


def _current() -> Host:
    host: Host = ctx_host.get()
    return host


def queue(session: Session, step: Step, add: Callable[..., object]) -> None:
    """Queue a step's operations. ``add`` calls an operation, either directly or through pyinfra's API."""
    for part in step.parts:
        if part == "hosts":
            add(on_host, session, step, name=step.name)
        else:
            add(on_cluster, session, step, name=f"{step.name} (cluster)")
