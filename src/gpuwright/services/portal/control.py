"""What `gpuwright portal` and `verify` ask. It answers on loopback, so only who may exec in the pod can."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

import aiohttp
from aiohttp import web

from gpuwright.services.common import service
from gpuwright.services.portal.certificate import Certificate
from gpuwright.services.portal.oidc import Provider
from gpuwright.services.portal.state import Portal
from gpuwright.services.portal.store import Kind
from gpuwright.shared import public_keys
from gpuwright.shared.errors import GpuwrightError, InputError
from gpuwright.shared.workspaces.portal_settings import Listeners

OPERATOR = "(the command)"


def control_app(
    portal: Portal, ports: Listeners, certificate: Certificate | None, provider: Provider | None
) -> web.Application:
    def about() -> dict[str, Any]:
        is_ours = certificate and not portal.settings.portal_tls_secret
        return {
            "certificate_sha256": certificate.fingerprint if certificate and is_ours else None,
            "ssh_fingerprint": public_keys.fingerprint(portal.host_key),
        }

    async def invite(request: web.Request) -> dict[str, Any]:
        user = request.query["user"]
        if not portal.people.named(user):
            raise InputError(
                f"{user} is in no team, and not in gpuwright_portal_admins. Add them, and run "
                "gpuwright apply."
            )
        portal.store.record(OPERATOR, "invited", user)
        return {
            "secret": portal.store.issue(user, Kind.INVITATION, float(request.query["seconds"])),
            **about(),
        }

    async def revoke(request: web.Request) -> dict[str, Any]:
        user = request.query["user"]
        if not (portal.people.named(user) or user in portal.store.people()):
            raise InputError(f"The portal knows nobody named {user}.")
        portal.store.forget(user)
        portal.store.record(OPERATOR, "ended the access of", user)
        portal.people.update()
        return {"is_declared": bool(portal.people.named(user))}

    async def check(request: web.Request) -> dict[str, Any]:
        if problem := portal.view.problem():
            raise GpuwrightError(f"it is not in sync with the cluster: {problem}")
        if portal.settings.teams:
            await portal.queue.ask("/queue")
        if provider:
            await provider.begin("https://portal.invalid/")
        await _try_doors(portal, ports, bool(certificate))
        return {"teams": sorted(portal.settings.teams), **about()}

    app = web.Application(middlewares=[service.errors_as_json])
    for handler in (invite, revoke, check):
        app.router.add_get(f"/{handler.__name__}", _as_json(handler))
    return app


def _as_json(
    handler: Callable[[web.Request], Awaitable[dict[str, Any]]],
) -> Callable[[web.Request], Awaitable[web.Response]]:
    async def answer(request: web.Request) -> web.Response:
        return web.json_response(await handler(request))

    return answer


async def _try_doors(portal: Portal, ports: Listeners, has_tls: bool) -> None:
    """Knock as a stranger, on the API and on SSH."""
    try:
        async with asyncio.timeout(10):
            url = f"http{'s' * has_tls}://127.0.0.1:{ports.web}/api/v1/workspaces"
            async with portal.http.get(url, ssl=False) as response:
                if response.status != 401:
                    raise GpuwrightError(f"its API gives a stranger the status {response.status}")
            reader, writer = await asyncio.open_connection("127.0.0.1", ports.ssh)
            greeting = await reader.readline()
            writer.close()
    except (aiohttp.ClientError, OSError) as error:
        raise GpuwrightError(f"it does not answer on its own ports: {error!r}") from None
    if not greeting.startswith(b"SSH-2.0-"):
        raise GpuwrightError("its SSH port does not speak SSH")
