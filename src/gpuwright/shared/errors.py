"""Failures that a user should read as a message, not as a traceback."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

_MOST_LINES = 50


class GpuwrightError(Exception):
    """The work failed, or a host was not reached."""

    exit_code = 1


class InputError(GpuwrightError):
    """An inventory, a setting, a file or a host is not something gpuwright can work with."""

    exit_code = 2


class SettingError(InputError):
    """A bad value of ``variable`` for ``hosts``. The code that read the value can add where it is set."""

    def __init__(self, message: str, variable: str = "", *hosts: str) -> None:
        super().__init__(message)
        self.variable, self.hosts = variable, hosts


class SettingErrors(InputError):
    """Every bad setting that was found, one a line."""

    def __init__(self, errors: Sequence[SettingError]) -> None:
        super().__init__(listed([str(error) for error in errors]))
        self.errors = errors


class UnreachableError(GpuwrightError):
    """A host could not be reached."""


@contextmanager
def if_interrupted(outcome: str) -> Iterator[None]:
    """Attach ``outcome`` to an interrupt (Ctrl-C or SIGTERM). The command prints the innermost one."""
    try:
        yield
    except KeyboardInterrupt as interrupt:
        interrupt.add_note(outcome)
        raise


def listed(lines: Sequence[str]) -> str:
    """Join the lines of a message, and cut a very long list short."""
    more = len(lines) - _MOST_LINES
    return "\n".join([*lines[:_MOST_LINES], *[f"There are {more} more."] * (more > 0)])


def some(names: Sequence[str]) -> str:
    """Name a few hosts, and count the rest."""
    return ", ".join(names[:3]) + f" and {len(names) - 3} more" * (len(names) > 3)


def about_hosts(hosts: Sequence[str], fault: str) -> str:
    """Return one line about a fault that these hosts share."""
    if len(hosts) == 1:
        return f"{hosts[0]}: {fault}"
    return f"{hosts[0]}: {fault}{'' if fault.endswith(('.', '?')) else '.'} The same for {some(hosts[1:])}."
