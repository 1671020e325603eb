"""Carries out a step's changes, and checks that nothing is left to do. Both engines call this."""

import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field

from gpuwright.controller.execute import actions, lock, parallel
from gpuwright.controller.execute.fleet import Fleet
from gpuwright.controller.planning import history
from gpuwright.controller.planning.model import Plan, consents
from gpuwright.controller.planning.step import Step
from gpuwright.controller.planning.workspace_defaults import defaults_of
from gpuwright.shared.changes import Change, Disruption, Note
from gpuwright.shared.errors import GpuwrightError, InputError
from gpuwright.shared.kube.lease import Holder
from gpuwright.shared.workspaces.lease import WorkspaceLocks

# A lock lasts this much longer than the longest timeout of one change.
_LEASE_MARGIN_SECONDS = 300


@contextlib.contextmanager
def _unwatched(change: Change) -> Iterator[None]:
    yield


def require_consent(fleet: Fleet, changes: Sequence[Change]) -> None:
    """Raise InputError for changes that would disturb running work, unless the operator has consented."""
    parallel.raise_together(
        [
            InputError(
                f"{change.host or 'cluster'}: {change.consent_reason} "
                "To consent, set gpuwright_allow_disruption"
                f"{'' if change.host else ' for the group all'}, or give gpuwright --allow-disruption."
            )
            for change in changes
            if change.consent_reason and not consents(fleet.inventory, change.host)
        ]
    )


@dataclass
class Converger:
    """Makes a run's changes, and holds its locks.

    ``watch`` wraps each change, to show progress. If ``approved`` is set, only the diffs in that plan are
    carried out.
    """

    fleet: Fleet
    watch: Callable[[Change], AbstractContextManager[object]] = _unwatched
    approved: Plan | None = None
    # If this process ends, another run on this controller may take over the locks.
    pid: int = field(default_factory=os.getpid)
    done: list[Change] = field(default_factory=list)
    locked: set[str | None] = field(default_factory=set)
    stopped: bool = False
    # Receives each note that is known only after a change has run.
    tell: Callable[[Note], object] = lambda note: None

    def host(self, step: Step, name: str) -> None:
        self._converge(lambda: self.fleet.plan_host(step, name), name)

    def prepare(self, step: Step, name: str) -> None:
        """Make the host's ``before_drain`` changes, so that a failure in them comes before any drain."""
        changes = self.fleet.plan_host(step, name).changes
        for change in [change for change in changes if change.before_drain]:
            self.check(changes)
            self.lock(name)
            with self.watch(change):
                self._carry_out(change, name)
            self.done.append(change)

    def cluster(self, step: Step) -> None:
        self._converge(lambda: self.fleet.plan_cluster(step), None)

    def lock(self, host: str | None) -> None:
        """Take or renew the lock on a host, or on the cluster if ``host`` is None."""
        self._require_running()
        settings, holder = self.fleet.inventory.settings, Holder.of(self.fleet.run, self.pid)
        seconds = (
            max(settings.pod_timeout, settings.drain_timeout, settings.reboot_timeout) + _LEASE_MARGIN_SECONDS
        )
        if host is not None:
            lock.take_host(
                self.fleet.remote(host), holder, seconds, self.fleet.machine(host).survey.machine_id
            )
        elif self.fleet.cluster is not None:
            lock.take_cluster(self.fleet.cluster, holder, seconds)
        self.locked.add(host)

    def unlock(self, host: str | None) -> None:
        """Release the lock on a host, or on the cluster if ``host`` is None.

        Errors are ignored: the lock expires by itself, and an error here would hide why the run ended.
        """
        holder = Holder.of(self.fleet.run, self.pid)
        with contextlib.suppress(GpuwrightError):
            if host is not None:
                lock.release_host(self.fleet.remote(host), holder)
            elif self.fleet.cluster is not None:
                lock.release_cluster(self.fleet.cluster, holder)
        self.locked.discard(host)

    def unlock_all(self) -> None:
        parallel.each(list(self.locked), self.unlock)

    def stop(self) -> None:
        """Prevent any further change, and release the locks."""
        self.stopped = True
        self.unlock_all()

    def _require_running(self) -> None:
        if self.stopped:
            raise GpuwrightError("The run was stopped.")

    def _converge(self, plan: Callable[[], Plan], host: str | None) -> None:
        changes = [change for change in plan().changes if not change.before_drain]
        if not changes:
            return
        self.check(changes)
        self.lock(host)
        if entry := history.cluster_entry(self.fleet.run, changes):
            self.fleet.required_cluster().apply([entry])
        for change in changes:
            with self.watch(change):
                self._carry_out(change, host)
                if change is changes[-1] and (left := plan().changes):
                    raise GpuwrightError(
                        f"{host or 'cluster'}: the {change.step} step ran, but a new survey still wants to "
                        f"{left[0].summary}. Something else may be undoing it.\n{left[0].diff}"
                    )
            self.done.append(change)

    def _carry_out(self, change: Change, host: str | None) -> None:
        try:
            with self._workspace_held(change):
                for action in change.actions:
                    self._require_running()
                    if host is None:
                        actions.on_cluster(
                            self.fleet, action, lambda text: self.tell(Note(text, step=change.step))
                        )
                    else:
                        actions.on_host(self.fleet, host, change, action)
        finally:
            self.fleet.forget(host)

    def _workspace_held(self, change: Change) -> AbstractContextManager[None]:
        if change.workspace is None:
            return contextlib.nullcontext()
        fleet = self.fleet
        locks = WorkspaceLocks(fleet.required_cluster(), fleet.run, defaults_of(fleet.inventory.settings))
        return locks.held_unchanged(change.workspace)

    def check(self, changes: Sequence[Change]) -> None:
        """Raise an error if the run was stopped, or a change lacks consent or is not in the approved plan."""
        self._require_running()
        require_consent(self.fleet, changes)
        if self.approved is None:
            return
        shown = {(one.step, one.host, one.diff) for one in self.approved.changes}
        for change in changes:
            matters = change.diff or change.disruption != Disruption.NONE
            if matters and (change.step, change.host, change.diff) not in shown:
                raise GpuwrightError(
                    f"{change.host or 'cluster'}: something changed since the plan was shown, so that "
                    f"'{change.summary}' is no longer what you saw. Run gpuwright again."
                )
