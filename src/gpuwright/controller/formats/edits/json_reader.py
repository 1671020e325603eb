"""Strict JSON, read with positions. The standard parser gives no positions and accepts duplicate keys."""

import json
import re

from gpuwright.controller.formats.edits.node import Entry, Node
from gpuwright.controller.formats.edits.source import MAX_DEPTH, Source
from gpuwright.shared.errors import InputError

_SPACE = re.compile(r"[ \t\r\n]*")
_SCALAR_START = re.compile(r'"|-?\d|true|false|null')
_DECODER = json.JSONDecoder()
_COMMON_MISTAKES = {
    "#": "JSON has no comments",
    "/": "JSON has no comments",
    "'": "JSON takes double quotes, not single ones",
    **dict.fromkeys("\u201c\u201d\u2018\u2019", "typographic quotes in place of plain double quotes"),
    "`": "a Markdown code fence",
    **dict.fromkeys("\uff0c\uff1a", "full-width punctuation"),
    "": "the file ends too early",
}


def read_json(source: Source) -> Node:
    root = _value(source, _skip(source, 0), 1)
    rest = _skip(source, root.end)
    if rest < len(source.text):
        second = source.text[rest] in "{["
        raise _unexpected(source, rest, "a second JSON value" if second else "text after the JSON value")
    return root


def _skip(source: Source, offset: int) -> int:
    space = _SPACE.match(source.text, offset)
    return space.end() if space else offset


def _unexpected(source: Source, offset: int, cause: str) -> InputError:
    return source.syntax_error(offset, _COMMON_MISTAKES.get(source.text[offset : offset + 1], cause))


def _value(source: Source, start: int, depth: int) -> Node:
    if source.text.startswith(("{", "["), start):
        return _container(source, start, depth)
    if not _SCALAR_START.match(source.text, start):
        raise _unexpected(
            source, start, "expected a JSON value, such as text in double quotes or a finite number"
        )
    try:
        value, end = _DECODER.raw_decode(source.text, start)
    except json.JSONDecodeError as error:
        cause = error.msg.lower().removesuffix(" at").removesuffix(" starting")
        raise source.error(error.pos, cause) from None
    except ValueError:
        raise source.error(start, "the number is too long") from None
    return Node(value, start, end)


def _container(source: Source, start: int, depth: int) -> Node:
    if depth > MAX_DEPTH:
        raise source.too_deep(start)
    text = source.text
    is_object = text[start] == "{"
    closer = "}" if is_object else "]"
    node = Node({} if is_object else [], start, start, flow=True)
    position = _skip(source, start + 1)
    while not text.startswith(closer, position):
        if node.entries:
            if not text.startswith(",", position):
                raise _unexpected(source, position, f"expected a comma or '{closer}'")
            comma, position = position, _skip(source, position + 1)
            if text.startswith(closer, position):
                raise source.error(comma, "trailing comma")
        if is_object:
            key, value_start = _key(source, position)
            if key in node.value:
                raise source.error(position, "duplicate key", "Merge the two entries into one.")
            entry = Entry(key, position, _value(source, value_start, depth + 1))
            node.value[key] = entry.node.value
        else:
            entry = Entry(len(node.entries), position, _value(source, position, depth + 1))
            node.value.append(entry.node.value)
        node.entries.append(entry)
        position = _skip(source, entry.node.end)
    node.end = position + 1
    return node


def _key(source: Source, start: int) -> tuple[str, int]:
    if not source.text.startswith('"', start):
        raise _unexpected(source, start, "expected a key in double quotes")
    key = _value(source, start, 0)
    colon = _skip(source, key.end)
    if not source.text.startswith(":", colon):
        raise _unexpected(source, colon, "expected a colon")
    return key.value, _skip(source, colon + 1)
