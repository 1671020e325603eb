"""A TOML file that is edited one statement at a time, so that every other line stays as it is."""

import copy
import itertools
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import reduce
from operator import getitem
from typing import Any, TypeVar

import tomlkit

from gpuwright.controller.formats.edits.source import FIX_SYNTAX, Source, Splice, decode
from gpuwright.controller.formats.edits.toml_layout import Keys, Statement, read_toml, statements
from gpuwright.shared.errors import InputError

T = TypeVar("T")

_KINDS = {dict: "a table", list: "an array", str: "a string", bool: "true or false", int: "a whole number"}


class TomlDocument:
    def __init__(self, path: str, content: bytes) -> None:
        self.path = path
        # containerd 1 accepts comments in a legacy code page, so such files are in use.
        self._first = self._source = decode(path, content, keep_stray_bytes=True)
        self.data = read_toml(self._source)

    @property
    def changed(self) -> bool:
        return self._source is not self._first

    def render(self) -> bytes:
        return self._source.encode() if self.changed else self._source.original

    def notes(self) -> list[str]:
        return self._source.recoding_notes() if self.changed else []

    def error(self, keys: Keys, cause: str, advice: str = FIX_SYNTAX) -> InputError:
        """Return an error that points at the statement nearest to ``keys`` in the original file."""
        nearest = max(statements(self._first), key=lambda item: _shared(item.keys, keys), default=None)
        return self._first.error(nearest.start if nearest else 0, cause, advice)

    def get(self, keys: Keys, kind: type[T]) -> T:
        """Return the value at ``keys``, or an empty ``kind`` if absent. Raise InputError for another type."""
        value = self.get(keys[:-1], dict).get(keys[-1], kind()) if keys else self.data
        if type(value) is not kind:
            raise self.error(keys, f"{_dotted(keys)} must be {_KINDS[kind]}")
        return value

    def set(self, keys: Keys, value: Any) -> None:
        """Store a value. A table is merged into what is there."""
        if isinstance(value, dict):
            for key, item in sorted(value.items(), key=lambda pair: isinstance(pair[1], dict)):
                self.set((*keys, key), item)
            return
        if self.get(keys[:-1], dict).get(keys[-1]) == value:
            return
        expected = parent = copy.deepcopy(self.data)
        for key in keys[:-1]:
            parent = parent.setdefault(key, {})
        parent[keys[-1]] = value
        try:
            edited = self._source.spliced([self._splice(keys, value)])
            # Compared as text because nan differs from itself.
            safe = _canonical(read_toml(edited)) == _canonical(expected)
        except (InputError, ValueError):
            safe = False
        if not safe:
            raise self.error(
                keys,
                f"{_dotted(keys)} cannot be set without changing other values",
                "Write its table under a [header] of its own, then run again.",
            )
        self._source, self.data = edited, expected

    def become(self, data: dict[str, Any], table: Keys = ()) -> None:
        """Set and remove keys until ``table`` holds exactly ``data``."""
        present = self.get(table, dict)
        for key, value in data.items():
            if isinstance(value, dict) and isinstance(present.get(key), dict):
                self.become(value, (*table, key))
            elif key not in present or _canonical(present[key]) != _canonical(value):
                self.set((*table, key), value)
        for key in present:
            if key not in data:
                self.remove((*table, key))

    def remove(self, keys: Keys) -> None:
        """Delete a value or a whole table. A table without a header disappears with its last key."""
        expected = parent = copy.deepcopy(self.data)
        for key in keys[:-1]:
            parent = parent[key]
        del parent[keys[-1]]
        for edited in self._removals(keys, expected):
            with suppress(InputError):
                data = read_toml(edited)
                if _canonical(_pruned(data, keys)) == _canonical(_pruned(expected, keys)):
                    self._source, self.data = edited, data
                    return
        raise self.error(
            keys, f"{_dotted(keys)} cannot be removed without changing other values", "Remove it by hand."
        )

    def headers(self) -> frozenset[Keys]:
        return frozenset(item.table for item in statements(self._source) if item.is_header)

    def drop_redundant_headers(self, tables: frozenset[Keys]) -> None:
        """Delete those of these headers that are redundant: no key follows, and a subtable implies them."""
        existing = statements(self._source)
        redundant = tables - {item.table for item in existing if not item.is_header}
        splices = [
            _erasure(self._source, item)
            for item in existing
            if item.table in redundant and self._has_keys(item.table)
        ]
        if splices:
            self._source = self._source.spliced(splices)

    def _has_keys(self, table: Keys) -> bool:
        value: Any = self.data
        for key in table:
            value = value.get(key) if isinstance(value, dict) else None
        return isinstance(value, dict) and bool(value)

    def _removals(self, keys: Keys, expected: dict[str, Any]) -> Iterator[Source]:
        """Yield candidate versions of the file without ``keys``, the smallest change first."""
        source = self._source
        existing = statements(source)
        for item in existing:
            if not item.is_header and len(item.keys) < len(keys) and keys[: len(item.keys)] == item.keys:
                old = source.text[item.value_start : item.end].replace("\r\n", "\n")
                with suppress(KeyError, ValueError):
                    parsed: Any = tomlkit.value(old)
                    del reduce(getitem, keys[len(item.keys) : -1], parsed)[keys[-1]]
                    yield source.spliced([(item.value_start, item.end, parsed.as_string())])
                # tomlkit can leave a stray comma in an inline table that has dotted keys.
                rewritten = _literal(reduce(getitem, item.keys, expected))
                yield source.spliced([(item.value_start, item.end, rewritten)])
                return
        yield source.spliced(_erasure(source, item) for item in existing if item.keys[: len(keys)] == keys)

    def _splice(self, keys: Keys, value: Any) -> Splice:
        source, table = self._source, keys[:-1]
        existing = statements(source)
        for item in existing:
            if not item.is_header and keys[: len(item.keys)] == item.keys:
                old = source.text[item.value_start : item.end].replace("\r\n", "\n")
                return item.value_start, item.end, _revalued(old, keys[len(item.keys) :], value)

        step = self._step(existing)
        siblings = [
            item
            for item in existing
            if item.table == table
            or (len(item.table) < len(table) < len(item.keys) and item.keys[: len(table)] == table)
        ]
        if siblings:
            last = siblings[-1]
            margin = source.margin(last.start) + (step if last.is_header else "")
            end = source.line_end(last.end)
            return end, end, f"\n{margin}{_dotted(keys[len(last.table) :])} = {_literal(value)}"
        assignment = f"{_dotted(keys[-1:])} = {_literal(value)}"
        if not table:
            return 0, 0, assignment + "\n"
        return self._new_table(existing, table, step + assignment, step)

    def _new_table(self, existing: list[Statement], table: Keys, assignment: str, step: str) -> Splice:
        """Return the splice that adds a table after the most closely related ones, indented like them."""
        source = self._source
        shared_depth = max((_shared(item.table, table) for item in existing), default=0)
        margin, end = "", len(source.text.rstrip("\r\n"))
        if shared_depth:
            related = [item for item in existing if _shared(item.table, table) == shared_depth]
            end = source.line_end(related[-1].end)
            headers = [item for item in related if item.is_header]
            peer = next((item for item in headers if len(item.table) == len(table)), None)
            nested = any(source.margin(item.start) for item in existing if item.is_header)
            deeper = step if not peer and nested and len(headers[0].table) < len(table) else ""
            margin = source.margin((peer or headers[0]).start) + deeper
        quote = "'" if re.search(r"^\s*\[plugins\.'", source.text, re.MULTILINE) else '"'
        text = f"{margin}[{_dotted(table, quote)}]\n{margin}{assignment}"
        return end, end, ("\n\n" if end else "") + text + ("\n" if end == len(source.text) else "")

    def _step(self, existing: list[Statement]) -> str:
        """Return the indentation of an assignment relative to its table's header."""
        for header, item in itertools.pairwise(existing):
            if header.is_header and not item.is_header:
                return self._source.margin(item.start).removeprefix(self._source.margin(header.start))
        return "  "


def _erasure(source: Source, item: Statement) -> Splice:
    """Return the splice that deletes a statement, and the blank line above a header.

    A comment after it stays.
    """
    text, end = source.text, source.line_end(item.end)
    if comment := text[item.end : end].lstrip():
        return item.start, end - len(comment), ""
    start = source.line_start(item.start)
    if item.is_header and text.endswith("\n" + source.newline, 0, start):
        start -= len(source.newline)
    return start, text.find("\n", end) + 1 or len(text), ""


def _pruned(data: dict[str, Any], keys: Keys) -> dict[str, Any]:
    """Return ``data`` without the empty tables along ``keys``."""
    if not keys or not isinstance(data.get(keys[0]), dict):
        return data
    inner = _pruned(data[keys[0]], keys[1:])
    return data | {keys[0]: inner} if inner else {key: item for key, item in data.items() if key != keys[0]}


def _shared(one: Keys, other: Keys) -> int:
    """Return how many leading keys two paths have in common."""
    differences = (index for index, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differences, min(len(one), len(other)))


def _canonical(value: Any) -> Any:
    return {key: _canonical(item) for key, item in value.items()} if isinstance(value, dict) else repr(value)


def _dotted(keys: Keys, quote: str = '"') -> str:
    parts = [tomlkit.key(key).as_string() for key in keys]
    return ".".join(part if "\\" in part or "'" in part else part.replace('"', quote) for part in parts)


def _literal(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_dotted((key,))} = {_literal(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_literal, value)) + "]"
    return str(tomlkit.item(value).as_string())


def _revalued(old: str, inner: Keys, value: Any) -> str:
    """Return a value's new text.

    In an inline table only ``inner`` changes, and arrays keep their comments.
    """
    parsed: Any = tomlkit.value(old)
    if inner:
        parent = parsed
        while len(inner) > 1 and inner[0] in parent:
            parent, inner = parent[inner[0]], inner[1:]
        for key in reversed(inner[1:]):
            value = {key: value}
        parent[inner[0]] = tomlkit.value(_literal(value))
    elif isinstance(value, list) and isinstance(parsed, list):
        for index in reversed(range(len(parsed))):
            if parsed[index] not in value:
                del parsed[index]
        for index, item in enumerate(value):
            if index >= len(parsed) or parsed[index] != item:
                parsed.insert(index, item)
    else:
        return _literal(value)
    return str(parsed.as_string())
