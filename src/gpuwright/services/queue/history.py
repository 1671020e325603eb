"""Usage history in SQLite: sums by hour and by day, for each person and for each GPU."""

import math
import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from gpuwright.services.common import database
from gpuwright.shared.errors import InputError
from gpuwright.shared.teams.order import HALF_LIFE_SECONDS

FORMAT = 1
HOUR, DAY = 3600, 86400
# Hours are kept this long, and after that only days.
HOURS_KEPT = 35 * DAY
_PERSON, _GPU = 0, 1
_GIB_HOUR = 1024 * HOUR
# The amounts are in MiB-seconds. A row's subject is a team and a person, or a node and a card.
_SCHEMA = """
CREATE TABLE usage (
    span INTEGER, kind INTEGER, start INTEGER, place TEXT, name TEXT,
    booked REAL, measured REAL, used REAL, busy REAL, idle REAL,
    PRIMARY KEY (span, kind, start, place, name)
) WITHOUT ROWID;
CREATE TABLE gaps (start REAL, end REAL);
CREATE TABLE progress (began REAL, counted_until REAL);
"""
_ADD = """
INSERT INTO usage VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET
    booked = booked + excluded.booked, measured = measured + excluded.measured,
    used = used + excluded.used, busy = busy + excluded.busy, idle = idle + excluded.idle
"""
# For each way to group: the kind of row, the SQL of the group, and the names of its columns.
GROUPINGS = {
    "user": (_PERSON, "name, place", ("user", "team")),
    "team": (_PERSON, "place", ("team",)),
    "gpu": (_GPU, "place, name", ("node", "gpu")),
    "day": (_PERSON, f"start / {DAY}", ("day",)),
    "hour": (_PERSON, f"start / {HOUR}", ("hour",)),
}


class Use(NamedTuple):
    """One pod on one card for some time. ``used_mib`` and ``busy_percent`` are None if nothing was read."""

    team: str
    user: str
    node: str
    gpu: str
    start: float
    end: float
    booked_mib: int
    used_mib: int | None = None
    busy_percent: int | None = None

    def amounts(self) -> tuple[float, ...]:
        if self.used_mib is None:
            return self.booked_mib, 0, 0, 0, 0
        # The driver gives the compute of a whole card. A pod with no memory there has no part in it.
        busy = self.booked_mib * (self.busy_percent or 0) / 100 * bool(self.used_mib)
        is_idle = not self.used_mib or self.busy_percent == 0
        return self.booked_mib, self.booked_mib, self.used_mib, busy, self.booked_mib * is_idle


def _pieces(start: float, end: float, span: int) -> Iterator[tuple[int, float]]:
    """Yield the start of each hour or day that the time touches, with its seconds there."""
    for first in range(int(start // span * span), math.ceil(end), span):
        if (seconds := min(end, first + span) - max(start, first)) > 0:
            yield first, seconds


def _timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


class History:
    """Each call opens the file anew, so that a report can run in another thread."""

    def __init__(self, path: Path) -> None:
        self._path = path
        database.prepare(path, _SCHEMA, FORMAT)

    def _open(self) -> closing[sqlite3.Connection]:
        return closing(sqlite3.connect(self._path, timeout=30))

    def counted_until(self) -> float | None:
        with self._open() as db:
            until: float | None = db.execute("SELECT max(counted_until) FROM progress").fetchone()[0]
        return until

    def add(self, uses: Iterable[Use], until: float, gap: bool = False) -> None:
        """Store what was used since the last call. One transaction also stores ``until``."""
        rows: defaultdict[tuple[Any, ...], list[float]] = defaultdict(lambda: [0.0] * 5)
        for use in uses:
            amounts = use.amounts()
            for span in (HOUR, DAY):
                for start, seconds in _pieces(use.start, use.end, span):
                    for kind, subject in ((_PERSON, use[:2]), (_GPU, use[2:4])):
                        sums = rows[span, kind, start, *subject]
                        sums[:] = [old + amount * seconds for old, amount in zip(sums, amounts, strict=True)]
        with self._open() as db, db:
            db.executemany(_ADD, [(*key, *sums) for key, sums in rows.items()])
            if gap:
                db.execute("INSERT INTO gaps SELECT counted_until, ? FROM progress", (until,))
            if not db.execute("UPDATE progress SET counted_until = ?", (until,)).rowcount:
                db.execute("INSERT INTO progress VALUES (?, ?)", (until, until))

    def prune(self, now: float, days: int) -> None:
        oldest = (now // DAY - days) * DAY
        with self._open() as db, db:
            for span, limit in ((HOUR, max(oldest, (now - HOURS_KEPT) // DAY * DAY)), (DAY, oldest)):
                db.execute("DELETE FROM usage WHERE span = ? AND kind IN (0, 1) AND start < ?", (span, limit))
            db.execute("DELETE FROM gaps WHERE end < ?", (oldest,))
            db.execute("UPDATE progress SET began = max(began, ?)", (oldest,))

    def recent(self, now: float) -> dict[tuple[str, str], float]:
        """Return the MiB that each team and person has held on average, with more weight on later hours."""
        found: defaultdict[tuple[str, str], float] = defaultdict(float)
        query = "SELECT start, place, name, booked FROM usage WHERE span = ? AND kind = ? AND start > ?"
        with self._open() as db:
            for start, team, user, booked in db.execute(query, (HOUR, _PERSON, now - 7 * HALF_LIFE_SECONDS)):
                weight = 0.5 ** ((now - start) / HALF_LIFE_SECONDS) * math.log(2) / HALF_LIFE_SECONDS
                found[team, user] += booked * weight
        return found

    def report(
        self, by: str, since: float, until: float, now: float, user: str | None = None
    ) -> dict[str, Any]:
        """Sum up a period, widened to whole hours. Where only days are kept, it is widened to whole days."""
        if by not in GROUPINGS or (user and by == "gpu"):
            raise InputError(f"Usage is grouped by {', '.join(GROUPINGS)}, and one person's not by gpu.")
        first, last = (HOUR if moment > now - HOURS_KEPT else DAY for moment in (since, until))
        if by == "hour" and first == DAY:
            raise InputError(f"Hours are kept for {HOURS_KEPT // DAY} days. Ask for less, or group by day.")
        since, until = since // first * first, math.ceil(until / last) * last
        with self._open() as db:
            db.execute("BEGIN")
            rows = self._sums(db, by, since, until, user)
            people = rows if by == "user" else self._sums(db, "user", since, until, user)
            began, counted = db.execute("SELECT * FROM progress").fetchone() or (now, now)
            gaps = db.execute("SELECT * FROM gaps WHERE end > ? AND start < ?", (since, until)).fetchall()
        idlers = [one for one in people if one["idle_gib_hours"] >= max(1, one["measured_gib_hours"] / 2)]
        return {
            "by": by,
            "since": _timestamp(since),
            "until": _timestamp(min(until, counted)),
            "history_begins": _timestamp(began),
            "rows": rows,
            "idle": sorted(idlers, key=lambda one: -one["idle_gib_hours"]),
            "gaps": [{"since": _timestamp(start), "until": _timestamp(end)} for start, end in gaps],
        }

    def _sums(
        self, db: sqlite3.Connection, by: str, since: float, until: float, user: str | None
    ) -> list[dict[str, Any]]:
        kind, group, columns = GROUPINGS[by]
        first_day = min(math.ceil(since / DAY) * DAY, until)
        last_day = max(until // DAY * DAY, first_day)
        periods = [
            (HOUR, since, first_day),
            (HOUR if by == "hour" else DAY, first_day, last_day),
            (HOUR, last_day, until),
        ]
        query = f"""
            SELECT {group}, sum(booked), sum(measured), sum(used), sum(busy), sum(idle) FROM usage
            WHERE span = ?1 AND kind = ?2 AND start >= ?3 AND start < ?4 AND (?5 IS NULL OR name = ?5)
            GROUP BY {group}"""
        totals: defaultdict[tuple[Any, ...], list[float]] = defaultdict(lambda: [0.0] * 5)
        for span, start, end in periods:
            for row in db.execute(query, (span, kind, start, end, user)):
                sums = totals[row[:-5]]
                sums[:] = map(sum, zip(sums, row[-5:], strict=True))
        order = sorted(totals, key=None if by in ("day", "hour", "gpu") else lambda key: -totals[key][0])
        return [dict(zip(columns, _shown(by, key), strict=True)) | _figures(*totals[key]) for key in order]

    def copy_to(self, path: Path) -> None:
        with self._open() as db, closing(sqlite3.connect(path)) as copy:
            db.backup(copy)


def _shown(by: str, key: tuple[Any, ...]) -> tuple[Any, ...]:
    if by == "hour":
        return (_timestamp(key[0] * HOUR)[:16].replace("T", " "),)
    return (_timestamp(key[0] * DAY)[:10],) if by == "day" else key


def _figures(
    booked: float, measured: float, used: float, busy: float, idle: float
) -> dict[str, float | None]:
    hours = {"booked": booked, "measured": measured, "used": used, "idle": idle}
    percents = {"memory": used, "compute": busy}
    return {f"{name}_gib_hours": round(amount / _GIB_HOUR, 4) for name, amount in hours.items()} | {
        f"{name}_percent": round(100 * amount / measured, 1) if measured else None
        for name, amount in percents.items()
    }
