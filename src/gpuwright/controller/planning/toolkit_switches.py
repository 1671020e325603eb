"""The two switches in the NVIDIA toolkit's config.toml that decide how a container may ask for cards."""

import tomllib
from collections.abc import Sequence
from contextlib import suppress

from gpuwright.controller.formats.edits.toml_document import TomlDocument
from gpuwright.controller.planning.model import FileEdit, GuardedEdit
from gpuwright.controller.planning.survey import TOOLKIT_CONFIG, JournalEntry, Machine
from gpuwright.controller.planning.undo_files import nothing_left, numbers, reverted
from gpuwright.shared.changes import Change, Planned, diff

ACCEPT_MOUNTS = "accept-nvidia-visible-devices-as-volume-mounts"
ACCEPT_VARIABLE = "accept-nvidia-visible-devices-envvar-when-unprivileged"
_DEFAULTS = {ACCEPT_MOUNTS: False, ACCEPT_VARIABLE: True}
# The runtime reads the file for each new container, so there is nothing to restart.
_NO_DAEMON = {"kind": "none"}


def is_wanted(machine: Machine) -> bool:
    """Tell whether only bookings should give cards on this host. Docker alone has no bookings."""
    return machine.settings.require_booking and machine.is_gpu_node


def is_on(machine: Machine, key: str) -> bool:
    return _value(machine.files.get(TOOLKIT_CONFIG), key)


def _value(content: bytes | None, key: str) -> bool:
    with suppress(ValueError):
        return bool(tomllib.loads((content or b"").decode("utf-8-sig", "replace")).get(key, _DEFAULTS[key]))
    return _DEFAULTS[key]


def _diff(key: str, value: bool) -> str:
    """Show only the key. The toolkit may write the rest of the file after the plan is shown."""
    before, after = (f"{key} = {str(one).lower()}" for one in (not value, value))
    return diff(TOOLKIT_CONFIG, before, after)


def turn(machine: Machine, key: str, value: bool, summary: str) -> Change:
    """Return the change that sets a switch."""
    before = machine.file(TOOLKIT_CONFIG)
    document = TomlDocument(TOOLKIT_CONFIG, before or b"")
    document.set((key,), value)
    edit = FileEdit(TOOLKIT_CONFIG, before, document.render())
    return Change(summary, _diff(key, value), [GuardedEdit([edit], _NO_DAEMON)])


def own_entries(entries: Sequence[JournalEntry]) -> list[JournalEntry]:
    return [entry for entry in entries if any(one.path == TOOLKIT_CONFIG for one in entry.files)]


def turn_back(machine: Machine, key: str, entries: Sequence[JournalEntry], summary: str) -> Planned:
    """Plan to undo the entries that set a switch."""
    edits, _ = reverted(machine, entries)
    if edits:
        undo = GuardedEdit(edits, _NO_DAEMON, numbers(entries))
        yield Change(summary, _diff(key, _DEFAULTS[key]), [undo])
    elif entries:
        yield nothing_left(entries)
