"""The host's record of every change, with the original of each file."""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import shutil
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
    """Create and return a gpuwright folder that only root can read, because originals may hold secrets."""
    os.makedirs(ROOT, mode=0o700, exist_ok=True)
    path = os.path.join(ROOT, name)
    os.makedirs(path, mode=0o700, exist_ok=True)
    return path


@contextlib.contextmanager
def lock(wait: float | None = None) -> Iterator[None]:
    """Let one change run at a time. The kernel frees the lock when its holder dies."""
    with open(os.path.join(folder(""), "lock"), "w") as file:
        deadline = time.monotonic() + (LOCK_WAIT_SECONDS if wait is None else wait)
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
    """Return every entry, oldest first."""
    path = os.path.join(ROOT, "journal")
    names = sorted(os.listdir(path)) if os.path.isdir(path) else []
    return [_load(os.path.join(path, name)) for name in names if name.endswith(".json")]


def _load(path: str) -> Json:
    try:
        with open(path, encoding="utf-8") as file:
            entry: Json = json.load(file)
        version = entry["format"]
    except (ValueError, KeyError, TypeError):
        raise Failure(
            f"the journal entry {path} is damaged. Move it out of that folder to continue."
        ) from None
    if version != FORMAT:
        raise Failure(f"{path} has format {version}, from a newer gpuwright. Upgrade gpuwright.")
    return entry


def start(fields: Json, state: str = STARTED) -> Json:
    number = max((entry["number"] for entry in entries()), default=0) + 1
    when = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    entry = {"format": FORMAT, "number": number, "time": when, **fields}
    save(entry, state)
    return entry


def save(entry: Json, state: str) -> None:
    entry["state"] = state
    path = os.path.join(folder("journal"), f"{entry['number']:06d}.json")
    files.replace(path, json.dumps(entry, indent=1).encode(), {**files.ownership(path), "mode": 0o600})


def in_effect() -> list[Json]:
    """Return the applied entries that no later entry has undone. Undo entries are not included."""
    applied = [entry for entry in entries() if entry["state"] == APPLIED]
    undone = {number for entry in applied for number in entry.get("undoes") or ()}
    return [entry for entry in applied if entry.get("undoes") is None and entry["number"] not in undone]


def record(request: Json) -> Json:
    """Journal a change that does not edit a file. Call this before making the change."""
    with lock():
        return {"entry": start({"files": [], **request}, APPLIED)["number"]}


def forget(request: Json) -> Json:
    with lock():
        if in_effect():
            raise Failure("the host's journal still has changes in effect, so it was not deleted.")
        for name in ("journal", "inbox"):
            shutil.rmtree(os.path.join(ROOT, name), ignore_errors=True)
    return {}


def exists() -> bool:
    return os.path.isdir(os.path.join(ROOT, "journal"))


def remove_if_empty() -> None:
    """Remove gpuwright's folder if only the lock file is left. The caller must hold the lock."""
    if os.listdir(ROOT) == ["lock"]:
        shutil.rmtree(ROOT)
