"""Runs the operator's commands before and after each batch of hosts."""

import shlex
from collections.abc import Collection, Sequence

from gpuwright.controller.clients import processes
from gpuwright.controller.config.settings import Settings
from gpuwright.shared import progress
from gpuwright.shared.changes import Note
from gpuwright.shared.errors import GpuwrightError


def notes(settings: Settings, on_hosts: bool) -> list[Note]:
    """Return a note for each command that will run. None runs for a plan that changes nothing on hosts."""
    commands = {"Before": settings.before_batch, "After": settings.after_batch} if on_hosts else {}
    return [
        Note(f"{when} each batch of hosts, the controller runs: {processes.scrubbed(shlex.join(command))}")
        for when, command in commands.items()
        if command
    ]


def before(settings: Settings, step: str, hosts: Sequence[str]) -> None:
    _run(settings, "before_batch", step, hosts, ())


def after(settings: Settings, step: str, hosts: Sequence[str], failed: Collection[str]) -> None:
    _run(settings, "after_batch", step, hosts, failed)


def _run(settings: Settings, name: str, step: str, hosts: Sequence[str], failed: Collection[str]) -> None:
    """Run the command of the setting ``name``. Raise GpuwrightError if it fails."""
    if not (command := getattr(settings, name)):
        return
    variables = {
        "GPUWRIGHT_STEP": step,
        "GPUWRIGHT_HOSTS": ",".join(hosts),
        "GPUWRIGHT_FAILED_HOSTS": ",".join(failed),
    }
    start = f"gpuwright_{name} failed for the step {step} on {', '.join(hosts)}, so the run stops"
    progress.waiting_for(f"gpuwright_{name} is running")
    try:
        code, last_lines = processes.run(command, settings.batch_command_timeout, variables=variables)
    except GpuwrightError as error:
        raise GpuwrightError(f"{start}: {error}.") from None
    if code != 0:
        raise GpuwrightError(f"{start}. It exited with {code}.\n{last_lines}".rstrip())
