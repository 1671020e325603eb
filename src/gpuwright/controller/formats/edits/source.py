"""A file's text, whatever its encoding, and errors that point into it."""

import json
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace

from gpuwright.shared.errors import InputError

MAX_BYTES = 1 << 20
MAX_DEPTH = 64

LINE_END = re.compile(r"\r\n|\n|\r")
_INVISIBLE = re.compile(r"[\u00a0\u200b\u3000\ufeff]")
FIX_SYNTAX = "Fix the file before its daemon restarts and reads it again."

# Start, end, and the text to put between them.
Splice = tuple[int, int, str]


@dataclass(frozen=True)
class Source:
    path: str
    original: bytes
    text: str
    encoding: str
    newline: str

    def error(self, offset: int, cause: str, advice: str = FIX_SYNTAX) -> InputError:
        """Return an error that points at ``offset``. Do not quote values in it: they may be passwords."""
        lines = LINE_END.split(self.text[:offset])
        return InputError(f"{self.path} line {len(lines)}, column {len(lines[-1]) + 1}: {cause}. {advice}")

    def syntax_error(self, offset: int, cause: str) -> InputError:
        """Return the parser's error, or one about a nearby invisible character, the likelier cause."""
        previous_line = self.line_start(max(self.line_start(offset) - 2, 0))
        if found := _INVISIBLE.search(self.text, previous_line, offset + 1):
            return self.error(found.start(), "an invisible character in place of a plain space")
        return self.error(offset, cause)

    def too_deep(self, offset: int) -> InputError:
        return self.error(offset, f"nested over {MAX_DEPTH} deep", "Check that this is the right file.")

    def line_start(self, offset: int) -> int:
        return max(self.text.rfind("\n", 0, offset), self.text.rfind("\r", 0, offset)) + 1

    def line_end(self, offset: int) -> int:
        """Return the offset at which the line ends, before its line break."""
        found = LINE_END.search(self.text, offset)
        return found.start() if found else len(self.text)

    def margin(self, offset: int) -> str:
        """Return the indentation of the line that holds ``offset``."""
        line = self.text[self.line_start(offset) : self.line_end(offset)]
        return line[: len(line) - len(line.lstrip(" \t"))]

    def spliced(self, splices: Iterable[Splice]) -> "Source":
        """Return a copy with the splices applied, and their LFs converted to the file's line ends.

        Splices at the same position keep their order.
        """
        parts, position = [], 0
        for start, end, text in sorted(splices, key=lambda splice: splice[:2]):
            parts += [self.text[position:start], text.replace("\n", self.newline)]
            position = max(position, end)
        return replace(self, text="".join(parts) + self.text[position:])

    def encode(self) -> bytes:
        """Encode as UTF-8 without a byte order mark, the only form that every daemon version reads."""
        return self.text.encode("utf-8", "surrogateescape")

    def recoding_notes(self) -> list[str]:
        if self.encoding == "utf-8":
            return []
        was = "UTF-8 with a byte order mark" if self.encoding == "utf-8-sig" else self.encoding.upper()
        return [f"{self.path} was {was} and is written as plain UTF-8."]


def decode(path: str, content: bytes, *, keep_stray_bytes: bool = False) -> Source:
    """Decode UTF-8, UTF-16 or UTF-32. A legacy code page is never guessed.

    Invalid bytes raise InputError, unless the file is UTF-8 and ``keep_stray_bytes`` is set.
    """
    if len(content) > MAX_BYTES:
        raise InputError(f"{path}: larger than 1 MiB. Check that this is the right file.")
    encoding = json.detect_encoding(content)
    errors = "surrogateescape" if keep_stray_bytes and encoding.startswith("utf-8") else "strict"
    try:
        text = content.decode(encoding, errors)
    except UnicodeDecodeError as error:
        good = error.object[: error.start].decode(encoding, "replace")
        name = encoding.removesuffix("-sig").upper()
        raise Source(path, content, good, encoding, "\n").error(
            len(good), f"not valid {name}", "Save the file as UTF-8."
        ) from None
    text = text.lstrip("\ufeff")
    line_ends = Counter(LINE_END.findall(text)).most_common(1)
    return Source(path, content, text, encoding, line_ends[0][0] if line_ends else "\n")
