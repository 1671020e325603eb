"""Shorten a diff for a reader: one line for a new thing, and the changed lines of one that exists."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from gpuwright.shared.errors import some

_NOTHING = "/dev/null"
_NEW = re.compile(r"\+\+\+ \w+(/[^/ ]+){1,2} \(new\)")
_HUNK = re.compile(r"@@ -(\d+)(?:,(\d+))? \+\d+(?:,(\d+))? @@")


@dataclass
class _Part:
    """The diff of one file, object or list. Each hunk has the number of its first old line."""

    before: str
    after: str
    hunks: list[tuple[int, list[str]]] = field(default_factory=list)

    @property
    def heading(self) -> str:
        return f"--- {self.before} (deleted)" if self.after == _NOTHING else f"+++ {self.after}"

    @property
    def lines(self) -> list[str]:
        return [line for _, lines in self.hunks for line in lines]


def shorten(diff: str, *, content: bool = True) -> Iterator[str]:
    """Yield the short form of a diff. Without ``content``, yield only the name of each file or object."""
    for is_new, run in itertools.groupby(_shortened(diff, content), lambda line: bool(_NEW.fullmatch(line))):
        lines = list(run)
        yield from _new_objects([line.split()[1] for line in lines]) if is_new else lines


def _new_objects(titles: list[str]) -> Iterator[str]:
    """Yield a line for each name. Objects in several namespaces grow with the teams, so they are counted."""
    paths = [title.split("/") for title in titles]
    namespaces = sorted({path[1] for path in paths if len(path) == 3})
    if len(namespaces) > 1:
        kinds = ", ".join(f"{number} {kind}" for kind, number in Counter(path[0] for path in paths).items())
        yield f"+++ for {some(namespaces)}: {kinds} (new)"
        return
    for _, group in itertools.groupby(paths, lambda path: path[-1]):
        *earlier, last = group
        yield f"+++ {''.join(f'{path[0]}, ' for path in earlier)}{'/'.join(last)} (new)"


def _shortened(diff: str, content: bool) -> Iterator[str]:
    for part in _parts(diff):
        if isinstance(part, str):
            if content or part.startswith(("+++ ", "--- ")):
                yield part
        elif part.before == _NOTHING:
            yield _new(part, content)
        elif not content:
            yield part.heading
        elif not part.after.startswith("/") and all(line[0] == "+" for line in part.lines):
            # Packages, images or labels, of which there were none.
            yield f"{part.heading}: {', '.join(line[1:] for line in part.lines)}"
        else:
            yield part.heading
            yield from _changed_lines(part)


def _new(part: _Part, content: bool) -> str:
    lines = part.lines
    if len(lines) == 1:
        only = re.sub(r"^\((.*)\)$", r"\1", lines[0][1:])  # A description of the content has parentheses.
        return f"{part.heading} (new){f': {only}' * content}"
    return f"{part.heading} (new{f', {len(lines)} lines' * part.after.startswith('/')})"


def _changed_lines(part: _Part) -> Iterator[str]:
    """Yield each run of changed lines, under the last line with text that comes before it."""
    has_text = any(line[0] != " " and line[1:].strip() for line in part.lines)
    for number, lines in part.hunks:
        place = f"@@ line {number}" if number > 1 else ""
        for line in lines:
            if line[0] == " ":
                if line.strip():
                    place = f"@@ after line {number}: {line.strip()}"
            elif line[1:].strip() or not has_text:
                yield from [place, line] if place else [line]
                place = ""
            number += line[0] != "+"


def _parts(diff: str) -> Iterator[_Part | str]:
    """Split a diff. A line outside any unified diff, such as a deleted object's name, is yielded as text."""
    lines, at = [*diff.splitlines(), "", ""], 0
    while at < len(lines) - 2:
        first, second, third = lines[at : at + 3]
        if first.startswith("--- ") and second.startswith("+++ ") and _HUNK.match(third):
            part, at = _Part(first[4:], second[4:]), at + 2
            while hunk := _HUNK.match(lines[at]):
                # Only the counts say where a hunk ends, since a removed line can start with "--- " too.
                start, left = at + 1, int(hunk[2] or 1) + int(hunk[3] or 1)
                at = start
                while left > 0 and lines[at]:
                    left -= 2 if lines[at][0] == " " else 1
                    at += 1
                part.hunks.append((int(hunk[1]), lines[start:at]))
            yield part
        elif first.startswith("+++ ") and second.startswith("+("):  # A file whose content is described.
            yield _Part(_NOTHING, first[4:], [(0, [second])])
            at += 2
        else:
            yield first
            at += 1
