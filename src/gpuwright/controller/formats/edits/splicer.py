"""Find the smallest text edits that give a JSON or YAML file new data, in the file's own style.

A YAML library that loads and dumps would reflow lines that are not ours.
"""

import json
import re
from difflib import SequenceMatcher
from typing import Any

from gpuwright.controller.formats.edits.node import Entry, Node
from gpuwright.controller.formats.edits.source import Source, Splice
from gpuwright.controller.formats.edits.yaml_reader import plain_value

_PLAIN = re.compile(r"(--)?[A-Za-z/][\w./=:-]*(?<!:)", re.ASCII)


class Splicer:
    def __init__(self, source: Source, root: Node) -> None:
        self.source = source
        self.root = root
        self.step, self.dash_step = _indentation(source, root)
        self.splices: list[Splice] = []

    def splices_for(self, wanted: Any) -> list[Splice]:
        if self.root.value is None and not self.root.flow:
            end = len(self.source.text)
            gap = "\n" if self.source.line_start(end) < end else ""
            return [(end, end, gap + "\n".join(self._block(wanted)) + "\n")]
        if not self._descend(self.root, wanted):
            self.splices.append((self.root.start, self.root.end, self._json(wanted, "")))
        return self.splices

    def _descend(self, node: Node, wanted: Any) -> bool:
        """Edit inside ``node``. Return False if it has to be replaced as a whole."""
        if node.value == wanted:
            return True
        if not node.entries or type(node.value) is not type(wanted):
            return False
        if isinstance(wanted, dict):
            written = {entry.key for entry in node.entries}
            kept = {key: wanted[key] for key in written if key in wanted}
            if "<<" in written:
                kept["<<"] = next(entry.node.value for entry in node.entries if entry.key == "<<")
            added: Any = {
                key: value
                for key, value in wanted.items()
                if key not in written and (key not in node.value or node.value[key] != value)
            }
        else:
            kept, added = _align(node.value, wanted)
        if not kept:
            return False
        for index, entry in enumerate(node.entries):
            if entry.key not in kept:
                self._remove(node, index, last=not any(e.key in kept for e in node.entries[index:]))
            elif not self._descend(entry.node, kept[entry.key]):
                self._replace(node, entry, kept[entry.key])
        if added:
            self._append(node, added)
        return True

    def _remove(self, node: Node, index: int, last: bool) -> None:
        entry = node.entries[index]
        if node.flow and last:
            self.splices.append((node.entries[index - 1].node.end, entry.node.end, ""))
        elif node.flow or not self._opens_line(entry.start):
            self.splices.append((entry.start, node.entries[index + 1].start, ""))
        else:
            start = max(self.source.line_start(entry.start) - 1, 0)
            start -= self.source.text[start - 1 : start + 1] == "\r\n"
            self.splices.append((start, self.source.line_end(entry.node.end), ""))

    def _replace(self, parent: Node, entry: Entry, value: Any) -> None:
        old = entry.node
        if parent.flow:
            margin = self.source.margin(entry.start) if self._opens_line(entry.start) else None
            self.splices.append((old.start, old.end, self._json(value, margin)))
        elif old.start < old.end and not any(isinstance(item, dict | list) for item in (old.value, value)):
            quoted = self.source.text[old.start] in "\"'"
            self.splices.append((old.start, old.end, self._json(value) if quoted else _scalar(value)))
        else:
            lines = self._block({entry.key: value} if isinstance(parent.value, dict) else [value])
            self.splices.append((entry.start, old.end, self._break(entry).join(lines)))

    def _append(self, node: Node, added: Any) -> None:
        last = node.entries[-1]
        if not node.flow:
            end = self.source.line_end(last.node.end)
            self.splices.append((end, end, "".join(self._break(last) + line for line in self._block(added))))
            return
        margin = self.source.margin(last.start) if self._opens_line(last.start) else None
        if isinstance(added, dict):
            texts = [f"{self._json(key)}: {self._json(value, margin)}" for key, value in added.items()]
        else:
            texts = [self._json(value, margin) for value in added]
        gap = ", " if margin is None else f",\n{margin}"
        self.splices.append((last.node.end, last.node.end, "".join(gap + text for text in texts)))

    def _opens_line(self, offset: int) -> bool:
        return not self.source.text[self.source.line_start(offset) : offset].strip()

    def _break(self, entry: Entry) -> str:
        return "\n" + " " * (entry.start - self.source.line_start(entry.start))

    def _json(self, value: Any, margin: str | None = None) -> str:
        """Return the value as JSON: on one line, or indented with ``margin`` before each later line."""
        if margin is None:
            return json.dumps(value)
        return json.dumps(value, indent=self.step).replace("\n", "\n" + margin)

    def _block(self, value: Any) -> list[str]:
        lines = []
        if isinstance(value, dict) and value:
            for key, item in value.items():
                if isinstance(item, dict | list) and item:
                    step = self.step if isinstance(item, dict) else self.dash_step
                    lines += [f"{_scalar(key)}:", *(step + line for line in self._block(item))]
                else:
                    lines.append(f"{_scalar(key)}: {_scalar(item)}")
        elif isinstance(value, list) and value:
            for item in value:
                first, *rest = self._block(item)
                lines += [f"- {first}", *(f"  {line}" for line in rest)]
        return lines or [_scalar(value)]


def _scalar(value: Any) -> str:
    plain = isinstance(value, str) and _PLAIN.fullmatch(value) and plain_value(value) == value
    return str(value) if plain else json.dumps(value)


def _align(old: list[Any], new: list[Any]) -> tuple[dict[Any, Any], list[Any]]:
    """Return the new value of each old item that is kept, by index, and the items to add at the end."""
    old_texts, new_texts = ([json.dumps(item, sort_keys=True) for item in items] for items in (old, new))
    kept: dict[Any, Any] = {}
    for _, old_start, old_end, new_start, new_end in SequenceMatcher(
        None, old_texts, new_texts
    ).get_opcodes():
        if new_end - new_start > old_end - old_start and old_end < len(old):
            return dict(enumerate(new[: len(old)])), new[len(old) :]
        kept |= zip(range(old_start, old_end), new[new_start:new_end], strict=False)
    return kept, new[len(kept) :]


def _indentation(source: Source, root: Node) -> tuple[str, str]:
    """Return the file's indentation for a nested mapping and for a nested list."""
    if root.flow:
        return (source.margin(root.entries[0].start) if root.entries else "") or "  ", ""
    steps: dict[type, str] = {}
    pending = [root]
    for node in pending:
        for entry in node.entries:
            if entry.node.entries and not entry.node.flow:
                pending.append(entry.node)
                if isinstance(node.value, dict):
                    outer, inner = (
                        at - source.line_start(at) for at in (entry.start, entry.node.entries[0].start)
                    )
                    steps.setdefault(type(entry.node.value), " " * (inner - outer))
    return steps.get(dict) or "  ", steps.get(list, "")
