"""What the services have in common as processes: flags, logging, signals and probes."""

import argparse
import asyncio
import logging
import signal
import sqlite3
import ssl
import sys
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from pathlib import Path
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler

from gpuwright.services.common.kube import SERVICE_ACCOUNT, Kube, in_cluster_url
from gpuwright.shared.errors import GpuwrightError, InputError

_STOPPING_SECONDS = 6.0


def argument_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--api-server", metavar="URL", help="default: the cluster that this pod runs in")
    parser.add_argument(
        "--credentials", type=Path, default=SERVICE_ACCOUNT, metavar="DIR", help="holds token and ca.crt"
    )
    return parser


def run(flags: argparse.Namespace, service: Callable[[Kube], Awaitable[None]]) -> None:
    """Run a service until it returns, fails, or is told to stop."""

    async def until_signal() -> None:
        task = asyncio.current_task()
        assert task
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, task.cancel)
        with suppress(asyncio.CancelledError):
            async with Kube(flags.api_server or in_cluster_url(), flags.credentials) as kube:
                await service(kube)

    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    try:
        asyncio.run(until_signal())
    except GpuwrightError as error:
        logging.error("%s", error)
        sys.exit(error.exit_code)


async def together(*jobs: Coroutine[Any, Any, None]) -> None:
    """Run jobs until the first one ends, so that a service never keeps running with a part missing."""
    tasks = [asyncio.create_task(job) for job in jobs]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in done:
            task.result()
    finally:
        # A library can lose a cancellation: before Python 3.12, wait_for drops one that comes with a result.
        while running := [task for task in tasks if task.cancel()]:
            await asyncio.wait(running, timeout=_STOPPING_SECONDS)
        await asyncio.gather(*tasks, return_exceptions=True)


def probe_routes(problem: Callable[[], str]) -> list[web.RouteDef]:
    """Return the routes /healthz, which always passes, and /readyz, which fails while there is a problem."""

    async def alive(_: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def ready(_: web.Request) -> web.Response:
        reason = problem()
        return web.Response(text=f"{reason or 'ok'}\n", status=503 if reason else 200)

    return [web.get("/healthz", alive), web.get("/readyz", ready)]


@web.middleware
async def errors_as_json(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Answer a failure in the form that :func:`gpuwright.shared.kube.in_pod.result_of` reads."""
    try:
        return await handler(request)
    except (GpuwrightError, sqlite3.Error, OSError) as error:
        return web.json_response({"error": str(error), "bad_input": isinstance(error, InputError)})


async def serve_http(
    app: web.Application, host: str | None, port: int, tls: ssl.SSLContext | None = None
) -> None:
    """Serve until cancelled. A ``host`` of None means every address."""
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=5)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port, ssl_context=tls, backlog=1024).start()
        except OSError as error:
            raise GpuwrightError(f"cannot listen on port {port}: {error.strerror}") from error
        await asyncio.Future()
    finally:
        await runner.cleanup()
