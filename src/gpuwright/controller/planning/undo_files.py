"""Helpers that undo journalled edits to a host's files."""

import base64
from collections.abc import Sequence

from gpuwright.controller.formats.edits.revert import revert
from gpuwright.controller.planning.model import FileEdit, Record
from gpuwright.controller.planning.survey import JournalEntry, Machine
from gpuwright.shared.changes import Change

EDITED_SINCE = "{} has been edited since, so only gpuwright's part is taken out."


def _bytes(text: str | None) -> bytes | None:
    return None if text is None else base64.b64decode(text)


def reverted(machine: Machine, entries: Sequence[JournalEntry]) -> tuple[list[FileEdit], list[str]]:
    """Return the edits that undo these entries, the last-written file first, and warnings about them."""
    contents: dict[str, bytes | None] = {}
    folders: dict[str, list[str]] = {}
    edited = set()
    for record in (record for entry in reversed(entries) for record in reversed(entry.files)):
        current = contents.get(record.path, machine.file(record.path))
        if current not in (_bytes(record.after), _bytes(record.before), None):
            edited.add(record.path)
        contents[record.path] = revert(record.path, _bytes(record.before), _bytes(record.after), current)
        folders.setdefault(record.path, []).extend(record.folders)
    edits = [
        FileEdit(path, machine.file(path), content, prune=folders[path])
        for path, content in contents.items()
        if content != machine.file(path)
    ]
    return edits, [EDITED_SINCE.format(path) for path in sorted(edited)]


def numbers(entries: Sequence[JournalEntry]) -> list[int]:
    return [entry.number for entry in entries]


def undone(entries: Sequence[JournalEntry]) -> Record:
    """Return the action that marks these entries as undone in the journal."""
    return Record({"undoes": numbers(entries)})


def nothing_left(entries: Sequence[JournalEntry]) -> Change:
    """Return a change that only marks these entries as undone, because their effect is already gone."""
    return Change(f"note that nothing is left of '{entries[-1].summary}'", "", [undone(entries)])


def diffs_of(edits: Sequence[FileEdit]) -> str:
    return "".join(edit.diff for edit in edits)
