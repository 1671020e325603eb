"""Follows one job: its output on standard output, and each change of its state on standard error."""

import contextlib
import io
import json
import sys
import time
from collections.abc import Callable
from dataclasses import asdict
from typing import BinaryIO

import typer

from gpuwright.cli.pod_options import Call
from gpuwright.shared.errors import GpuwrightError, InputError, if_interrupted
from gpuwright.shared.jobs.queue_client import QueueClient
from gpuwright.shared.jobs.status import JobStatus

# How long to go on without an answer from the cluster, and to wait for the last of an ended job's output.
_OUTAGE_SECONDS, _OUTPUT_SECONDS = 600, 120


class Follower:
    """``identify`` returns a job's UID and state."""

    def __init__(
        self, identify: Callable[[str], tuple[str, JobStatus]], queue: QueueClient, name: str
    ) -> None:
        self._identify, self._queue = identify, queue
        self._uid, self.status = identify(name)
        self._offset, self._said = 0, ""
        self._output: BinaryIO = sys.stdout.buffer

    def _copy_output(self, wait: bool) -> tuple[bool, bool]:
        """Print new output. Return whether there was any, and whether the log is complete."""
        data, self._offset, is_complete = self._queue.log(self._uid, self._offset, wait)
        self._output.write(data)
        self._output.flush()
        return bool(data), is_complete

    def print_log(self, follow: bool, as_json: bool) -> None:
        if as_json:
            self._output = buffer = io.BytesIO()
        if follow or self.status.exit_code is not None:
            self.until_ended(with_output=True)
        else:
            while self._copy_output(wait=False)[0]:
                pass
        if as_json:
            print(json.dumps({"name": self.status.name, "log": buffer.getvalue().decode(errors="replace")}))

    def finish(self, call: Call, with_output: bool) -> None:
        """Follow the job to its end, and exit as it did."""
        if call.as_json:
            self._output = sys.stderr.buffer
        ended = self.until_ended(with_output)
        if call.as_json:
            call.report(lambda: asdict(ended), "")
        else:
            self._say(f"{ended.in_words}{f': {ended.detail}' * bool(ended.detail)}")
        raise typer.Exit(ended.exit_code or 0)

    def until_ended(self, with_output: bool) -> JobStatus:
        name, answered, ended = self.status.name, time.monotonic(), None
        with if_interrupted(
            f"{name} goes on. `gpuwright job logs -f {name}` follows it, and `cancel` ends it."
        ):
            while True:
                try:
                    self.status = self._identify(name)[1]
                    answered, is_over = time.monotonic(), self.status.exit_code is not None
                    ended = (ended or answered) if is_over else None
                    if not is_over:
                        self._say(self._state())
                    if not with_output:
                        if is_over:
                            return self.status
                        time.sleep(1)
                    elif self._drain_output() and is_over:
                        return self.status
                except InputError:
                    raise
                except GpuwrightError as error:
                    if time.monotonic() - answered > _OUTAGE_SECONDS:
                        raise
                    self._say(f"no answer, so trying again: {error}")
                    time.sleep(2)
                if ended and time.monotonic() - ended > _OUTPUT_SECONDS:
                    raise GpuwrightError(
                        f"{name} has {self.status.in_words}, but the queue lacks the end of its log."
                    )

    def _drain_output(self) -> bool:
        """Print output for a few seconds, or until there is no more. Return whether the log is complete."""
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
