"""How pods were granted their cards, and the folder from which limited containers load their library."""

from __future__ import annotations

import base64
import contextlib
import json
import shutil

from gpuwright.host.system import Json, read_text

# shared/gpu/limits.py has these too.
HOST_FOLDER = "/var/lib/gpuwright-limits"
CONTAINER_FOLDER = "/run/gpuwright-limit"
DEVICE_REQUESTS = "/var/run/nvidia-container-devices"
FIRST_LOCK = 3 << 61

_CHECKPOINT = "/var/lib/kubelet/device-plugins/kubelet_internal_checkpoint"


def granted_pods(checkpoint: str = _CHECKPOINT) -> dict[str, bool]:
    """Return the UID of each pod that a device plugin gave cards, and whether it did so by mounts too.

    The kubelet keeps each plugin's answer, and uses it again whenever it restarts a container.
    """
    with contextlib.suppress(ValueError):
        entries = json.loads(read_text(checkpoint))["Data"]["PodDeviceEntries"] or ()
        answers = [(entry["PodUID"], base64.b64decode(entry["AllocResp"] or "")) for entry in entries]
        return {
            uid: DEVICE_REQUESTS.encode() in answer
            for uid, answer in answers
            if b"NVIDIA_VISIBLE_DEVICES" in answer
        }
    return {}


def limited_pids(proc: str) -> set[int]:
    """Return the processes whose GPU memory the library counts. Each holds one of its locks."""
    rows = [line.split() for line in read_text(f"{proc}/locks").splitlines()]
    return {int(row[4]) for row in rows if row[1] == "POSIX" and int(row[6]) >= FIRST_LOCK}


def delete_limits(request: Json) -> Json:
    with contextlib.suppress(FileNotFoundError):
        shutil.rmtree(HOST_FOLDER)
    return {}
