import asyncio
import random

import pytest

from gpuwright.services.queue import collector, logs

LINES = [b"one\n", b"\n", b"  two \xff\r\n", b"x" * 200_000 + b"\n", b"last, with no end"]


def stamped(lines):
    return b"".join(b"2026-01-01T00:00:00.%09d+08:00 %s" % pair for pair in enumerate(lines))


def store(log, data, seed=0):
    async def chunks():
        rng, rest = random.Random(seed), data
        while rest:
            size = rng.choice((1, 7, 50, 30_000))
            yield rest[:size]
            rest = rest[size:]

    asyncio.run(collector.store(chunks(), log, "pod"))


def whole(log):
    text, offset = b"", 0
    while offset < log.size:
        data, offset = log.read(offset)
        text += data
    return text


@pytest.mark.parametrize("known", range(len(LINES) + 1))
def test_a_restart_stores_no_line_twice(tmp_path, known):
    store(logs.Log(tmp_path), stamped(LINES[:known]), known)
    for path in tmp_path.glob("*.log"):
        path.write_bytes(path.read_bytes() + b"written just before a crash")
    store(logs.Log(tmp_path), stamped(LINES), known)
    assert whole(logs.Log(tmp_path)) == b"".join(LINES)


def test_a_huge_log_keeps_its_end_and_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr(logs, "FILE_BYTES", 10)
    log = logs.Log(tmp_path)
    for n in range(100):
        log.append(b"line %04d\n" % n)
    note, *kept = whole(log).splitlines()
    assert b"earlier output was dropped" in note
    assert kept == [b"line %04d" % n for n in range(96, 100)]


def test_a_log_goes_with_its_job(tmp_path):
    kept = logs.Logs(tmp_path)
    for uid in "ab":
        kept.of(uid).append(b"text")
    kept.keep_only({"a"})
    assert (whole(kept.of("a")), whole(kept.of("b"))) == (b"text", b"")
