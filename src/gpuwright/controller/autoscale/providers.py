"""Providers, which power machines on and off."""

import os
import re
import shutil
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Protocol

from gpuwright.controller.clients import processes
from gpuwright.controller.config.inventory.model import Target
from gpuwright.controller.config.settings.pools import PLACEHOLDER
from gpuwright.shared.errors import GpuwrightError, InputError

_COMMAND_SECONDS = 600


class Provider(Protocol):
    """One machine's power switch. Both calls must accept a machine that is already in that state."""

    def start(self) -> None: ...

    def stop(self) -> str | None:
        """Power the machine off. Return a warning, or None."""


def _filled(words: Sequence[str], target: Target) -> tuple[str, ...]:
    """Fill in the command's placeholders. One pass is made, so a value is never read as a placeholder."""
    values = {"host": target.name, "id": target.settings.pool_machine_id or ""}

    def value(found: re.Match[str]) -> str:
        return values[found[1]]

    return tuple(os.path.expanduser(PLACEHOLDER.sub(value, word)) for word in words)


@dataclass(frozen=True)
class Command:
    starting: Sequence[str]
    stopping: Sequence[str]
    seconds: float = _COMMAND_SECONDS

    def start(self) -> None:
        self._run(self.starting)

    def stop(self) -> None:
        self._run(self.stopping)

    def _run(self, argv: Sequence[str]) -> None:
        code, text = processes.run(argv, self.seconds)
        if code != 0:
            raise GpuwrightError(f"{os.path.basename(argv[0])} ended with status {code}: {text}")


def switch_of(target: Target) -> Hashable:
    """Return a key that is equal for two hosts with the same stop call."""
    settings = target.settings
    if settings.pool_provider == "command":
        return _filled(settings.pool_stop_command, target)
    return settings.pool_machine_id


def provider_of(target: Target) -> Provider:
    """Return the host's provider. Raise InputError now for what would fail at the first start."""
    settings = target.settings
    if settings.pool_provider == "alibaba_ecs":
        from gpuwright.controller.autoscale.ecs import Instance

        return Instance(settings)
    command = Command(
        _filled(settings.pool_start_command, target), _filled(settings.pool_stop_command, target)
    )
    for program in (command.starting[0], command.stopping[0]):
        if not shutil.which(program):
            raise InputError(
                f"{target.name}: the pool's command needs {program}, which was not found. "
                "Install it, or give its full path."
            )
    return command
