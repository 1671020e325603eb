"""Times a report on a year of usage history, beside one plain scan of the same rows."""

import argparse
import random
import sqlite3
import statistics
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path

from gpuwright.services.queue.history import DAY, GROUPINGS, HOUR, HOURS_KEPT, History, Use

NOW = 1_800_000_000.0


def fill(history: History, people: int, days: int) -> None:
    """Store the worst case for the size: every person holds a GPU on every day, and for 8 hours."""
    rng = random.Random(0)
    for day in range(days, 0, -1):
        midnight = (NOW // DAY - day) * DAY
        # Older hours are pruned anyway, and take long to write.
        hours = 8 if day * DAY <= HOURS_KEPT else 1
        starts = [midnight + rng.randrange(16) * HOUR for _ in range(people)]
        uses = [
            Use(
                f"t{n % 25}",
                f"p{n}",
                f"node{n % 64}",
                str(n // 64 % 8),
                start,
                start + hours * HOUR,
                8192,
                4096,
                50,
            )
            for n, start in enumerate(starts)
        ]
        history.add(uses, midnight + DAY)
    history.prune(NOW, 400)


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--people", type=int, default=1000)
    parser.add_argument("--days", type=int, default=365)
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        history = History(path := Path(folder, "history.db"))
        fill(history, flags.people, flags.days)
        with closing(sqlite3.connect(path)) as db:
            scan = f"SELECT count(*), sum(booked), sum(used) FROM usage WHERE span = {DAY} AND kind = 0"
            print(
                f"{db.execute(scan).fetchone()[0]:,} days of people, in a file of "
                f"{path.stat().st_size >> 20} MiB"
            )
            for by in (one for one in GROUPINGS if one != "hour"):
                year = partial(history.report, by, NOW - flags.days * DAY, NOW, NOW)
                rounds = [(seconds(year), seconds(lambda: db.execute(scan).fetchall())) for _ in range(5)]
                report, floor = map(statistics.median, zip(*rounds, strict=True))
                print(f"--by {by}: {report:.2f} s, {report / floor:.0f} times a plain scan")


if __name__ == "__main__":
    main()
