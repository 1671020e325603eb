"""A JSON or YAML file as plain data: change ``data``, and ``render`` changes as little text as it can."""

import copy
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from gpuwright.controller.formats.edits.json_reader import read_json
from gpuwright.controller.formats.edits.node import Node
from gpuwright.controller.formats.edits.source import FIX_SYNTAX, Source, decode
from gpuwright.controller.formats.edits.splicer import Splicer
from gpuwright.controller.formats.edits.yaml_reader import read_yaml
from gpuwright.shared.errors import InputError

T = TypeVar("T")
Keys = Sequence[str | int]

_KINDS = {dict: "a mapping", list: "a list", str: "a string", bool: "true or false"}


class Document:
    def __init__(self, source: Source, read: Callable[[Source], Node]) -> None:
        self.source = source
        self._read = read
        self._root = read(source)
        if not isinstance(self._root.value, dict) and (self._root.value is not None or read is read_json):
            raise source.error(self._root.start, "expected a mapping of keys to values")
        self.data: dict[str, Any] = copy.deepcopy(self._root.value or {})

    @classmethod
    def json(cls, path: str, content: bytes) -> "Document":
        """Parse a JSON file. A blank file is read as ``{}``."""
        source = decode(path, content)
        if not source.text.strip():
            source = source.spliced([(0, len(source.text), "{}\n")])
        return cls(source, read_json)

    @classmethod
    def yaml(cls, path: str, content: bytes) -> "Document":
        """Parse a file as Kubernetes does: as JSON if it starts with a brace, otherwise as YAML."""
        source = decode(path, content)
        return cls(source, read_json if source.text.lstrip().startswith("{") else read_yaml)

    def error(self, keys: Keys, cause: str, advice: str = FIX_SYNTAX) -> InputError:
        """Return an error that points at ``keys``, or at the nearest parent entry in the file."""
        node, offset = self._root, self._root.start
        for key in keys:
            entry = next((entry for entry in node.entries if entry.key == key), None)
            if entry is None:
                break
            node, offset = entry.node, entry.start
        return self.source.error(offset, cause, advice)

    def get(self, keys: Keys, kind: type[T]) -> T:
        """Return the value at ``keys``, or raise InputError if it is not a ``kind``.

        If it is absent or null, return an empty ``kind`` that is not part of ``data``.
        """
        if not keys:
            value: Any = self.data
        elif isinstance(keys[-1], int):
            value = self.get(keys[:-1], list)[keys[-1]]
        else:
            value = self.get(keys[:-1], dict).get(keys[-1])
        if value is None:
            return kind()
        if not isinstance(value, kind):
            name = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in keys)
            raise self.error(keys, f"{name.lstrip('.')} must be {_KINDS[kind]}")
        return value

    def set(self, keys: Keys, value: Any) -> None:
        """Store a value, making the mappings above it as needed."""
        parent: Any = self.get(keys[:-1], list if isinstance(keys[-1], int) else dict)
        parent[keys[-1]] = value
        if len(keys) > 1:
            self.set(keys[:-1], parent)

    def append(self, keys: Keys, item: Any) -> None:
        self.set(keys, [*self.get(keys, list), item])

    def become(self, data: dict[str, Any]) -> None:
        self.data = data

    @property
    def changed(self) -> bool:
        return self.data != (self._root.value or {})

    def notes(self) -> list[str]:
        return self.source.recoding_notes() if self.changed else []

    def render(self) -> bytes:
        """Return the edited file, after parsing it again to check that it holds exactly ``data``."""
        if not self.changed:
            return self.source.original
        splices = Splicer(self.source, self._root).splices_for(self.data)
        edited = self.source.spliced(splices)
        try:
            if self._read(edited).value == self.data:
                return edited.encode()
        except InputError:
            pass
        raise self.source.error(
            splices[0][0] if splices else 0,
            "cannot be edited without changing other values",
            "Write out the anchors, aliases and multi-line strings in this file, then run again.",
        )
