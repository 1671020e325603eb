"""Read a CSV file as spreadsheets and editors save it."""

import csv
import io
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from itertools import islice
from pathlib import Path

from gpuwright.shared.errors import InputError

MAX_BYTES = 32 << 20
MAX_LINES = 500_000
_HEADER_WITHIN_LINES = 1000
_DELIMITERS = ",;\t|"
# 1.000 may be one or a thousand, so it is refused. A number with an exponent is not ambiguous.
_NUMBER = re.compile(r"\+?[0-9]{1,15}([.,]00?)?|\+?[0-9]{1,3}([.,][0-9]{1,20})?[eE][-+]?[0-9]{1,3}")


@dataclass(frozen=True, slots=True)
class Row:
    path: Path
    line: int
    cells: dict[str, str]

    def error(self, cause: str) -> InputError:
        return InputError(f"{self.path} line {self.line}: {cause}.")

    def text(self, column: str) -> str:
        if not self.cells.get(column):
            raise self.error(f"{column} is empty")
        return self.cells[column]

    def number(self, column: str) -> int:
        text = self.text(column)
        value = Decimal(text.replace(",", ".")) if _NUMBER.fullmatch(text) else None
        if value is None or value >= 10**15 or value != int(value):
            raise self.error(f"{column} is {text[:40]!r}. Write a whole number of 0 or more, digits only")
        return int(value)


def read_rows(path: Path, required: Sequence[str]) -> list[Row]:
    """Return the rows under the first line that names every ``required`` column."""
    text = _decode(path)
    lines = list(islice(io.StringIO(text, newline=None), MAX_LINES + 1))
    if len(lines) > MAX_LINES:
        raise InputError(f"{path} has more than {MAX_LINES:,} lines, the most that simulate reads.")
    start, delimiter, header = _find_header(path, lines[:_HEADER_WITHIN_LINES], required)
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True)
    rows, line = [], start + 1
    try:
        for record in reader:
            cells = [cell.strip() for cell in record]
            if any(cells) and not cells[0].startswith("#") and list(map(_column, cells)) != header:
                rows.append(row := Row(path, line, dict(zip(header, cells, strict=False))))
                if cells[0].lower().rstrip(":") in ("total", "totals", "grand total", "sum"):
                    raise row.error(
                        f"{cells[0]!r} looks like a row of sums. Delete it, or give it another name"
                    )
                if any(cells[len(header) :]):
                    raise row.error(f"{len(cells)} values for {len(header)} columns")
                if any("\n" in cell and cell.count(delimiter) >= len(header) - 1 for cell in record):
                    raise row.error("a quotation mark is not closed")
            line = start + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path} line {line}: {error}.") from None
    if not rows:
        raise InputError(f"{path} line {start}: there is no row under this header.")
    return rows


def _decode(path: Path) -> str:
    try:
        with path.open("rb") as stream:
            data = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None
    if len(data) > MAX_BYTES:
        raise InputError(f"{path} is larger than {MAX_BYTES >> 20} MiB, the most that simulate reads.")
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError:
        # Excel on Windows saves CSV in this encoding.
        return data.decode("cp1252", errors="replace")


def _column(title: str) -> str:
    return re.sub(r"[\s-]+", "_", title.strip().strip('"').lower())


def _find_header(path: Path, lines: Sequence[str], required: Sequence[str]) -> tuple[int, str, list[str]]:
    nearest, missing = 1, list(required)
    for number, line in enumerate(lines, 1):
        for delimiter in _DELIMITERS:
            header = list(map(_column, line.split(delimiter)))
            absent = [column for column in required if column not in header]
            if not absent:
                if twice := [column for column in required if header.count(column) > 1]:
                    raise InputError(f"{path} line {number}: two columns are named {twice[0]}.")
                return number, delimiter, header
            if len(absent) < len(missing):
                nearest, missing = number, absent
    raise InputError(
        f"{path} line {nearest}: there is no column {missing[0]}. The header must name {', '.join(required)}."
    )
