"""The queue's service. It answers on loopback alone, so only who may exec in its pod can ask it."""

import asyncio
import base64
import logging
import secrets
import sqlite3
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import aiohttp
from aiohttp import web
from aiohttp.typedefs import Handler

from gpuwright.services.common import service
from gpuwright.services.common.kube import Kube
from gpuwright.services.queue.cluster import View
from gpuwright.services.queue.endings import Endings
from gpuwright.services.queue.history import History
from gpuwright.services.queue.logs import Logs
from gpuwright.services.queue.mishaps import Mishaps
from gpuwright.services.queue.overview import overview
from gpuwright.services.queue.rounds import Rounds
from gpuwright.services.queue.trespass import Trespass
from gpuwright.services.queue.writes import JobWrites
from gpuwright.shared import names
from gpuwright.shared.errors import GpuwrightError, InputError
from gpuwright.shared.teams.order import Member
from gpuwright.shared.teams.ownership import namespace_of

log = logging.getLogger(__name__)

COUNT_SECONDS = 10.0
_ROUND_SECONDS, _GATHER_SECONDS = 2.0, 0.2
_TIDY_SECONDS = 60.0
# How long a request for a log waits for more output.
_FOLLOW_SECONDS = 5.0
_BACKUP_BYTES = 4 << 20


class Queue:
    def __init__(self, kube: Kube, data: Path) -> None:
        self._data, path = data, data / "history.db"
        if (backup := data / "restore.db").exists():
            History(backup)
            with suppress(FileNotFoundError):
                path.rename(data / f"history-before-{time.time():.0f}.db")
            backup.rename(path)
        self._history, self._logs, self._mishaps = History(path), Logs(data / "logs"), Mishaps(kube)
        self._view = view = View(kube, self._history, self._mishaps.see)
        writes = JobWrites(kube, view, self._logs)
        self._rounds, self._endings = Rounds(kube, view, writes), Endings(kube, view, writes, self._logs)
        self._trespass = Trespass(kube, view)
        self._recent: dict[Member, float] = {}
        # Why usage is not being stored, if it is not.
        self._storage_fault = ""

    async def run(self, port: int, probe_port: int) -> None:
        app, probes = web.Application(middlewares=[self._answering]), web.Application()
        app.add_routes(
            [
                web.get("/queue", self._queue),
                web.get("/usage", self._usage),
                web.get("/log", self._log),
                web.get("/backup", self._backup),
            ]
        )
        probes.add_routes(service.probe_routes(self._view.problem))
        await service.together(
            service.serve_http(app, "127.0.0.1", port),
            service.serve_http(probes, None, probe_port),
            self._work(),
            self._count(),
            *(mirror.run() for mirror in self._view.mirrors),
        )

    async def _work(self) -> None:
        view = self._view
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(_ROUND_SECONDS):
                    await view.changed.wait()
            await asyncio.sleep(_GATHER_SECONDS)
            view.changed.clear()
            if not view.problem():
                await self._endings.run()
                await self._rounds.run(self._recent)
                await self._trespass.run()
                await self._mishaps.run()

    async def _count(self) -> None:
        view, tidied = self._view, 0.0
        async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=3)) as http:
            while True:
                if view.problem():
                    await asyncio.sleep(_GATHER_SECONDS)
                    continue
                answers = await asyncio.gather(*(_ask_agent(http, one) for one in view.agents.values()))
                try:
                    view.meter.count(
                        {uuid: one for answer in answers for uuid, one in answer.items()}, time.time()
                    )
                    if time.time() - tidied > _TIDY_SECONDS:
                        tidied = await self._tidy()
                    self._storage_fault = ""
                except (sqlite3.Error, OSError) as error:  # Jobs must still run with a full disk.
                    self._storage_fault = f"Usage is not being stored: {error}."
                    log.error("%s", self._storage_fault)
                await asyncio.sleep(COUNT_SECONDS)

    async def _tidy(self) -> float:
        now = time.time()
        self._logs.keep_only(self._view.jobs)
        self._history.prune(now, self._view.quotas.rules.history_days)
        recent = await asyncio.to_thread(self._history.recent, now)
        self._recent = {(namespace_of(team), user): mib for (team, user), mib in recent.items() if team}
        for left in self._data.glob("backup-*.db"):
            if now - left.stat().st_mtime > 3600:
                left.unlink()
        return now

    @web.middleware
    async def _answering(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            if problem := self._view.problem():
                raise GpuwrightError(problem)
            return await handler(request)
        except (GpuwrightError, sqlite3.Error, OSError) as error:
            return web.json_response({"error": str(error), "bad_input": isinstance(error, InputError)})

    async def _queue(self, _: web.Request) -> web.Response:
        seen = overview(self._view, self._rounds.decision, self._recent)
        return web.json_response({**seen, "fault": self._storage_fault})

    async def _usage(self, request: web.Request) -> web.Response:
        query, now = request.query, time.time()
        period = float(query["since"]), min(float(query.get("until", now)), now)
        report = await asyncio.to_thread(self._history.report, query["by"], *period, now, query.get("user"))
        return web.json_response({**report, "fault": self._storage_fault})

    async def _log(self, request: web.Request) -> web.Response:
        """Return a job's output from an offset on. With ``wait``, wait a little for some."""
        uid, offset = request.query["job"], int(request.query["offset"])
        deadline = time.monotonic() + _FOLLOW_SECONDS * ("wait" in request.query)
        while True:
            job = self._view.jobs.get(uid)
            data, after = self._logs.of(uid).read(offset) if job else (b"", offset)
            is_over = after == offset and job is not None and self._endings.is_complete(job)
            if after > offset or is_over or time.monotonic() >= deadline:
                return web.json_response(
                    {"data": base64.b64encode(data).decode(), "offset": after, "end": is_over}
                )
            await asyncio.sleep(0.1)

    async def _backup(self, request: web.Request) -> web.Response:
        """Return a part of a copy of the history. The first request makes it, and the last deletes it."""
        number, offset = int(request.query.get("copy") or secrets.randbits(40)), int(request.query["offset"])
        path = self._data / f"backup-{number}.db"
        if not offset:
            await asyncio.to_thread(self._history.copy_to, path)
        with path.open("rb") as file:
            file.seek(offset)
            data = file.read(_BACKUP_BYTES)
        if is_over := offset + len(data) == path.stat().st_size:
            path.unlink()
        return web.json_response({"copy": number, "data": base64.b64encode(data).decode(), "end": is_over})


async def _ask_agent(http: aiohttp.ClientSession, address: str) -> dict[str, Any]:
    host = f"[{address}]" if ":" in address else address
    with suppress(aiohttp.ClientError, TimeoutError, ValueError):
        async with http.get(f"http://{host}:{names.NODE_AGENT_PORT}/use") as response:
            return dict(await response.json())
    return {}


def main() -> None:
    parser = service.argument_parser(__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder for the history and the logs")
    parser.add_argument("--port", type=int, default=names.QUEUE_PORT)
    parser.add_argument("--probe-port", type=int, default=names.QUEUE_PROBE_PORT)
    flags = parser.parse_args()
    service.run(flags, lambda kube: Queue(kube, flags.data).run(flags.port, flags.probe_port))


if __name__ == "__main__":
    main()
