"""YAML, read with positions from the parser's events, so that limits apply before anything expands."""

import re
from collections.abc import Iterator
from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.reader import ReaderError

from gpuwright.controller.formats.edits.node import Entry, Node
from gpuwright.controller.formats.edits.source import MAX_DEPTH, Source

MAX_ALIASED_VALUES = 10_000

# Kubernetes reads YAML 1.1, where `yes` and `off` are booleans.
_WORDS = {
    spelling: value
    for value, words in ((True, "true yes on y"), (False, "false no off n"), (None, "null ~"))
    for word in words.split()
    for spelling in (word, word.title(), word.upper())
} | {"": None}
_INTEGER = re.compile(r"[-+]?(0|[1-9]\d{0,18})")
_OCTAL = re.compile(r"0[0-7]{1,20}")
_FLOAT = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


def plain_value(text: str) -> Any:
    """Return the value of an unquoted scalar."""
    if text in _WORDS:
        return _WORDS[text]
    if _INTEGER.fullmatch(text):
        return int(text)
    if _OCTAL.fullmatch(text):
        return int(text, 8)
    return float(text) if _FLOAT.fullmatch(text) else text


def read_yaml(source: Source) -> Node:
    """Return the file's only document, or a null node if there is none."""
    stream = iter(YAML(typ="safe", pure=True).parse(source.text))
    builder = _Builder(source, stream)
    root = Node(None, len(source.text), len(source.text))
    try:
        for event in stream:
            if isinstance(event, events.DocumentStartEvent):
                node = builder.node(next(stream), 1)
                if node.value is not None and root.value is not None:
                    raise source.error(
                        node.start, "a second YAML document", "Kubernetes reads only one; remove the other."
                    )
                root = root if node.value is None else node
    except MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        offset = mark.index if mark else 0
        tab = source.text.startswith("\t", offset)
        cause = "a tab where YAML needs spaces" if tab else f"not valid YAML: {error.problem}"
        raise source.syntax_error(offset, cause) from None
    except ReaderError as error:
        raise source.error(error.position, "a control character") from None
    except (AssertionError, OverflowError, ValueError):
        raise source.error(0, "not valid YAML: an unknown directive or escape") from None
    return root


class _Builder:
    def __init__(self, source: Source, stream: Iterator[Any]) -> None:
        self.source = source
        self.stream = stream
        self.anchors: dict[str, Any] = {}
        self.aliased = 0

    def node(self, event: Any, depth: int) -> Node:
        start, end = event.start_mark.index, event.end_mark.index
        if isinstance(event, events.AliasEvent):
            if event.anchor not in self.anchors:
                raise self.source.error(start, "an alias whose anchor is missing or encloses it")
            return Node(self._expand(self.anchors[event.anchor], start, depth), start, end)
        if isinstance(event, events.ScalarEvent):
            value = plain_value(event.value) if event.implicit[0] else event.value
            node = Node(value, start, start + len(self.source.text[start:end].rstrip()))
        elif depth > MAX_DEPTH:
            raise self.source.too_deep(start)
        elif isinstance(event, events.MappingStartEvent):
            node = self._mapping(Node({}, start, end, flow=bool(event.flow_style)), depth)
        else:
            node = self._sequence(Node([], start, end, flow=bool(event.flow_style)), depth)
        if event.anchor:
            self.anchors[event.anchor] = node.value
        return node

    def _expand(self, value: Any, offset: int, depth: int) -> Any:
        """Copy the value that an alias refers to, so that editing one place does not change the others."""
        self.aliased += 1 + (len(value) // 100 if isinstance(value, str) else 0)
        if self.aliased > MAX_ALIASED_VALUES:
            cause = f"aliases expand to over {MAX_ALIASED_VALUES} values"
            raise self.source.error(offset, cause, "Check that this is the right file.")
        if not isinstance(value, dict | list):
            return value
        if depth > MAX_DEPTH:
            raise self.source.too_deep(offset)
        if isinstance(value, dict):
            return {key: self._expand(item, offset, depth + 1) for key, item in value.items()}
        return [self._expand(item, offset, depth + 1) for item in value]

    def _members(self, node: Node) -> Iterator[Any]:
        for event in self.stream:
            if isinstance(event, events.CollectionEndEvent):
                # A block's end event is at the next token, past any comments about that token.
                node.end = event.end_mark.index if node.flow else node.entries[-1].node.end
                return
            yield event

    def _sequence(self, node: Node, depth: int) -> Node:
        for event in self._members(node):
            item = self.node(event, depth + 1)
            start = item.start if node.flow else self._dash(item.start)
            node.entries.append(Entry(len(node.entries), start, item))
            node.value.append(item.value)
        return node

    def _dash(self, offset: int) -> int:
        """Return the offset of the dash that starts the item at ``offset``. It may be on an earlier line."""
        while offset > 0:
            start = self.source.line_start(offset)
            dash = self.source.text[start:offset].partition("#")[0].rfind("-")
            if dash >= 0:
                return start + dash
            offset = start - 1
        return 0

    def _mapping(self, node: Node, depth: int) -> Node:
        for event in self._members(node):
            key = self.node(event, depth + 1)
            if not isinstance(event, events.ScalarEvent):
                raise self.source.error(key.start, "a key that is not plain text")
            if event.value in node.value:
                raise self.source.error(key.start, "duplicate key", "Merge the two entries into one.")
            item = self.node(next(self.stream), depth + 1)
            if item.start == item.end and not node.flow:
                item.start = item.end = self.source.text.find(":", key.end) + 1
            node.entries.append(Entry(event.value, key.start, item))
            node.value[event.value] = item.value
        merged = node.value.pop("<<", [])
        for defaults in merged if isinstance(merged, list) else [merged]:
            if not isinstance(defaults, dict):
                raise self.source.error(node.start, "'<<' must merge a mapping")
            node.value |= {key: item for key, item in defaults.items() if key not in node.value}
        return node
