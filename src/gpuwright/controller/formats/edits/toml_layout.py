"""Where each table header and each assignment of a TOML file is written."""

import re
import tomllib
from dataclasses import dataclass
from typing import Any

from gpuwright.controller.formats.edits.source import MAX_DEPTH, Source

Keys = tuple[str, ...]

# Every edit parses the whole file again. containerd's full default configuration has about a thousand.
MAX_WORDS = 10_000

_TOKEN = re.compile(
    r'''"""(?:\\.|[^\\])*?(?:"{3,5}|\\?\Z)|"(?:\\.|[^"\\\n])*"?'''
    r"""|'''.*?(?:'{3,5}|\Z)|'[^'\n]*'?"""
    r"""|#[^\r\n]*|[][{}=.,\n]|[^][{}=.,\s"'#]+""",
    re.DOTALL,
)
_PLACE = re.compile(r"\(at line (\d+), column (\d+)\)")


@dataclass(frozen=True)
class Statement:
    table: Keys
    # The whole path, table included. For a header it is the table itself.
    keys: Keys
    start: int
    value_start: int
    end: int

    @property
    def is_header(self) -> bool:
        return self.keys == self.table


def read_toml(source: Source) -> dict[str, Any]:
    _check_limits(source)
    try:
        return tomllib.loads(source.text)
    except tomllib.TOMLDecodeError as error:
        offset = len(source.text)
        if place := _PLACE.search(str(error)):
            lines = source.text.split("\n")[: int(place[1]) - 1]
            offset = sum(len(line) + 1 for line in lines) + int(place[2]) - 1
        cause = str(error).rpartition(" (at ")[0]
        if cause.startswith(("Cannot ", "Duplicate ")):
            start = source.line_start(offset) + len(source.margin(offset))
            raise source.error(start, "duplicate key or table", "Merge the two entries into one.") from None
        if source.text.startswith("\r", offset) and source.newline == "\r":
            raise source.error(offset, "lines end in a bare CR", "Save the file with LF line ends.") from None
        raise source.syntax_error(offset, f"not valid TOML: {cause[:1].lower()}{cause[1:]}") from None
    except ValueError:
        raise source.error(0, "a number is too long") from None


def _check_limits(source: Source) -> None:
    """Raise InputError if the file is nested too deep or has too many keys and values.

    This runs before parsing, because the parser recurses on brackets and is quadratic in a key's dots.
    """
    brackets = dots = words = 0
    for token in _TOKEN.finditer(source.text):
        text = token[0]
        brackets += (text in "[{") - (text in "]}")
        dots = 0 if text in "=,\n" else dots + (text == ".")
        if brackets + dots > MAX_DEPTH:
            raise source.too_deep(token.start())
        words += text[0] not in "]}=.,\n#"
        if words > MAX_WORDS:
            cause = f"over {MAX_WORDS} keys and values"
            raise source.error(token.start(), cause, "Check that this is the right file.")


def statements(source: Source) -> list[Statement]:
    """Return the headers and assignments of a file that is known to be valid."""
    found: list[Statement] = []
    tokens: list[re.Match[str]] = []
    table: Keys = ()
    brackets = 0
    for token in _TOKEN.finditer(source.text + "\n"):
        if token[0] != "\n" and not token[0].startswith("#"):
            tokens.append(token)
            brackets += (token[0] in "[{") - (token[0] in "]}")
        elif tokens and not brackets:
            start, end = tokens[0].start(), tokens[-1].end()
            if tokens[0][0] == "[":
                table = _keys(tokens)
                found.append(Statement(table, table, start, end, end))
            else:
                equals = next(index for index, part in enumerate(tokens) if part[0] == "=")
                keys = table + _keys(tokens[:equals])
                found.append(Statement(table, keys, start, tokens[equals + 1].start(), end))
            tokens = []
    return found


def _keys(tokens: list[re.Match[str]]) -> Keys:
    parts = [token[0] for token in tokens if token[0] not in "[.]"]
    return tuple(tomllib.loads(f"k = {part}")["k"] if part[0] in "\"'" else part for part in parts)
