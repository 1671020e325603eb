"""The period of a usage report, and the report as CSV."""

import csv
import io
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from gpuwright.shared.errors import InputError
from gpuwright.shared.values import duration

GROUPS = {
    "user": ("user", "team"),
    "team": ("team",),
    "gpu": ("node", "gpu"),
    "day": ("day",),
    "hour": ("hour",),
}
_FIGURES = (
    *(f"{name}_gib_hours" for name in ("booked", "measured", "used", "idle")),
    *("memory_percent", "compute_percent"),
)
# A spreadsheet runs a cell that starts with one of these as a formula.
_FORMULA_STARTS = tuple("=+-@\t\r\n\uff1d\uff0b\uff0d\uff20")


def _moment(option: str, text: str, now: float) -> float:
    try:
        if "-" not in text and text.strip()[-1:].isalpha():
            return max(now - duration(text), 0)
        moment = datetime.fromisoformat(text.strip())
        return max(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp(), 0)
    except (ValueError, OverflowError):
        raise InputError(
            f"{option}: expected a time back, such as 12h or 7d, or a date such as 2026-11-01."
        ) from None


def period(since: str, until: str | None, now: float) -> tuple[float, float | None]:
    start, end = _moment("--since", since, now), _moment("--until", until, now) if until else None
    if start >= (now if end is None else min(end, now)):
        raise InputError("--since must be before --until, and in the past.")
    return start, end


def in_words(timestamp: str) -> str:
    return f"{timestamp[:10]} {timestamp[11:16]} UTC"


def cautions(report: dict[str, Any]) -> Iterator[str]:
    """Yield what a reader must know about the parts of the period that were not measured."""
    if report["history_begins"] > report["since"]:
        yield f"The history begins at {in_words(report['history_begins'])}."
    for gap in report["gaps"]:
        yield (
            f"Gap from {in_words(gap['since'])} to {in_words(gap['until'])}: the queue was down. Nothing was "
            "measured, and pods that were deleted then are missing for that time."
        )
    if report["fault"]:
        yield report["fault"]


def as_csv(report: dict[str, Any]) -> str:
    """Return the rows as CSV. A name that looks like a formula gets an apostrophe before it."""
    text, groups = io.StringIO(), GROUPS[report["by"]]
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow((*groups, *_FIGURES))
    for row in report["rows"]:
        names = ["'" * row[key].startswith(_FORMULA_STARTS) + row[key] for key in groups]
        writer.writerow((*names, *(row[key] for key in _FIGURES)))
    return text.getvalue()
