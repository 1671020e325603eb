"""The options that k3s or RKE2 gets from its configuration files and its unit, merged as it merges them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import yaml

from gpuwright.controller.formats.edits.document import Document
from gpuwright.controller.planning.model import FileEdit
from gpuwright.controller.planning.survey import Machine, Rancher
from gpuwright.host.rancher_survey import DROP_IN
from gpuwright.shared.errors import InputError

_HEADER = "# gpuwright owns this file. `gpuwright remove` deletes it.\n"


@dataclass(frozen=True)
class Value:
    """One value of an option. ``source`` is the file or the unit that gives it."""

    text: str
    source: str


def service_of(machine: Machine) -> Rancher:
    assert machine.survey.rancher is not None
    return machine.survey.rancher


def values(machine: Machine, option: str, edits: Sequence[FileEdit] = ()) -> list[Value]:
    """Return an option's values in the order in which the program gets them, once ``edits`` are made.

    A key replaces the values of earlier files, unless it ends in +. The unit's flags come last.
    """
    service, found = service_of(machine), list[Value]()
    for path, content in _files(service, edits).items():
        for key, given in Document.yaml(path, content).data.items():
            if key.removesuffix("+") == option:
                found = (found if key.endswith("+") else []) + [Value(one, path) for one in _texts(given)]
    return found + [Value(text, service.unit) for key, text in service.flags if key == option]


def last(machine: Machine, option: str, edits: Sequence[FileEdit] = ()) -> Value | None:
    return next((one for one in values(machine, option, edits)[::-1][:1] if one.text), None)


def is_on(machine: Machine, option: str) -> bool:
    value = last(machine, option)
    return value is not None and value.text.lower() in ("true", "t", "1")


def _files(service: Rancher, edits: Sequence[FileEdit]) -> dict[str, bytes]:
    files: dict[str, Any] = {}
    for path, text in service.files.items():
        if text is None:
            raise InputError(f"{path} is neither JSON nor YAML with one `key: value` on each line.")
        files[path] = text.encode()
    files |= {edit.path: edit.after for edit in edits if edit.path.startswith(f"{service.config}.d/")}
    return {path: files[path] for path in sorted(files) if files[path] is not None}


def _texts(given: object) -> list[str]:
    items = given if isinstance(given, list) else [given]
    return [str(item).lower() if isinstance(item, bool) else str(item) for item in items if item is not None]


def drop_in(machine: Machine, purpose: str, entries: Mapping[str, Any] | None) -> FileEdit:
    """Return the edit that gives our drop-in these entries, or deletes it."""
    path = DROP_IN.format(service_of(machine).config, purpose)
    before = machine.file(path)
    if entries is None:
        return FileEdit(path, before, None)
    if before is not None and Document.yaml(path, before).data == entries:
        return FileEdit(path, before, before)
    return FileEdit(path, before, (_HEADER + yaml.safe_dump(entries)).encode())
