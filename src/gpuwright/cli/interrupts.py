"""Ctrl-C and SIGTERM: clean up, and print one line that says what was done."""

import signal
import sys
import time
from typing import Any

import typer
from typer.core import TyperGroup

EXIT_CODE = 130
# `timeout` signals a command and then its whole group. The second signal must not stop the cleanup.
_REPEAT_SECONDS = 2


_times: list[float] = []


def was_interrupted() -> bool:
    """Return whether the command has been interrupted."""
    return bool(_times)


def install() -> None:
    """Make SIGINT and SIGTERM raise KeyboardInterrupt in the running command."""
    signal.signal(signal.SIGTERM, _interrupt)
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:  # A background job ignores it.
        signal.signal(signal.SIGINT, _interrupt)


def _interrupt(*_: object) -> None:
    """Raise KeyboardInterrupt in the main greenlet.

    In any other greenlet, gevent would print the exception, or a worker would swallow it.
    """
    if _times and time.monotonic() - _times[-1] < _REPEAT_SECONDS:
        return
    _times.append(time.monotonic())
    import gevent

    if gevent.getcurrent().parent is None:
        raise KeyboardInterrupt
    hub = gevent.get_hub()
    hub.loop.run_callback_threadsafe(hub.parent.throw, KeyboardInterrupt)


class Group(TyperGroup):
    """The root command. On Ctrl-C, it prints the text of :func:`gpuwright.shared.errors.if_interrupted`."""

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt as interrupt:
            outcome = getattr(interrupt, "__notes__", ["The command did not finish."])[0]
            print(f"Interrupted. {outcome}", file=sys.stderr)
            raise typer.Exit(EXIT_CODE) from None
