"""The running containers that a change could disturb."""

from __future__ import annotations

import contextlib
import glob
import json
import os
import re

from gpuwright.host import grants
from gpuwright.host.system import Json, read_text

_BUNDLES = (
    "/run/containerd/io.containerd.runtime.v2.task/*/*",
    "/run/k3s/containerd/io.containerd.runtime.v2.task/*/*",
    "/run/docker/containerd/daemon/io.containerd.runtime.v2.task/*/*",
)


def containers() -> list[Json]:
    """Return the containers that the nvidia runtime started, or that have cards.

    They are found by their OCI bundles, which both containerd and Docker keep.
    """
    found = []
    old_grants = {uid for uid, by_mounts in grants.granted_pods().items() if not by_mounts}
    for bundle in (path for pattern in _BUNDLES for path in sorted(glob.glob(pattern))):
        with contextlib.suppress(ValueError):  # The container is starting, or has just ended.
            spec = json.loads(read_text(f"{bundle}/config.json"))
            pid = int(read_text(f"{bundle}/init.pid"))
            if not os.path.exists(f"/proc/{pid}"):
                continue
            variables = dict(entry.partition("=")[::2] for entry in spec.get("process", {}).get("env", ()))
            # The value cannot be used: since 1.18, the toolkit overwrites it with "void".
            asked = "NVIDIA_VISIBLE_DEVICES" in variables
            has_cards = asked and bool(glob.glob(f"/proc/{pid}/root/dev/nvidia[0-9]*"))
            mounts = [mount["destination"] for mount in spec.get("mounts") or ()]
            # This is also true of a pod's sandbox, which stands for a container that is between two starts.
            old_grant = pod_uid(spec.get("linux", {}).get("cgroupsPath", "")) in old_grants
            privileged = "CAP_SYS_ADMIN" in spec.get("process", {}).get("capabilities", {}).get(
                "bounding", ()
            )
            by_mount = any(mount.startswith(grants.DEVICE_REQUESTS) for mount in mounts)
            facts = {
                "name": _name(spec, os.path.basename(bundle)),
                "nvidia_runtime": "nvidia" in read_text(f"{bundle}/runtime"),
                "has_cards": has_cards,
                "needs_variable": old_grant or (has_cards and not (privileged or by_mount)),
                "old_grant": old_grant,
                "limited": grants.CONTAINER_FOLDER in mounts,
            }
            if facts["nvidia_runtime"] or facts["has_cards"]:
                found.append(facts)
    return found


def pod_uid(cgroup: str) -> str | None:
    """Return the UID of the pod that a cgroup belongs to."""
    found = re.search(r"pod([0-9a-f][0-9a-f_-]{31,35})", cgroup)
    return found.group(1).replace("_", "-") if found else None


def _name(spec: Json, container_id: str) -> str:
    """Return the pod's namespace and name, or else the container's short id."""
    notes = spec.get("annotations") or {}
    if "io.kubernetes.cri.sandbox-name" in notes:
        return f"{notes.get('io.kubernetes.cri.sandbox-namespace')}/{notes['io.kubernetes.cri.sandbox-name']}"
    variables = spec.get("process", {}).get("env", ())
    if "kubepods" in spec.get("linux", {}).get("cgroupsPath", ""):  # A pod under Docker.
        hostname = next(
            (entry[9:] for entry in variables if entry.startswith("HOSTNAME=")), container_id[:12]
        )
        return f"pod/{hostname}"
    return container_id[:12]
