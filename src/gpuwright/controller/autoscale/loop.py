"""The autoscaler's loop. Each round reads, decides and records, and only then starts the recorded jobs."""

import contextlib
import os
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from gpuwright.controller.autoscale import snapshot, starting, stopping, store
from gpuwright.controller.autoscale.decide import Decision, Outcome, decide
from gpuwright.controller.autoscale.job import Access, Interrupted, Job
from gpuwright.controller.autoscale.pools import Pool
from gpuwright.controller.autoscale.providers import Provider
from gpuwright.controller.autoscale.records import JOBS, Record
from gpuwright.controller.clients.cluster import Cluster
from gpuwright.shared.errors import GpuwrightError, InputError
from gpuwright.shared.kube.lease import Holder, new_run_id

# A job changes nothing once the lease is this old. That leaves a margin for clocks and slow calls.
_FRESH_SECONDS = store.LEASE_SECONDS / 2
_RENEW_SECONDS = 20
_ENDING_SECONDS = 30


class LeaseHeldError(GpuwrightError):
    """Another autoscaler holds the lease."""


@dataclass(frozen=True)
class Result:
    host: str
    job: str
    ok: bool
    detail: str


def dry_run_decision(pools: Sequence[Pool], cluster: Cluster) -> list[Decision]:
    """Return what a round would decide now, without writing anything."""
    records = store.parse(cluster.get(*store.WHERE)).records
    return decide(pools, snapshot.read(cluster), records, time.time()).decisions


class Autoscaler:
    """The loop and its jobs. Jobs run in threads, but only the rounds write the state."""

    def __init__(
        self,
        pools: Sequence[Pool],
        providers: Mapping[str, Provider],
        access: Access,
        connect: Callable[[], Cluster],
        say: Callable[[str], None],
    ) -> None:
        self._pools, self._providers, self._access, self._connect = pools, providers, access, connect
        self._targets = {one.name: one for pool in pools for one in pool.members if one.name in providers}
        self._say = say
        self.cluster = connect()
        self.results: list[Result] = []
        # A signal handler sets this.
        self.ending = False
        self._me = Holder.of(new_run_id(), os.getpid())
        self._renewed: float | None = None
        self._jobs: dict[str, threading.Thread] = {}
        # The records as last written.
        self._due: Mapping[str, Record] = {}
        # The results of finished jobs that are not recorded yet.
        self._ended: dict[str, Result] = {}

    def say(self, line: str) -> None:
        self._say(line)

    def check(self, acting: bool = False) -> None:
        if self.ending or self._renewed is None or (acting and time.time() > self._renewed + _FRESH_SECONDS):
            raise Interrupted

    def round(self, deciding: bool = True) -> list[Decision]:
        """Run one round and return its decisions.

        Without ``deciding``, only renew the lease and record the jobs that have finished.
        """
        ended = dict(self._ended)  # Copy first, so that the snapshot shows what these jobs did.
        stored, now = store.parse(self.cluster.get(*store.WHERE)), time.time()
        if other := stored.other_holder(self._me, now):
            self._renewed = None
            self._ended.clear()
            raise LeaseHeldError(f"Another autoscaler is running ({other.operator}, process {other.pid}).")
        records = dict(stored.records)
        for name, result in ended.items():
            if (record := records.get(name, Record())).phase == result.job:
                records[name] = record.succeeded() if result.ok else record.failed(result.detail, now)
        outcome = (
            decide(self._pools, snapshot.read(self.cluster), records, now)
            if deciding
            else Outcome([], records)
        )
        store.write(self.cluster, replace(stored, records=outcome.records, holder=self._me, renewed=now))
        self._renewed = now
        for name in ended:
            del self._ended[name]
        self._jobs = {
            name: thread for name, thread in self._jobs.items() if thread.is_alive() and name not in ended
        }
        self._due = outcome.records
        return outcome.decisions

    def begin_jobs(self) -> None:
        for name, record in self._due.items():
            if record.phase in JOBS and name in self._targets and name not in (*self._jobs, *self._ended):
                self._jobs[name] = threading.Thread(target=self._work, args=(name, record), daemon=True)
                self._jobs[name].start()

    def _work(self, name: str, record: Record) -> None:
        job = Job(self._targets[name], self._providers[name], self._access, self)
        try:
            if record.phase == "starting":
                detail = starting.start(job, failed_before=bool(record.start_after))
            else:
                detail = stopping.park(job, abandoning=record.phase == "abandoning")
            result = Result(name, record.phase, True, detail)
        except Interrupted:
            return
        except Exception as error:  # Even a bug must lead to a back-off, and not to a tight loop.
            known = isinstance(error, GpuwrightError)
            result = Result(
                name, record.phase, False, str(error).removeprefix(f"{name}: ") if known else repr(error)
            )
        job.say(
            result.detail
            if result.ok
            else f"{'starting' if result.job == 'starting' else 'parking'} failed: {result.detail}"
        )
        self.results.append(result)
        self._ended[name] = result

    def _pause(self, seconds: float) -> None:
        """Sleep until the time is up, a job finishes, or a signal arrives."""
        deadline, known = time.monotonic() + seconds, len(self.results)
        while time.monotonic() < deadline and not self.ending and len(self.results) == known:
            time.sleep(0.1)

    def once(self, show: Callable[[list[Decision]], None]) -> None:
        """Decide once, and return when all the jobs have finished."""
        show(self.round())
        self.begin_jobs()
        while self._jobs or self._ended:
            if not self._ended:
                self._pause(_RENEW_SECONDS)
            if self.ending:
                raise GpuwrightError("Interrupted. The next run resumes the unfinished work.")
            self.round(deciding=False)
            self.begin_jobs()

    def forever(self, interval: float, show: Callable[[list[Decision]], None]) -> None:
        """Run rounds until stopped. Show each decision and each error only when it first appears."""
        known: set[object] = set()
        while not self.ending:
            try:
                decisions = self.round()
                show([one for one in decisions if one not in known])
                known = set(decisions)
                self.begin_jobs()
            except InputError:
                raise
            except GpuwrightError as error:
                if str(error) not in known:
                    self.say(
                        f"{error} {'Standing by.' if isinstance(error, LeaseHeldError) else 'Trying again.'}"
                    )
                known = {str(error)}
                self.cluster = self._connect()  # A control plane that was unreachable may be back.
            self.results.clear()
            self._pause(interval)

    def close(self) -> None:
        """Stop the jobs, and release the lease unless one of them is still running."""
        self.ending, deadline = True, time.monotonic() + _ENDING_SECONDS
        for thread in self._jobs.values():
            thread.join(max(deadline - time.monotonic(), 0))
        if self._renewed is not None and not any(thread.is_alive() for thread in self._jobs.values()):
            with contextlib.suppress(GpuwrightError):
                if (stored := store.parse(self.cluster.get(*store.WHERE))).holder == self._me:
                    store.write(self.cluster, replace(stored, holder=None))
