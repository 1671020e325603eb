"""The queue's service. It answers the portal, and whoever may exec in its pod."""

import asyncio
import base64
import hmac
import logging
import secrets
import sqlite3
import time
from contextlib import suppress
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler

from gpuwright.services.common import agents, service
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
from gpuwright.shared.errors import GpuwrightError
from gpuwright.shared.teams.order import Member
from gpuwright.shared.teams.ownership import namespace_of

log = logging.getLogger(__name__)

COUNT_SECONDS = 10.0
_ROUND_SECONDS, _GATHER_SECONDS = 2.0, 0.2
_TIDY_SECONDS = 60.0
# How long a request for a log waits for more output.
_FOLLOW_SECONDS = 5.0
_BACKUP_BYTES = 4 << 20
_PORTAL = f"system:serviceaccount:kube-system:{names.PORTAL}"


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
        self._kube, self._trusted, self._trusted_until = kube, b"", 0.0

    async def run(self, port: int, probe_port: int) -> None:
        app, probes = (
            web.Application(middlewares=[service.errors_as_json, self._admitting]),
            web.Application(),
        )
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
            service.serve_http(app, None, port),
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
        while True:
            if view.problem():
                await asyncio.sleep(_GATHER_SECONDS)
                continue
            readings = await agents.readings(view.agents)
            try:
                view.meter.count(readings, time.time())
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
    async def _admitting(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.remote != "127.0.0.1" and not await self._is_portal(
            request.headers.get("Authorization", "")
        ):
            raise GpuwrightError("The queue answers only the portal, and commands in its own pod.")
        if problem := self._view.problem():
            raise GpuwrightError(problem)
        return await handler(request)

    async def _is_portal(self, authorization: str) -> bool:
        """Ask the API server whose token this is, at most once a minute for the portal's."""
        token = authorization.removeprefix("Bearer ").encode(errors="replace")
        if token and not (
            time.monotonic() < self._trusted_until and hmac.compare_digest(token, self._trusted)
        ):
            review = {"spec": {"token": token.decode(), "audiences": [names.QUEUE]}}
            answer = await self._kube.call("POST", "/apis/authentication.k8s.io/v1/tokenreviews", json=review)
            if answer["status"].get("user", {}).get("username") != _PORTAL:
                return False
            self._trusted, self._trusted_until = token, time.monotonic() + 60
        return bool(token)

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
        name, offset = request.query["job"], int(request.query["offset"])
        uid = next((uid for uid, job in self._view.jobs.items() if job["metadata"]["name"] == name), "")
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


def main() -> None:
    parser = service.argument_parser(__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder for the history and the logs")
    parser.add_argument("--port", type=int, default=names.QUEUE_PORT)
    parser.add_argument("--probe-port", type=int, default=names.QUEUE_PROBE_PORT)
    flags = parser.parse_args()
    service.run(flags, lambda kube: Queue(kube, flags.data).run(flags.port, flags.probe_port))


if __name__ == "__main__":
    main()
