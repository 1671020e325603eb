"""The guarded change: the only way that gpuwright edits a file that a daemon depends on.

The steps are: check that the files have not changed since the survey, validate the new files with the
daemon, journal the originals, rename the new files into place, reload the daemon, and check its health.
If the check fails, the originals are restored.
"""

from __future__ import annotations

import contextlib
import json
import os
import signal
from typing import Callable

from gpuwright.host import daemons, files, journal, rancher_daemons
from gpuwright.host.system import Failure, Json, tail

_RESTORED = "The original is back in place, and the host works as before."


def change(request: Json) -> Json:
    """Make one change. It finishes even if the SSH session drops."""
    return detached(lambda: change_here(request))


def recover(request: Json) -> Json:
    """Restore the files of changes that a crash or a power cut left half done."""
    return detached(recover_here)


def recover_here() -> Json:
    with journal.lock():
        outcomes = _recover()
    for outcome in outcomes:
        if not outcome.endswith(_RESTORED):
            raise Failure(outcome)
    return {"restored": outcomes}


def change_here(request: Json) -> Json:
    with journal.lock():
        _recover()
        daemon = _daemon(request["daemon"])
        try:
            daemon.prepare()
            entry = _stage(request, daemon)
        except (Failure, OSError) as error:
            raise Failure(f"{error} Nothing was changed.") from None
        try:
            for record in entry["files"]:
                _swap(record, "new", record["after"] is not None)
            daemon.activate()
            daemon.wait_until_healthy(changed=True)
        except Exception as error:  # After any error, the change is not known to work.
            logs = tail(daemon.logs())
            outcome = _restore(entry, daemon)
            raise Failure(
                f"{error}\n{outcome}" + (f"\nIts last log lines:\n{logs}" if logs else "")
            ) from None
        _finish(entry, journal.APPLIED)
        return {"entry": entry["number"]}


def _daemon(spec: Json) -> daemons.Daemon:
    return rancher_daemons.from_spec(spec) if spec.get("embedded") else daemons.from_spec(spec)


def _stage(request: Json, daemon: daemons.Daemon) -> Json:
    """Write and validate the temporary files, and return the new journal entry.

    A full disk therefore stops the change before any file that a daemon reads is touched.
    """
    records = [_record(wanted) for wanted in request["files"]]
    try:
        for wanted, record in zip(request["files"], records):
            _write_temporary(record, "old", record["before"])
            _write_temporary(record, "new", wanted["content"])
            if wanted["content"] is not None:
                daemon.validate(wanted["path"], files.temporary_path(record["target"], "new"))
        fields = {key: request[key] for key in ("run", "step", "summary", "daemon", "undoes")}
        return journal.start({**fields, "files": records})
    except BaseException:
        _clean(records)
        raise


def _record(wanted: Json) -> Json:
    target = os.path.realpath(wanted["path"])  # Edit a symlink's target, so that the link stays.
    before = files.read(target)
    if files.digest(before) != wanted["expect"]:
        raise Failure(f"{wanted['path']} has changed since it was surveyed. Run gpuwright again.")
    owner = files.ownership(target)
    if before is None:
        owner["mode"] = wanted["mode"]
    return {
        "path": wanted["path"],
        "target": target,
        "before": files.encode(before),
        "after": wanted["content"],
        "owner": owner,
        "folders": files.missing_parents(target) + wanted["prune"],
    }


def _write_temporary(record: Json, suffix: str, encoded: str | None) -> None:
    content = files.decode(encoded)
    if content is not None:
        files.write(files.temporary_path(record["target"], suffix), content, record["owner"])


def _swap(record: Json, suffix: str, exists: bool) -> None:
    if exists:
        files.move(files.temporary_path(record["target"], suffix), record["target"])
    elif os.path.exists(record["target"]):
        files.discard(record["target"])
        files.sync_folder(record["target"])


def _restore(entry: Json, daemon: daemons.Daemon) -> str:
    """Put the originals back, last file first, and return a message with the outcome."""
    try:
        for record in reversed(entry["files"]):
            # Restore only our version. Any other content is the original, or a manual fix after a crash.
            if files.encode(files.read(record["target"])) == record["after"]:
                if not os.path.exists(files.temporary_path(record["target"], "old")):
                    _write_temporary(record, "old", record["before"])
                _swap(record, "old", record["before"] is not None)
    except (Failure, OSError) as error:
        return f"The original could NOT be put back ({error}). It is in {journal.ROOT}/journal."
    try:
        daemon.activate()
        daemon.wait_until_healthy(changed=False)
        outcome = _RESTORED
    except Exception as error:
        outcome = f"The original is back in place, but the host has NOT recovered: {error}"
    _finish(entry, journal.RESTORED)
    return outcome


def _recover() -> list[str]:
    unfinished = [entry for entry in reversed(journal.entries()) if entry["state"] == journal.STARTED]
    return [f"{entry['summary']}: {_restore(entry, _daemon(entry['daemon']))}" for entry in unfinished]


def _finish(entry: Json, state: str) -> None:
    _clean(entry["files"])
    journal.save(entry, state)


def _clean(records: list[Json]) -> None:
    """Remove the temporary files, and any folders of these records that are now empty."""
    for record in reversed(records):
        for suffix in ("old", "new"):
            files.discard(files.temporary_path(record["target"], suffix))
        for folder in record["folders"]:
            with contextlib.suppress(OSError):
                os.rmdir(folder)


def detached(work: Callable[[], Json]) -> Json:
    """Run ``work`` in a process that neither a hang-up nor a closed pipe can stop, and wait for it."""
    reader, writer = os.pipe()
    if os.fork() == 0:
        try:
            os.close(reader)
            _detach()
            try:
                reply: Json = {"result": work()}
            except Exception as error:
                reply = {"error": str(error) if isinstance(error, Failure) else repr(error)}
            with open(writer, "w") as pipe:
                json.dump(reply, pipe)
        finally:
            os._exit(0)
    os.close(writer)
    with open(reader) as pipe:
        text = pipe.read()
    if not text:
        raise Failure("the change was killed. The next run restores the original.")
    answer = json.loads(text)
    if "error" in answer:
        raise Failure(answer["error"])
    result: Json = answer["result"]
    return result


def _detach() -> None:
    os.setsid()
    # logind may send SIGTERM to all of a session's processes when it closes. Handlers, unlike
    # SIG_IGN, are not inherited by the programs that the change runs.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    null = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1, 2):
        os.dup2(null, descriptor)
