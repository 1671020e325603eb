"""The scheduler's side of the extender protocol, over real HTTP."""

import asyncio
from contextlib import asynccontextmanager, suppress

import aiohttp

from gpuwright.controller.planning.service_objects import extender_entry
from gpuwright.services.extender.server import Extender
from gpuwright.shared import names
from tests.unit.services.builders import eventually, free_port


class Scheduler:
    def __init__(self, http):
        self.http = http

    async def post(self, verb, body):
        async with self.http.post(f"{names.EXTENDER_PATH}/{verb}", json=body) as response:
            assert response.status == 200
            return await response.json()

    async def filter(self, pod, *nodes):
        return await self.post("filter", {"Pod": pod, "Nodes": None, "NodeNames": nodes})

    async def best(self, pod, *nodes):
        """Return the nodes that the verb in gpuwright's own scheduler configuration keeps."""
        body = {"Pod": pod, "Nodes": None, "NodeNames": nodes}
        return (await self.post(extender_entry(0)["filterVerb"], body))["NodeNames"]

    async def scores(self, pod, *nodes):
        answer = await self.post("prioritize", {"Pod": pod, "Nodes": None, "NodeNames": nodes})
        return {entry["Host"]: entry["Score"] for entry in answer}

    async def fits(self, pod, node):
        return (await self.filter(pod, node)).get("NodeNames") == [node]

    async def bind(self, name, node, namespace="default"):
        """Return the extender's error, which is empty on success."""
        body = {"PodName": name, "PodNamespace": namespace, "PodUID": f"uid-{name}", "Node": node}
        return (await self.post("bind", body))["Error"]

    async def status(self, path):
        with suppress(aiohttp.ClientConnectionError):
            async with self.http.get(path) as response:
                return response.status
        return None

    async def answers(self, path, status):
        async def does():
            return await self.status(path) == status

        await eventually(does)


@asynccontextmanager
async def extender(kube, *, ready=True, placement="pack", teams=False):
    """Run an extender, and yield a scheduler that talks to it."""
    port = free_port()
    task = asyncio.create_task(Extender(kube, placement, teams).run(port))
    try:
        async with aiohttp.ClientSession(f"http://127.0.0.1:{port}") as http:
            scheduler = Scheduler(http)
            await scheduler.answers("/readyz" if ready else "/healthz", 200)
            yield scheduler
    finally:
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task
