"""The portal's connection to the queue's service. One request every few seconds serves all viewers."""

import asyncio
from collections.abc import Callable
from pathlib import Path
from typing import Any

import aiohttp

from gpuwright.services.common.agents import ReadyPods, host_of
from gpuwright.shared.errors import GpuwrightError, UnreachableError
from gpuwright.shared.kube.in_pod import result_of, with_query

_REFRESH_SECONDS = 2


class QueueLink:
    """``token`` is the file in which the kubelet keeps our proof of identity for the queue."""

    def __init__(self, http: aiohttp.ClientSession, pods: ReadyPods, port: int, token: Path) -> None:
        self._http, self._pods, self._port, self._token = http, pods, port, token
        self.teams: list[dict[str, Any]] = []
        # By the job's name, in the order of the queue.
        self.waiting: dict[str, dict[str, Any]] = {}
        self.problem = "The queue has not answered yet."

    async def ask(self, path: str, **query: object) -> dict[str, Any]:
        for address in self._pods.addresses.values():
            url = f"http://{host_of(address)}:{self._port}{with_query(path, **query)}"
            try:
                headers = {"Authorization": f"Bearer {self._token.read_text().strip()}"}
                async with self._http.get(
                    url, headers=headers, timeout=aiohttp.ClientTimeout(total=30)
                ) as response:
                    return result_of(await response.json())
            except (aiohttp.ClientError, OSError) as error:
                raise UnreachableError(f"The queue does not answer: {error or 'it took too long'}.") from None
        raise UnreachableError("The queue is not running, so no job starts now. Running work goes on.")

    async def run(self, knows_pods: Callable[[], bool]) -> None:
        while not knows_pods():  # Until then, a running queue would be reported as stopped.
            await asyncio.sleep(0.05)
        while True:
            try:
                seen = await self.ask("/queue")
                self.teams, self.problem = seen["teams"], ""
                self.waiting = {one["name"]: one for one in seen["waiting"]}
            except GpuwrightError as error:
                self.teams, self.waiting, self.problem = [], {}, str(error)
            await asyncio.sleep(_REFRESH_SECONDS)
