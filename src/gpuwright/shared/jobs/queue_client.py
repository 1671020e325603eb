"""Asks the queue's service for the queue, the usage history and jobs' logs."""

import base64
import json
from collections.abc import Callable, Iterator
from typing import Any, Self
from urllib.parse import urlencode

from gpuwright.shared import names
from gpuwright.shared.errors import GpuwrightError, InputError, UnreachableError
from gpuwright.shared.kube import pods
from gpuwright.shared.kube.client import KubeClient
from gpuwright.shared.kube.objects import NAME_LABEL, KubeObject

CONTAINER = "queue"


class QueueClient:
    """``send`` takes a path with its query, and returns the answer's text."""

    def __init__(self, send: Callable[[str], str]) -> None:
        self._send = send

    @classmethod
    def through_exec(cls, cluster: KubeClient) -> Self:
        found: list[KubeObject] = []

        def send(path: str) -> str:
            if not found:
                found[:] = cluster.find("pods", namespace="kube-system", labels=f"{NAME_LABEL}={names.QUEUE}")
            pod = max(found, key=pods.is_ready, default=None)
            command = ["python3", "-m", "gpuwright.services.queue.ask", path]
            if pod and (answer := cluster.output_of(pod, CONTAINER, command)):
                return answer
            found.clear()
            cause = (
                pods.why_not_running(pod) if pod else "it has no pod. Declare gpuwright_teams, and run apply"
            )
            raise UnreachableError(
                f"The queue does not answer: {'try again' if pod and pods.is_ready(pod) else cause}."
            )

        return cls(send)

    def _ask(self, path: str, **query: object) -> dict[str, Any]:
        given = {key: value for key, value in query.items() if value is not None}
        answer: dict[str, Any] = json.loads(self._send(f"{path}?{urlencode(given)}"))
        if "error" in answer:
            raise (InputError if answer["bad_input"] else GpuwrightError)(answer["error"])
        return answer

    def overview(self) -> dict[str, Any]:
        return self._ask("/queue")

    def usage(
        self, by: str, since: float, until: float | None = None, user: str | None = None
    ) -> dict[str, Any]:
        return self._ask("/usage", by=by, since=since, until=until, user=user)

    def log(self, job_uid: str, offset: int, wait: bool = False) -> tuple[bytes, int, bool]:
        """Return some of a job's output, the offset after it, and whether no more will ever come."""
        answer = self._ask("/log", job=job_uid, offset=offset, wait=wait or None)
        return base64.b64decode(answer["data"]), answer["offset"], answer["end"]

    def backup(self) -> Iterator[bytes]:
        """Yield the parts of a consistent copy of the history's file."""
        answer: dict[str, Any] = {"copy": None, "end": False}
        offset = 0
        while not answer["end"]:
            answer = self._ask("/backup", copy=answer["copy"], offset=offset)
            yield (data := base64.b64decode(answer["data"]))
            offset += len(data)
