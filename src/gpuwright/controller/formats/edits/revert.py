"""Remove gpuwright's change from a file, and keep the changes that others have made since."""

import copy
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from gpuwright.controller.formats.edits.document import Document
from gpuwright.controller.formats.edits.revert_manifest import revert_manifest
from gpuwright.controller.formats.edits.revert_repairs import (
    repair_containerd,
    repair_docker,
    repair_scheduler,
)
from gpuwright.controller.formats.edits.scheduler_config import KIND
from gpuwright.controller.formats.edits.three_way import undo
from gpuwright.controller.formats.edits.toml_document import TomlDocument
from gpuwright.shared.errors import InputError

Data = dict[str, Any]
Reader = Callable[[str, bytes], Document | TomlDocument]
Repair = Callable[[Data, Data, Data], None]

# What we write into a new file only to make it valid.
_TOML_BOILERPLATE = ("version", "server")
_SCHEDULER_BOILERPLATE = ("apiVersion", "kind", "clientConnection")


def revert(path: str, before: bytes | None, after: bytes | None, current: bytes | None) -> bytes | None:
    """Return ``current`` without our change from ``before`` to ``after``.

    None means that there is no file.
    """
    if current == after:
        return before
    if current is None or after is None or before == after:
        return current
    if path.endswith(".list"):
        return _revert_lines(before, after, current)
    versions = (path, before, after, current)
    ours = {} if path.endswith(".toml") else _data(Document.yaml, path, after)
    if ours.get("kind") == "Pod" and before:
        return revert_manifest(path, before, after, current)
    if ours.get("kind") == KIND or "extenders" in ours:
        return _revert_data(*versions, Document.yaml, _SCHEDULER_BOILERPLATE, repair_scheduler)
    if ".yaml.d/" in path:
        return _revert_data(*versions, Document.yaml, (), lambda old, now, wanted: None)
    if path.endswith(".json") or _data(Document.json, path, after):
        return _revert_data(*versions, Document.json, (), repair_docker)
    # containerd's imports may have any name.
    if path.endswith(".toml") or _data(TomlDocument, path, after):
        return _revert_data(*versions, TomlDocument, _TOML_BOILERPLATE, repair_containerd)
    return current


def _data(read: Reader, path: str, content: bytes) -> Data:
    """Return the parsed content, or {} if it is in another format."""
    with suppress(InputError):
        return read(path, content).data
    return {}


def _revert_data(
    path: str,
    before: bytes | None,
    after: bytes,
    current: bytes,
    read: Reader,
    boilerplate: tuple[str, ...],
    repair: Repair,
) -> bytes | None:
    document = read(path, current)
    old, ours = read(path, before or b"").data, read(path, after).data
    frame = {} if old else {key: ours[key] for key in boilerplate if key in ours}
    wanted = copy.deepcopy(undo(old or frame, ours, document.data))
    repair(old, document.data, wanted)
    only_ours = not old and all(key in frame and frame[key] == value for key, value in wanted.items())
    blank = not (before or b"").strip()
    document.become({} if only_ours and not blank else wanted)
    if isinstance(document, TomlDocument):
        document.drop_redundant_headers(
            TomlDocument(path, after).headers() - TomlDocument(path, before or b"").headers()
        )
    content = document.render()
    # No boilerplate holds a "#", so any that is left starts someone else's comment.
    return before if only_ours and blank and b"#" not in content else content


def _revert_lines(before: bytes | None, after: bytes, current: bytes) -> bytes | None:
    """Revert an apt source list. Lines are compared by words, since apt ignores spacing and line ends."""
    old, ours, now = ((content or b"").splitlines(keepends=True) for content in (before, after, current))
    old_words, our_words, words = ([line.split() for line in lines] for lines in (old, ours, now))
    wanted = undo(old_words, our_words, words)
    if before is None and not any(wanted):
        return None
    if wanted == words:
        return current
    spellings: dict[tuple[bytes, ...], list[bytes]] = {}
    for line in (*now, *old):
        spellings.setdefault(tuple(line.split()), []).append(line)
    lines = [spellings[tuple(line)].pop(0) for line in wanted]
    return b"".join([line if line.endswith(b"\n") else line + b"\n" for line in lines[:-1]] + lines[-1:])
