"""Passes a browser's requests on to its owner's workspace, and logs in there for them.

A workspace's pages are its owner's code. They get an origin of their own, and no cookie passes either way,
since a browser shares cookies between the ports of one host.
"""

import asyncio
from contextlib import suppress
from typing import Any

import aiohttp
from aiohttp import web
from multidict import CIMultiDict, CIMultiDictProxy
from yarl import URL

from gpuwright.services.common.agents import host_of
from gpuwright.services.portal.state import Portal
from gpuwright.services.portal.store import Credential, Kind
from gpuwright.services.portal.web import slots
from gpuwright.services.portal.web.rendering import redirect, set_cookie
from gpuwright.services.portal.web.routing import is_from_own_page
from gpuwright.shared.errors import GpuwrightError
from gpuwright.shared.workspaces.kinds import KINDS

_HOP = ("connection", "keep-alive", "proxy-", "te", "trailer", "transfer-encoding", "upgrade", "expect")
_NOT_SENT = (*_HOP, "cookie", "authorization", "sec-websocket-", "forwarded", "x-forwarded-")
# With these, a workspace could change how the browser treats the whole host.
_OF_THE_HOST = ("set-cookie", "clear-site-data", "alt-svc", "strict-transport-security")
_NOT_RETURNED = (*_HOP, *_OF_THE_HOST, "access-control-", "cross-origin-")
_GUARDS = {
    "Content-Security-Policy": "frame-ancestors 'self'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
}
_VISIT_SECONDS, _MARK_SECONDS = 90 * 86400, 400 * 86400
# With a redirect, the workspace's first page would still count as asked for by another origin.
_ONWARD = '<!doctype html><title>Opening</title><meta http-equiv="refresh" content="0; url=/">'


def _without(headers: CIMultiDictProxy[str], unwanted: tuple[str, ...]) -> CIMultiDict[str]:
    starts = tuple(name for name in unwanted if name.endswith("-"))
    return CIMultiDict(
        (name, value)
        for name, value in headers.items()
        if not (name.lower() in unwanted or name.lower().startswith(starts))
    )


class Proxy:
    """Serves one slot."""

    def __init__(self, portal: Portal, slot: int) -> None:
        self._portal, self._slot = portal, slot
        self._cookie, self._mark = f"__Host-gpuwright-visit{slot}", f"__Host-gpuwright-last{slot}"
        # By workspace: its pod, and the header that logs in there.
        self._logins: dict[str, tuple[str, dict[str, str]]] = {}

    async def handle(self, request: web.Request) -> web.StreamResponse:
        if request.path == slots.ENTRANCE:
            return self._enter(request)
        visit = self._portal.store.find(request.cookies.get(self._cookie, ""), Kind.VISIT)
        if not (visit and self._is_allowed(visit) and is_from_own_page(request)):
            return self._turn_away(request, visit, 403, "Open this workspace from the portal.")
        task, workspace = asyncio.current_task(), self._portal.view.workspace(visit.label)
        pod = self._portal.view.server_of(visit.label)
        if not (task and pod and workspace and workspace.state == "running"):
            return self._turn_away(request, visit, 503, f"The workspace {visit.label} is not running.")
        server = URL(f"http://{host_of(pod['status']['podIP'])}:{KINDS[str(workspace.kind)].port}")
        try:
            headers = _without(request.headers, _NOT_SENT)
            headers.update(
                await self._login(visit.label, pod["metadata"]["uid"], server, str(workspace.kind))
            )
            url = URL(f"{server}{request.rel_url.raw_path_qs}", encoded=True)
            with self._portal.people.connected(visit.user, lambda: self._is_allowed(visit), task.cancel):
                is_socket = request.headers.get("Upgrade", "").lower() == "websocket"
                return await (self._pass_socket if is_socket else self._pass_request)(request, url, headers)
        except (aiohttp.ClientError, GpuwrightError, OSError) as error:
            return web.Response(status=502, text=f"The workspace {visit.label} does not answer: {error}")

    def _is_allowed(self, visit: Credential) -> bool:
        portal = self._portal
        who, workspace = portal.people.named(visit.user), portal.view.workspace(visit.label)
        return (
            bool(who and workspace and workspace.user == who.name and workspace.team in who.teams)
            and portal.store.slots(visit.user).get(self._slot) == visit.label
            and portal.store.is_valid(visit.parent or 0)
        )

    def _turn_away(
        self, request: web.Request, visit: Credential | None, status: int, text: str
    ) -> web.Response:
        """Send a browser's window to the portal, which can sign in and start the workspace."""
        if request.method != "GET" or request.headers.get("Sec-Fetch-Dest") != "document":
            return web.Response(status=status, text=text, headers=_GUARDS)
        portal = slots.origin(self._portal.settings, request.host, self._slot, 0)
        return redirect(str(portal.with_path(f"/workspaces/{visit.label}/open" if visit else "/")))

    def _enter(self, request: web.Request) -> web.Response:
        store = self._portal.store
        ticket = store.redeem(request.query.get("ticket", ""), Kind.TICKET)
        if not (ticket and self._is_allowed(ticket)):
            return self._turn_away(request, None, 403, "Open this workspace from the portal.")
        headers = {**_GUARDS, "Cache-Control": "no-store", "Referrer-Policy": "no-referrer"}
        response = web.Response(text=_ONWARD, content_type="text/html", headers=headers)
        if request.cookies.get(self._mark) != ticket.label:  # Another workspace may have left things here.
            response.headers["Clear-Site-Data"] = (
                '"storage", "cache"' if self._mark in request.cookies else '"storage"'
            )
        set_cookie(response, self._mark, ticket.label, _MARK_SECONDS)
        visit = store.issue(ticket.user, Kind.VISIT, _VISIT_SECONDS, ticket.label, ticket.parent)
        set_cookie(response, self._cookie, visit, _VISIT_SECONDS)
        return response

    async def _login(self, workspace: str, pod: str, server: URL, kind: str) -> dict[str, str]:
        if self._logins.get(workspace, ("",))[0] != pod:
            token = await self._portal.token_of(workspace)
            header = {"Authorization": f"token {token}"}
            if KINDS[kind].login == "password":
                async with self._portal.http.post(
                    server / "login", data={"password": token}, allow_redirects=False
                ) as answer:
                    if not (
                        cookies := [one.partition(";")[0] for one in answer.headers.getall("Set-Cookie", ())]
                    ):
                        raise GpuwrightError("it refused its own password")
                header = {"Cookie": "; ".join(cookies)}
            self._logins[workspace] = pod, header
        return self._logins[workspace][1]

    async def _pass_request(
        self, request: web.Request, url: URL, headers: CIMultiDict[str]
    ) -> web.StreamResponse:
        async with self._portal.http.request(
            request.method,
            url,
            headers=headers,
            data=request.content if request.body_exists else None,
            allow_redirects=False,
            auto_decompress=False,
            skip_auto_headers=("Accept-Encoding", "Content-Type", "User-Agent"),
        ) as answer:
            response = web.StreamResponse(
                status=answer.status, headers=_without(answer.headers, _NOT_RETURNED)
            )
            response.headers.extend(_GUARDS)
            await response.prepare(request)
            try:
                async for chunk in answer.content.iter_any():
                    await response.write(chunk)
            except (
                aiohttp.ClientError,
                ConnectionError,
            ):  # The browser must not take half a file for a whole.
                if request.transport:
                    request.transport.abort()
            return response

    async def _pass_socket(
        self, request: web.Request, url: URL, headers: CIMultiDict[str]
    ) -> web.StreamResponse:
        offered = [one.strip() for one in request.headers.get("Sec-WebSocket-Protocol", "").split(",") if one]
        options: dict[str, Any] = {"max_msg_size": 256 << 20, "heartbeat": 30}
        async with self._portal.http.ws_connect(url, headers=headers, protocols=offered, **options) as inner:
            outer = web.WebSocketResponse(
                protocols=[inner.protocol] if inner.protocol else (), compress=False, **options
            )
            await outer.prepare(request)
            copies = [asyncio.create_task(_copy(outer, inner)), asyncio.create_task(_copy(inner, outer))]
            try:
                await asyncio.wait(copies, return_when=asyncio.FIRST_COMPLETED)
            finally:
                for copy in copies:
                    copy.cancel()
                await outer.close()
        return outer


Socket = web.WebSocketResponse | aiohttp.ClientWebSocketResponse


async def _copy(source: Socket, sink: Socket) -> None:
    with suppress(ConnectionError):
        async for message in source:
            if message.type == aiohttp.WSMsgType.TEXT:
                await sink.send_str(message.data)
            elif message.type == aiohttp.WSMsgType.BINARY:
                await sink.send_bytes(message.data)
