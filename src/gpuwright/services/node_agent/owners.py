"""Which pod a process belongs to, by the name of its cgroup."""

import re
from pathlib import Path
from typing import Any

from gpuwright.shared.gpu.limits import FIRST_LOCK

# cgroupfs has .../podUID/..., and systemd ...-podUID.slice with underscores. A static pod's UID is a hash.
# The levels above the pod are not matched, because a cgroup namespace shows those levels as "..".
_POD = re.compile(r"[/-]pod([0-9a-f]{8}(?:[-_]?[0-9a-f]{4}){3}[-_]?[0-9a-f]{12})(?=\.slice|/|$)", re.M)
_LOCK = re.compile(r"(?m)^\d+: POSIX +\w+ +READ +(\d+) \S+ (\d+) ")
_MIRROR_OF = "kubernetes.io/config.mirror"


def uid_in(cgroups: str) -> str:
    """Return the pod UID in the text of /proc/PID/cgroup, or "" if there is none.

    The outermost pod counts, since a pod can run a kubelet of its own.
    """
    match = _POD.search(cgroups)
    return match[1].replace("_", "-") if match else ""


def owner_of(proc: Path, pid: int) -> str:
    """Return the UID of a process's pod, or "" if the process has no pod or has just ended."""
    try:
        return uid_in((proc / str(pid) / "cgroup").read_text(errors="replace"))
    except OSError:
        return ""


def counted_pids(proc: Path) -> set[int]:
    """Return the processes whose GPU memory the limit library counts. Each holds one of its locks."""
    try:
        text = (proc / "locks").read_text()
    except OSError:
        return set()
    return {int(pid) for pid, start in _LOCK.findall(text) if int(start) >= FIRST_LOCK}


def is_static(pod: dict[str, Any]) -> bool:
    return _MIRROR_OF in (pod["metadata"].get("annotations") or {})


def uid_on_node(pod: dict[str, Any]) -> str:
    """Return the UID by which the kubelet knows a pod.

    For a static pod it is in an annotation, which the API server lets nobody edit.
    """
    metadata = pod["metadata"]
    return str(metadata["annotations"][_MIRROR_OF] if is_static(pod) else metadata["uid"])
