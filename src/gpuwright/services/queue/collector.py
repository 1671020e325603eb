"""Copies the output of a job's pod into the job's log."""

import asyncio
import logging
from collections.abc import AsyncIterable, Callable

from gpuwright.services.common.kube import ApiError, Kube, pod_path
from gpuwright.services.queue.logs import Log
from gpuwright.shared.gpu.requests import has_ended
from gpuwright.shared.kube import pods
from gpuwright.shared.kube.objects import KubeObject
from gpuwright.shared.teams.jobs import CONTAINER

log = logging.getLogger(__name__)

DONE = "done"
# A line that has no end yet is stored once it is this long.
_LONGEST_LINE = 1 << 16
# The tries to read an ended pod's output. Its node may be gone for good.
_TRIES = 30


def has_output(pod: KubeObject) -> bool:
    return bool(pods.container_state(pod, "running") or pods.container_state(pod, "terminated"))


async def collect(kube: Kube, target: Log, uid: str, current: Callable[[], KubeObject | None]) -> None:
    """Follow a pod's output until all of it is stored. ``current`` returns the pod, if it is still there."""
    failures = 0
    while (pod := current()) and failures < _TRIES:
        is_last = has_ended(pod)
        query = {"container": CONTAINER, "timestamps": "true", "follow": str(not is_last).lower()}
        if mark := target.marks.get(uid):
            query["sinceTime"] = mark
        try:
            if has_output(pod):
                path = f"{pod_path(pod['metadata']['namespace'], pod['metadata']['name'])}/log"
                async with kube.stream(path, query) as chunks:
                    await store(chunks, target, uid)
            if is_last:
                break
        except (ApiError, OSError) as error:
            failures += is_last
            log.warning("cannot store the output of %s: %s", pod["metadata"]["name"], error)
        await asyncio.sleep(0.5 + failures / 5)
    lost = b"gpuwright: the end of the output could not be read from the node.\n" * (failures >= _TRIES)
    target.append(lost, {uid: DONE})


async def store(chunks: AsyncIterable[bytes], target: Log, uid: str) -> None:
    """Store the lines without their time stamps, and skip those that are stored already."""
    known, stamp, rest = target.marks.get(uid, ""), "", b""
    is_new, in_line = not known, False

    def take(piece: bytes) -> bytes:
        nonlocal stamp, is_new, in_line
        text = piece
        if not in_line:
            head, _, text = piece.partition(b" ")
            stamp = head.decode("ascii", "replace")
            # The kubelet's stamps have a fixed width, so they sort as text.
            is_new = is_new or stamp > known
        in_line = not piece.endswith(b"\n")
        return text if is_new else b""

    async for chunk in chunks:
        *lines, rest = (rest + chunk).split(b"\n")
        data = b"".join(take(line + b"\n") for line in lines)
        if len(rest) > _LONGEST_LINE:
            data, rest = data + take(rest), b""
        if data:
            target.append(data, {uid: stamp})
    if rest and (data := take(rest)):
        target.append(data, {uid: stamp})
