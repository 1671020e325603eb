"""One pyinfra operation for each step. It plans from the run's own survey, which each change renews."""

from collections.abc import Callable, Generator
from dataclasses import dataclass, field

from pyinfra import logger
from pyinfra.api import FunctionCommand, Host, State, operation
from pyinfra.context import ctx_host

from gpuwright.converge import Converger
from gpuwright.errors import GpuwrightError
from gpuwright.plan.model import Change, Plan
from gpuwright.plan.steps import Step

Commands = Generator[FunctionCommand, None, None]


@dataclass
class Session:
    """What the operations of one run share."""

    converger: Converger
    done: list[Change] = field(default_factory=list)
    errors: list[GpuwrightError] = field(default_factory=list)

    def command(self, work: Callable[[], object]) -> FunctionCommand:
        """After one failure, nothing more is started anywhere."""

        def run(state: State, host: Host) -> bool:
            if self.errors:
                logger.error(f"{host.print_prefix}Not started, because of an earlier failure.")
                return False
            try:
                work()
            except GpuwrightError as error:
                self.errors.append(error)
                logger.error(f"{host.print_prefix}{error}")
                return False
            return True

        return FunctionCommand(run, (), {})

    def commands(self, plan: Callable[[], Plan], converge: Callable[[], list[Change]]) -> Commands:
        try:
            changes = bool(plan().changes)
        except GpuwrightError:
            changes = True  # The command meets the same error, and can fail the host with it.
        if changes:
            yield self.command(lambda: self.done.extend(converge()))

    def is_runner(self, host: Host) -> bool:
        """Whether this host stands for the cluster in pyinfra's results."""
        inventory = self.converger.fleet.inventory
        selected = sorted(inventory.selected, key=lambda name: not inventory.targets[name].control_plane)
        return host.name == selected[0]


@operation()
def on_host(session: Session, step: Step) -> Commands:
    """Carry out a step on the current host."""
    name, converger = _current().name, session.converger
    if name in converger.fleet.inventory.selected:
        yield from session.commands(
            lambda: converger.fleet.plan_host(step, name), lambda: converger.host(step, name)
        )


@operation()
def on_cluster(session: Session, step: Step) -> Commands:
    """Carry out a step's part in the cluster, once."""
    converger = session.converger
    if session.is_runner(_current()):
        yield from session.commands(
            lambda: converger.fleet.plan_cluster(step), lambda: converger.cluster(step)
        )


@operation(is_idempotent=False)
def once(session: Session, work: Callable[[], object]) -> Commands:
    """Do something for the whole run."""
    if session.is_runner(_current()):
        yield session.command(work)


def _current() -> Host:
    host: Host = ctx_host.get()
    return host


def queue(session: Session, step: Step, add: Callable[..., object]) -> None:
    """Queue a step's operations, with ``add`` to call an operation in pyinfra's way of the moment."""
    if step.for_host:
        add(on_host, session, step, name=step.name, _serial=step.serial)
    if step.for_cluster:
        add(on_cluster, session, step, name=f"{step.name} (cluster)" if step.for_host else step.name)
