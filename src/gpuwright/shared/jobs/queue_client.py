"""Asks the queue's service for the queue, the usage history and jobs' logs."""

import base64
from collections.abc import Iterator
from typing import Any

from gpuwright.shared import names
from gpuwright.shared.kube.client import KubeClient
from gpuwright.shared.kube.in_pod import InPod


class QueueClient:
    def __init__(self, cluster: KubeClient) -> None:
        self._ask = InPod(cluster, names.QUEUE, names.QUEUE_PORT, "gpuwright_teams").ask

    def overview(self) -> dict[str, Any]:
        return self._ask("/queue")

    def usage(self, by: str, since: float, until: float | None, user: str | None) -> dict[str, Any]:
        return self._ask("/usage", by=by, since=since, until=until, user=user)

    def log(self, job: str, offset: int, wait: bool) -> tuple[bytes, int, bool]:
        """Return some of a job's output, the offset after it, and whether no more will ever come."""
        answer = self._ask("/log", job=job, offset=offset, wait=wait or None)
        return base64.b64decode(answer["data"]), answer["offset"], answer["end"]

    def backup(self) -> Iterator[bytes]:
        """Yield the parts of a consistent copy of the history's file."""
        answer: dict[str, Any] = {"copy": None, "end": False}
        offset = 0
        while not answer["end"]:
            answer = self._ask("/backup", copy=answer["copy"], offset=offset)
            yield (data := base64.b64decode(answer["data"]))
            offset += len(data)
