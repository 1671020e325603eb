"""The parts of a running portal that its pages, its API and its SSH server share."""

import asyncio
import base64
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import aiohttp

from gpuwright.services.common.kube import Kube
from gpuwright.services.portal.capacity import Capacity
from gpuwright.services.portal.client import ThreadClient, collection
from gpuwright.services.portal.people import People
from gpuwright.services.portal.queue_link import QueueLink
from gpuwright.services.portal.store import Store
from gpuwright.services.portal.view import View
from gpuwright.shared.errors import GpuwrightError
from gpuwright.shared.kube.tokens import TOKEN_KEY
from gpuwright.shared.workspaces.defaults import WorkspaceDefaults

T = TypeVar("T")

# Changes that run at once. Most of their time is spent waiting for pods to end.
_THREADS = 32


class Portal:
    def __init__(
        self,
        kube: Kube,
        http: aiohttp.ClientSession,
        store: Store,
        declared: WorkspaceDefaults,
        queue: tuple[int, Path],
    ) -> None:
        self.kube, self.http, self.store = kube, http, store
        self.cluster, self.people = ThreadClient(kube), People(store, declared)
        self.view = View(kube, lambda: self.settings)
        self.capacity = Capacity(self.view, lambda: self.settings)
        self.queue = QueueLink(http, self.view.queues, *queue)
        # The SSH server's public key, once it has one.
        self.host_key = ""
        self._threads = ThreadPoolExecutor(_THREADS)
        self._tokens: dict[str, tuple[str, str]] = {}

    @property
    def settings(self) -> WorkspaceDefaults:
        return self.people.settings

    async def in_thread(self, work: Callable[[], T]) -> T:
        """Run code that blocks. It goes on to its end even if the visitor leaves."""
        return await asyncio.shield(asyncio.get_running_loop().run_in_executor(self._threads, work))

    async def token_of(self, workspace: str) -> str:
        """Return a workspace's token. It is read once for each of the workspace's pods."""
        if (pod := self.view.server_of(workspace)) is None:
            raise GpuwrightError(f"The workspace {workspace} is not running.")
        about = pod["metadata"]
        if self._tokens.get(workspace, ("",))[0] != about["uid"]:
            secret = await self.kube.get(f"{collection('secrets', about['namespace'])}/workspace-{workspace}")
            self._tokens[workspace] = about["uid"], base64.b64decode(secret["data"][TOKEN_KEY]).decode()
        return self._tokens[workspace][1]
