"""Remove our flag, mount, volume and stamp from a kube-scheduler manifest that others have changed since."""

import copy

from gpuwright.controller.formats.edits.scheduler import FATAL_FROM, SCHEDULER_CONFIG, STAMP_ANNOTATION
from gpuwright.controller.formats.edits.scheduler_pod import VOLUME, SchedulerPod
from gpuwright.controller.formats.edits.three_way import undo
from gpuwright.shared.errors import InputError

_STAMP = ("metadata", "annotations", STAMP_ANNOTATION)


def revert_manifest(path: str, before: bytes, after: bytes, current: bytes) -> bytes:
    old, ours, pod = (SchedulerPod(path, content) for content in (before, after, current))
    # Flags are compared by value, since they may have been sorted, respelled, or moved into `args`.
    for flag in ("config", *FATAL_FROM):
        value = old.flag(flag)
        if value != ours.flag(flag) == pod.flag(flag):
            pod.remove_flag(flag)
            if value is not None and _accepts(pod, flag, old):
                pod.add_flag(flag, value)

    # kubeadm's record mounts our file even where the manifest that we patched needed no mount of its own.
    if pod.flag("config") != SCHEDULER_CONFIG and VOLUME not in map(_name, old.volumes + ours.volumes):
        ours.add_volume(VOLUME, SCHEDULER_CONFIG)
    # Whatever digest the stamp holds by now, it is ours.
    if (stamp := pod.document.get(_STAMP, str)) and not old.document.get(_STAMP, str):
        ours.document.set(_STAMP, stamp)
    for version in (old, ours):
        for field in ("command", "args"):
            version.container.pop(field, None)

    volumes = pod.volumes
    pod.document.become(copy.deepcopy(undo(old.document.data, ours.document.data, pod.document.data)))
    missing = pod.mounted_names() - set(map(_name, pod.volumes))
    for volume in volumes:
        if _name(volume) in missing:
            pod.document.append(["spec", "volumes"], volume)
    return pod.document.render()


def _name(volume: dict[str, object]) -> object:
    return volume.get("name")


def _accepts(pod: SchedulerPod, flag: str, old: SchedulerPod) -> bool:
    """Tell whether the scheduler starts with the flag.

    If its version is unknown, assume so only when the image has not changed.
    """
    try:
        return flag not in FATAL_FROM or pod.version() < FATAL_FROM[flag]
    except InputError:
        return pod.container.get("image") == old.container.get("image")
