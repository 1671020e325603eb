"""The lease that says which run may change this host. The controller decides when a holder is dead."""

from __future__ import annotations

import json
import os
import time

from gpuwright.host import files, journal
from gpuwright.host.system import Failure, Json, read_text


def _path() -> str:
    return os.path.join(journal.ROOT, "lease")


def _current() -> Json | None:
    try:
        lease: Json = json.loads(read_text(_path()))
    except ValueError:
        return None
    return lease if lease["until"] > time.time() else None


def take(request: Json) -> Json:
    """Take or renew the lease. If another run holds it, return that holder, unless it is the run ``dead``."""
    if read_text("/etc/machine-id").strip() != request["machine_id"]:
        raise Failure("this is not the machine that was surveyed under that name. Nothing was changed.")
    with journal.lock():
        lease = _current()
        if lease and lease["holder"]["run"] not in (request["holder"]["run"], request["dead"]):
            return {"holder": lease["holder"], "seconds": lease["until"] - time.time()}
        content = json.dumps({"holder": request["holder"], "until": time.time() + request["seconds"]})
        files.replace(_path(), content.encode(), {**files.ownership(_path()), "mode": 0o600})
        return {"holder": None}


def release(request: Json) -> Json:
    if os.path.exists(_path()):
        with journal.lock(wait=2):  # A change that outlives its run keeps the lease too.
            lease = _current()
            if lease is None or lease["holder"]["run"] == request["run"]:
                files.discard(_path())
                journal.remove_if_empty()
    return {}
