"""Makes the web applications from the tables of routes."""

import logging
import mimetypes
import sqlite3
from functools import partial
from urllib.parse import quote

from aiohttp import web
from pydantic import ValidationError

from gpuwright.services.portal.oidc import Provider
from gpuwright.services.portal.state import Portal
from gpuwright.services.portal.web import (
    account_pages,
    admin_pages,
    api,
    job_pages,
    signing_in,
    usage_pages,
    workspace_pages,
)
from gpuwright.services.portal.web.proxy import Proxy
from gpuwright.services.portal.web.rendering import STATIC, page, redirect
from gpuwright.services.portal.web.routing import (
    API,
    MAX_BODY_BYTES,
    Access,
    Attempts,
    Call,
    Refusal,
    Route,
    admit,
    explained,
)
from gpuwright.shared.errors import GpuwrightError

log = logging.getLogger(__name__)

_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


async def _static(call: Call) -> web.Response:
    if (name := call.request.match_info["file"]) not in STATIC:
        raise Refusal(404, "There is no such file.")
    forever = {"Cache-Control": "max-age=31536000, immutable"}
    return web.Response(body=STATIC[name], content_type=mimetypes.guess_type(name)[0], headers=forever)


async def _unknown(call: Call) -> web.Response:
    raise Refusal(404, "There is no such page.")


_PAGES = (signing_in, workspace_pages, job_pages, usage_pages, account_pages, admin_pages)
ROUTES = [
    *api.ROUTES,
    *(route for module in _PAGES for route in module.ROUTES),
    Route("GET", "/static/{file}", Access.PUBLIC, _static),
]
_FALLBACKS = [Route("*", f"{start}/{{rest:.*}}", Access.PUBLIC, _unknown) for start in (API, "")]


async def _serve(
    portal: Portal, attempts: Attempts, route: Route, is_inside: bool, request: web.Request
) -> web.StreamResponse:
    call, is_admitted = Call(portal, request, attempts), False
    try:
        await admit(call, route, is_inside)
        is_admitted = True
        response = await route.handler(call)
    except (GpuwrightError, ValidationError, sqlite3.Error) as error:
        status, call.error = explained(error)
        if status == 503:
            log.warning("%s %s: %s", route.method, route.path, call.error)
        if route.is_api:
            response = web.json_response({"error": call.error}, status=status)
        elif status == 401:
            response = redirect(
                f"/sign-in?next={quote(request.path)}" if route.method == "GET" else "/sign-in"
            )
        else:
            response = (
                await route.form_page(call)
                if route.form_page and is_admitted
                else page(call, "error", code=status)
            )
            response.set_status(status)
    for name, value in _HEADERS.items():
        response.headers.setdefault(name, value)
    if len(getattr(response, "body", None) or "") > 32 << 10:
        response.enable_compression()
    return response


def _application(portal: Portal, routes: list[Route], is_inside: bool) -> web.Application:
    app, attempts = web.Application(client_max_size=MAX_BODY_BYTES), Attempts()
    for route in routes:
        app.router.add_route(route.method, route.path, partial(_serve, portal, attempts, route, is_inside))
    return app


def main_app(portal: Portal, provider: Provider | None) -> web.Application:
    app = _application(portal, [*ROUTES, *_FALLBACKS], is_inside=False)
    if provider:
        app[signing_in.PROVIDER] = provider
    return app


def inside_app(portal: Portal) -> web.Application:
    """Return the part of the API that programs in a workspace use, with the workspace's token."""
    return _application(
        portal, [*(route for route in ROUTES if route.from_workspace), _FALLBACKS[0]], is_inside=True
    )


def slot_app(portal: Portal, slot: int) -> web.Application:
    app = web.Application()
    app.router.add_route("*", "/{rest:(?s:.*)}", Proxy(portal, slot).handle)
    return app
