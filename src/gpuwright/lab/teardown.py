"""Remove a lab by its name alone, so that removal works even if a crash has damaged the lab's record."""

import contextlib
import os
import signal
from pathlib import Path

from gpuwright.lab import network
from gpuwright.lab.state import RUN, lab_name
from gpuwright.lab.system import run, wait_for


def remove(directory: Path) -> None:
    """End the lab's processes, and delete its cgroups, its namespace and its files. The cache stays."""
    name = lab_name(directory)
    # The services go first, or they could restart a host.
    if network.namespace(name).exists():
        wait_for("the lab's services to end", lambda: not _kill(_pids_in_namespace(name)), 30)
        run("ip", "netns", "delete", name)
    wait_for("the lab's hosts to end", lambda: _clear_cgroups(name), 120)
    run("rm", "-rf", "--one-file-system", directory / RUN)


def _pids_in_namespace(name: str) -> list[str]:
    return run("ip", "netns", "pids", name, check=False).stdout.split()


def _kill(pids: list[str]) -> bool:
    # 0 stands for a process outside this PID namespace, and kill would take it for our own group.
    for pid in filter(None, map(int, pids)):
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    return bool(pids)


def _clear_cgroups(name: str) -> bool:
    """Kill and remove the hosts' cgroups in one pass, innermost first. Return True if there were none."""
    groups = [Path(path) for path, _, _ in os.walk("/sys/fs/cgroup", topdown=False) if f"/{name}-" in path]
    for group in groups:
        with contextlib.suppress(OSError):
            _kill((group / "cgroup.procs").read_text().split())
            # Under cgroup v1 a frozen process does not die until it thaws.
            if (group / "freezer.state").exists():
                (group / "freezer.state").write_text("THAWED")
            group.rmdir()
    return not groups
