"""Follow a collection of the API: list it, watch it, and list it again when the watch cannot resume."""

import asyncio
import logging
import random
import time
from collections.abc import Callable
from typing import Any

from gpuwright.services.common.kube import ApiError, Kube

log = logging.getLogger(__name__)

_FIRST_PAUSE = 0.05
_LONGEST_PAUSE = 5.0
# The version is too old, or (after a restore of etcd) newer than any that the server has.
_CANNOT_RESUME = (410, 504)


class Mirror:
    """Calls ``see`` with each new or changed object, and ``forget`` with the ``key`` of each deleted one."""

    def __init__(
        self,
        kube: Kube,
        path: str,
        *,
        key: str,
        see: Callable[[dict[str, Any]], None],
        forget: Callable[[str], None],
        selector: str = "",
        labels: str = "",
    ) -> None:
        self._kube, self._path, self._selector, self._labels = kube, path, selector, labels
        self._key, self._see, self._forget = key, see, forget
        self._known: set[str] = set()
        self._version = ""
        # Why the view cannot be trusted. Empty while it is in sync.
        self.problem = f"{path} has not been listed yet"

    async def run(self) -> None:
        pause = _FIRST_PAUSE
        while True:
            started = time.monotonic()
            try:
                if not self._version:
                    await self._list()
                await self._watch()
            except ApiError as error:
                if self.problem != str(error):
                    log.warning("out of sync: %s", error)
                self.problem = str(error)
                if error.status in _CANNOT_RESUME:
                    self._version = ""
            if time.monotonic() - started > _LONGEST_PAUSE:
                pause = _FIRST_PAUSE
            await asyncio.sleep(pause * random.uniform(0.5, 1))
            pause = min(pause * 2, _LONGEST_PAUSE)

    def forget_all(self) -> None:
        """Call ``forget`` for every object, after the mirror has been stopped."""
        for key in self._known:
            self._forget(key)

    async def _list(self) -> None:
        listed: set[str] = set()
        version = ""
        async for page in self._kube.pages(self._path, self._selector, self._labels):
            version = page["metadata"]["resourceVersion"]
            listed.update(map(self._add, page.get("items") or ()))
        for key in self._known - listed:
            self._forget(key)
        self._known, self._version = listed, version

    async def _watch(self) -> None:
        async with self._kube.watch(self._path, self._selector, self._version, self._labels) as events:
            if self.problem:
                log.info("in sync with %s", self._path)
                self.problem = ""
            async for event in events:
                item = event["object"]
                match event["type"]:
                    case "ERROR":
                        raise ApiError(f"watching {self._path}: {item.get('message')}", item.get("code"))
                    case "ADDED" | "MODIFIED":
                        self._add(item)
                    case "DELETED":
                        self._known.discard(item["metadata"][self._key])
                        self._forget(item["metadata"][self._key])
                self._version = item["metadata"]["resourceVersion"]

    def _add(self, item: dict[str, Any]) -> str:
        key: str = item["metadata"][self._key]
        self._known.add(key)
        self._see(item)
        return key
