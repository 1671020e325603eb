"""Which run may change this host. The controller decides when a holder no longer counts."""

from __future__ import annotations

import json
import os
import time

from gpuwright.host import files, journal
from gpuwright.host.system import Json, read_text


def _path() -> str:
    return os.path.join(journal.ROOT, "lease")


def _current() -> Json | None:
    try:
        lease: Json = json.loads(read_text(_path()))
    except ValueError:
        return None
    return lease if lease["until"] > time.time() else None


def take(request: Json) -> Json:
    """Take or renew the lease, unless it is held by a run other than this one and ``dead``."""
    with journal.lock():
        lease = _current()
        if lease and lease["holder"]["run"] not in (request["holder"]["run"], request["dead"]):
            return {"holder": lease["holder"], "seconds": lease["until"] - time.time()}
        content = json.dumps({"holder": request["holder"], "until": time.time() + request["seconds"]})
        files.replace(_path(), content.encode(), {**files.ownership(_path()), "mode": 0o600})
        return {"holder": None}


def release(request: Json) -> Json:
    if os.path.exists(_path()):
        with journal.lock():
            lease = _current()
            if lease is None or lease["holder"]["run"] == request["run"]:
                files.discard(_path())
                journal.remove_if_empty()
    return {}
