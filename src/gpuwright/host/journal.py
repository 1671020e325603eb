"""The host's record of every change, with the original of each file."""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import time
from typing import Iterator

from gpuwright.host import files
from gpuwright.host.system import Failure, Json

FORMAT = 1
ROOT = "/var/lib/gpuwright"
LOCK_WAIT_SECONDS = 600

# An entry is "started" before the first file moves, and ends as "applied" or "restored".
STARTED, APPLIED, RESTORED = "started", "applied", "restored"


def folder(name: str) -> str:
    """A folder of ours that only root can read, since originals may hold secrets."""
    os.makedirs(ROOT, mode=0o700, exist_ok=True)
    path = os.path.join(ROOT, name)
    os.makedirs(path, mode=0o700, exist_ok=True)
    return path


@contextlib.contextmanager
def lock() -> Iterator[None]:
    """Let one change run at a time. The kernel frees the lock when its holder dies."""
    with open(os.path.join(folder(""), "lock"), "w") as file:
        deadline = time.monotonic() + LOCK_WAIT_SECONDS
        while True:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if time.monotonic() > deadline:
                    raise Failure("another gpuwright change is still running on this host.") from None
                time.sleep(0.2)
        yield


def entries() -> list[Json]:
    """Every entry, oldest first."""
    path = os.path.join(ROOT, "journal")
    names = sorted(os.listdir(path)) if os.path.isdir(path) else []
    return [_load(os.path.join(path, name)) for name in names if name.endswith(".json")]


def _load(path: str) -> Json:
    try:
        with open(path, encoding="utf-8") as file:
            entry: Json = json.load(file)
        version = entry["format"]
    except (ValueError, KeyError, TypeError):
        raise Failure(f"the journal entry {path} is damaged. Move it out of that folder to go on.") from None
    if version != FORMAT:
        raise Failure(f"{path} has format {version}, from a newer gpuwright. Upgrade gpuwright.")
    return entry


def start(fields: Json) -> Json:
    number = max((entry["number"] for entry in entries()), default=0) + 1
    when = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    entry = {"format": FORMAT, "number": number, "time": when, **fields}
    save(entry, STARTED)
    return entry


def save(entry: Json, state: str) -> None:
    entry["state"] = state
    path = os.path.join(folder("journal"), f"{entry['number']:06d}.json")
    files.replace(path, json.dumps(entry, indent=1).encode(), {**files.ownership(path), "mode": 0o600})
