"""Asks the node agents what is really used of each card."""

import asyncio
from contextlib import suppress
from typing import Any

import aiohttp

from gpuwright.shared import names
from gpuwright.shared.kube import pods
from gpuwright.shared.kube.objects import NAME_LABEL, KubeObject
from gpuwright.shared.kube.pod_facts import labels_of


def host_of(address: str) -> str:
    """Return an IP address as a URL writes it."""
    return f"[{address}]" if ":" in address else address


class ReadyPods:
    """The addresses of the ready pods of one of our services."""

    def __init__(self, name: str) -> None:
        self._name = name
        self.addresses: dict[str, str] = {}

    def see(self, pod: KubeObject) -> None:
        about = pod["metadata"]
        self.forget(about["uid"])
        if (about["namespace"], labels_of(pod).get(NAME_LABEL)) == (
            "kube-system",
            self._name,
        ) and pods.is_ready(pod):
            self.addresses[about["uid"]] = pod["status"]["podIP"]

    def forget(self, uid: str) -> None:
        self.addresses.pop(uid, None)


async def readings(agents: ReadyPods) -> dict[str, Any]:
    """Return each card's reading by its UUID. A node whose agent does not answer is left out."""

    async def ask(address: str) -> dict[str, Any]:
        with suppress(aiohttp.ClientError, TimeoutError, ValueError):
            async with http.get(f"http://{host_of(address)}:{names.NODE_AGENT_PORT}/use") as response:
                return dict(await response.json())
        return {}

    connector, timeout = aiohttp.TCPConnector(limit=0), aiohttp.ClientTimeout(total=3)
    async with aiohttp.ClientSession(connector=connector, timeout=timeout) as http:
        answers = await asyncio.gather(*map(ask, list(agents.addresses.values())))
    return {uuid: card for answer in answers for uuid, card in answer.items()}
