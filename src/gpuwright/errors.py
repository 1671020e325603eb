"""Failures that a user should read as a message, not as a traceback."""

from collections.abc import Iterator
from contextlib import contextmanager


class GpuwrightError(Exception):
    """The work failed, or a host was not reached."""

    exit_code = 1


class InputError(GpuwrightError):
    """An inventory, a setting, a file or a host is not something gpuwright can work with."""

    exit_code = 2


class SettingError(InputError):
    """``variable`` is at fault, as it is set for ``hosts``. Whoever read it can add where that is."""

    def __init__(self, message: str, variable: str = "", *hosts: str) -> None:
        super().__init__(message)
        self.variable, self.hosts = variable, hosts


class UnreachableError(GpuwrightError):
    """A host could not be reached."""


@contextmanager
def if_interrupted(outcome: str) -> Iterator[None]:
    """Say where things stand if Ctrl-C or SIGTERM ends the block. The command prints the innermost text."""
    try:
        yield
    except KeyboardInterrupt as interrupt:
        interrupt.add_note(outcome)
        raise
