"""Failures that a user should read as a message, not as a traceback."""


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
