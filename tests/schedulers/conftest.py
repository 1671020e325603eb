import fcntl
import os
from pathlib import Path

import pytest

from gpuwright.lab.build import conda
from gpuwright.lab.build.cache import Cache


@pytest.fixture(scope="session")
def scheduler_binary():
    """Gives the kube-scheduler of a release, from conda-forge the first time."""
    root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "gpuwright" / "schedulers"
    root.mkdir(parents=True, exist_ok=True)
    cache = Cache(root, print)

    def fetch(release):
        with (root / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            prefix = conda.environment(cache, f"server-{release}", f"kubernetes-server=={release}")
        return prefix / "bin/kube-scheduler"

    return fetch
