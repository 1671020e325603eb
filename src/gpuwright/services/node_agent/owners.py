"""Which pod a process belongs to, by the name of its cgroup."""

import re
from pathlib import Path
from typing import Any

# cgroupfs has .../podUID/..., and systemd ...-podUID.slice with underscores. A static pod's UID is a hash.
# Nothing above the pod is asked for, because a cgroup namespace shows those levels as "..".
_POD = re.compile(r"[/-]pod([0-9a-f]{8}(?:[-_]?[0-9a-f]{4}){3}[-_]?[0-9a-f]{12})(?=\.slice|/|$)", re.M)
_MIRROR_OF = "kubernetes.io/config.mirror"


def uid_in(cgroups: str) -> str:
    """The outermost pod in a /proc/PID/cgroup, since a pod can run a kubelet of its own. Empty for none."""
    match = _POD.search(cgroups)
    return match[1].replace("_", "-") if match else ""


def owner_of(proc: Path, pid: int) -> str:
    """The UID of a process's pod. Empty also for a process that has just ended."""
    try:
        return uid_in((proc / str(pid) / "cgroup").read_text(errors="replace"))
    except OSError:
        return ""


def is_static(pod: dict[str, Any]) -> bool:
    return _MIRROR_OF in (pod["metadata"].get("annotations") or {})


def uid_on_node(pod: dict[str, Any]) -> str:
    """The UID by which the kubelet knows a pod. The API server lets nobody edit that annotation."""
    metadata = pod["metadata"]
    return str(metadata["annotations"][_MIRROR_OF] if is_static(pod) else metadata["uid"])
