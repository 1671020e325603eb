"""Follows one job: its output on one stream, and each change of its state on standard error."""

import contextlib
import sys
import time
from typing import Any, BinaryIO, Protocol

from gpuwright.shared.errors import GpuwrightError, InputError, if_interrupted
from gpuwright.shared.jobs.status import JobStatus

# How long to go on without an answer, and to wait for the last of an ended job's output.
_OUTAGE_SECONDS, _OUTPUT_SECONDS = 600, 120


class JobSource(Protocol):
    def status(self, job: str) -> JobStatus: ...


class QueueSource(Protocol):
    def log(self, job: str, offset: int, wait: bool) -> tuple[bytes, int, bool]: ...

    def overview(self) -> dict[str, Any]: ...


class Follower:
    """``output`` gets the job's output. With None, that is not asked for."""

    def __init__(self, jobs: JobSource, queue: QueueSource, name: str, output: BinaryIO | None) -> None:
        self._jobs, self._queue, self._output = jobs, queue, output
        self.status = jobs.status(name)
        self._offset, self._said = 0, ""

    def _copy_output(self, wait: bool) -> tuple[bool, bool]:
        """Pass new output on. Return whether there was any, and whether the log is complete."""
        if self._output is None:
            time.sleep(wait and self.status.exit_code is None)
            return False, True
        data, self._offset, is_complete = self._queue.log(self.status.name, self._offset, wait)
        self._output.write(data)
        self._output.flush()
        return bool(data), is_complete

    def print_log(self, follow: bool) -> None:
        if follow or self.status.exit_code is not None:
            self.until_ended()
            return
        while self._copy_output(wait=False)[0]:
            pass

    def finish(self) -> int:
        """Follow the job to its end, say how it ended, and return its exit code."""
        ended = self.until_ended()
        self._say(f"{ended.in_words}{f': {ended.detail}' * bool(ended.detail)}")
        return ended.exit_code or 0

    def until_ended(self) -> JobStatus:
        name, answered, ended = self.status.name, time.monotonic(), None
        with if_interrupted(
            f"{name} goes on. `gpuwright job logs -f {name}` follows it, and `cancel` ends it."
        ):
            while not ended or time.monotonic() - ended < _OUTPUT_SECONDS:
                try:
                    self.status = self._jobs.status(name)
                    answered, is_over = time.monotonic(), self.status.exit_code is not None
                    ended = (ended or answered) if is_over else None
                    if not is_over:
                        self._say(self._state())
                    if self._drain_output() and is_over:
                        return self.status
                except InputError:
                    raise
                except GpuwrightError as error:
                    if time.monotonic() - answered > _OUTAGE_SECONDS:
                        raise
                    self._say(f"no answer, so trying again: {error}")
                    time.sleep(2)
        raise GpuwrightError(f"{name} has {self.status.in_words}, but the queue lacks the end of its log.")

    def _drain_output(self) -> bool:
        """Pass output on for a few seconds, or until there is no more. Return whether the log is complete."""
        began = time.monotonic()
        while True:
            has_more, is_complete = self._copy_output(wait=True)
            if not has_more or (self.status.exit_code is None and time.monotonic() - began > 5):
                return is_complete

    def _state(self) -> str:
        status = self.status
        if status.state == "waiting":
            with contextlib.suppress(GpuwrightError):
                for one in self._queue.overview()["waiting"]:
                    if one["name"] == status.name:
                        return f"waiting, number {one['position']} in the queue: {one['reason']}"
        where = f" on {status.node}" * bool(status.node and status.state != "waiting")
        return f"{status.in_words}{where}{f': {status.detail}' * bool(status.detail)}"

    def _say(self, text: str) -> None:
        if text != self._said:
            print(f"{self.status.name}: {text.rstrip('.')}.", file=sys.stderr, flush=True)
            self._said = text
