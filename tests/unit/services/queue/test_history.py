import csv
import io
import random
import sqlite3
from contextlib import closing
from datetime import UTC, datetime

import pytest

from gpuwright.services.queue.history import DAY, HOUR, History, Use
from gpuwright.services.queue.meter import Meter
from gpuwright.shared import names
from gpuwright.shared.errors import GpuwrightError, InputError
from gpuwright.shared.gpu.ledger import Ledger
from gpuwright.shared.jobs import reports
from tests.unit.services.builders import divided, node, pod, whole

MIDNIGHT = 20_000 * DAY


@pytest.fixture
def history(tmp_path):
    return History(tmp_path / "history.db")


def booked(history, by="user", since=0, until=MIDNIGHT + 9 * DAY, now=MIDNIGHT + 9 * DAY):
    key = reports.GROUPS[by][-1 if by == "gpu" else 0]
    return {row[key]: row["booked_gib_hours"] for row in history.report(by, since, until, now)["rows"]}


def stamp(seconds):
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def bound(item, at, ended=None):
    item["metadata"] |= {"namespace": "team-vision", "creationTimestamp": stamp(at - 500)}
    item["metadata"]["annotations"][names.USER] = item["metadata"]["name"]
    item["status"]["conditions"] = [{"type": "PodScheduled", "lastTransitionTime": stamp(at)}]
    if ended:
        item["status"]["phase"] = "Succeeded"
        item["status"]["containerStatuses"] = [{"state": {"terminated": {"finishedAt": stamp(ended)}}}]
    return item


def meter_of(history):
    return Meter(history, Ledger.of([node("n", 14, 23, mixed=True)], []))


@pytest.mark.parametrize("seed", range(5))
def test_any_period_adds_up_to_the_time_within_it(history, seed):
    rng = random.Random(seed)
    spans = [sorted(MIDNIGHT + rng.uniform(0, 5 * DAY) for _ in "ab") for _ in range(20)]
    history.add([Use("t", "ann", "n", "0", start, end, 1024) for start, end in spans], MIDNIGHT + 5 * DAY)
    since, until = sorted(MIDNIGHT + hour * HOUR for hour in rng.sample(range(120), 2))
    within = sum(max(min(end, until) - max(start, since), 0) for start, end in spans) / HOUR
    for by in reports.GROUPS:
        assert sum(booked(history, by, since, until).values()) == pytest.approx(within, abs=0.01)


def test_a_restart_neither_loses_nor_doubles_hours_and_shows_as_a_gap(history):
    first, lasting = meter_of(history), bound(pod("ann", 4, on="n", card="GPU-n-0"), MIDNIGHT)
    first.count({}, MIDNIGHT - 10)
    first.see(lasting, MIDNIGHT)
    first.count({}, MIDNIGHT + 30)
    second = meter_of(history)
    second.see(lasting, MIDNIGHT + HOUR)
    ended = bound(whole("bob", 1, on="n", card="GPU-n-1"), MIDNIGHT + 600, ended=MIDNIGHT + 2400)
    for now in (MIDNIGHT + HOUR, MIDNIGHT + HOUR, MIDNIGHT + HOUR - 60, MIDNIGHT + HOUR + 0.5):
        second.see(ended, now)
        second.count({"GPU-n-0": {"pods": {"team-vision/ann": 1024}}}, now)
    assert booked(history) == {"bob": 11.5, "ann": 4}
    report = history.report("user", 0, MIDNIGHT + DAY, MIDNIGHT + DAY) | {"fault": ""}
    assert report["gaps"] == [{"since": stamp(MIDNIGHT + 30), "until": stamp(MIDNIGHT + HOUR)}]
    assert [round(row["measured_gib_hours"], 2) for row in report["rows"]] == [0, 0]
    assert "Gap from 2024-10-04 00:00 UTC to 2024-10-04 01:00 UTC" in list(reports.cautions(report))[1]


def test_use_is_measured_on_each_card_and_idle_holders_are_named(history):
    meter = meter_of(history)
    meter.count({}, MIDNIGHT)
    meter.see(bound(divided(pod("ann", 8, on="n", card="GPU-n-0,GPU-n-1"), 2), MIDNIGHT - 5), MIDNIGHT)
    meter.see(bound(pod("bob", 4, on="n", card="GPU-n-0"), MIDNIGHT - 5), MIDNIGHT)
    reading = {"busy_percent": 80, "pods": {"team-vision/ann": 1024, "team-vision/bob": 0}}
    for now in range(MIDNIGHT + 30, MIDNIGHT + HOUR + 1, 30):
        meter.count({"GPU-n-0": reading, "GPU-n-1": reading}, now)
    report = history.report("user", MIDNIGHT, MIDNIGHT + HOUR, MIDNIGHT + HOUR)
    figures = [
        (row["used_gib_hours"], row["memory_percent"], row["compute_percent"]) for row in report["rows"]
    ]
    assert figures == [(2, 25, 80), (0, 0, 0)]
    assert [(one["user"], one["idle_gib_hours"]) for one in report["idle"]] == [("bob", 4)]
    assert booked(history, "gpu") == {"0": 8, "1": 4}


def test_old_days_go_and_old_hours_become_days(history):
    now = MIDNIGHT + 100 * DAY
    starts = (MIDNIGHT, now - 50 * DAY + 10 * HOUR)
    history.add([Use("t", "ann", "n", "0", start, start + HOUR, 1024) for start in starts], now)
    history.prune(now, 90)
    assert booked(history, "day", 0, now, now) == {stamp(starts[1])[:10]: 1}
    assert booked(history, "user", starts[1] + 5 * HOUR, now, now) == {"ann": 1}


def test_recent_use_halves_in_a_day(history):
    history.add([Use("t", "ann", "n", "0", MIDNIGHT - 6 * DAY, MIDNIGHT, 1000)], MIDNIGHT)
    assert history.recent(MIDNIGHT)["t", "ann"] == pytest.approx(1000, rel=0.04)
    assert history.recent(MIDNIGHT + DAY)["t", "ann"] == pytest.approx(500, rel=0.04)


def test_a_newer_or_damaged_file_is_refused_and_left_alone(tmp_path):
    with closing(sqlite3.connect(path := tmp_path / "history.db")) as db:
        db.execute("PRAGMA user_version = 2")
    with pytest.raises(InputError, match="newer gpuwright"):
        History(path)
    path.write_bytes(b"not a database" * 100)
    with pytest.raises(GpuwrightError, match="cannot be opened"):
        History(path)
    assert path.read_bytes() == b"not a database" * 100


@pytest.mark.parametrize("name", ["=1+1", "+x", "-x", "@x", '=HYPERLINK("a","b")'])
def test_a_name_stays_text_in_the_csv(history, name):
    history.add(
        [Use("t", user, "n", "0", MIDNIGHT, MIDNIGHT + HOUR, 1024) for user in (name, 'a,"b')], MIDNIGHT
    )
    text = reports.as_csv(history.report("user", 0, MIDNIGHT + DAY, MIDNIGHT + DAY))
    assert {(row["user"], row["booked_gib_hours"]) for row in csv.DictReader(io.StringIO(text))} == {
        (f"'{name}", "1.0"),
        ('a,"b', "1.0"),
    }


@pytest.mark.parametrize(
    ("text", "back"),
    [
        ("7d", 7 * DAY),
        (" 1H30m", 5400),
        ("1.5 h", 5400),
        ("2024-10-03", DAY),
        ("2024-10-04T00:00+02:00", 7200),
    ],
)
def test_a_period_starts_some_time_back_or_at_a_date(text, back):
    assert reports.period(text, None, MIDNIGHT) == (MIDNIGHT - back, None)


@pytest.mark.parametrize("text", ["7", "", "week", "2024-13-01", "-1d", "2030-01-01", "9" * 5000 + "d"])
def test_any_other_period_is_refused(text):
    with pytest.raises(InputError, match="--since"):
        reports.period(text, None, MIDNIGHT)


@pytest.mark.parametrize(("reported", "counted"), [(3603, 3603), (4000, 3600.5)])
def test_a_gpu_is_booked_until_the_end_is_reported_unless_the_watch_was_down(history, reported, counted):
    meter, running = meter_of(history), pod("ann", 14, on="n", card="GPU-n-0")
    meter.count({}, MIDNIGHT)
    meter.see(bound(running, MIDNIGHT - 5), MIDNIGHT)
    meter.see(bound(running, MIDNIGHT - 5, ended=MIDNIGHT + HOUR), MIDNIGHT + reported)
    meter.count({}, MIDNIGHT + 2 * HOUR)
    assert booked(history)["ann"] == pytest.approx(14 * counted / HOUR, abs=0.001)
