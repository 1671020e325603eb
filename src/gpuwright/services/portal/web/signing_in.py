"""The pages for signing in and out."""

import re

from aiohttp import web

from gpuwright.services.portal.oidc import SIGN_IN_SECONDS, Provider
from gpuwright.services.portal.people import Person
from gpuwright.services.portal.store import Credential, Kind
from gpuwright.services.portal.web.rendering import page, redirect, set_cookie
from gpuwright.services.portal.web.routing import SESSION_COOKIE, Access, Call, Refusal, Table
from gpuwright.shared.errors import InputError

ROUTES = Table()
PROVIDER = web.AppKey[Provider]("provider")

_DAY = 86400
_SESSION_SECONDS = 90 * _DAY
# The provider is asked again each day. What it said last counts this long for tokens and SSH keys.
_PROVIDER_SESSION_SECONDS, _GROUPS_SECONDS = _DAY, 30 * _DAY
_STATE_COOKIE = "__Host-gpuwright-sign-in"
_USED_UP = "This link was used already, or is too old. Ask your admin for a new one."


def by_secret(call: Call, secret: str, kind: Kind) -> tuple[Person, Credential]:
    """Return whose invitation or token this is. An invitation is used up by that."""
    store = call.portal.store
    call.attempts.require_allowed(call.address)
    found = (store.redeem if kind == Kind.INVITATION else store.find)(secret.strip(), kind)
    if found and (who := call.portal.people.named(found.user)):
        return who, found
    call.attempts.failed(call.address)
    raise Refusal(403, _USED_UP if kind == Kind.INVITATION else "That token is not valid.")


def _next_page(text: str) -> str:
    """Return the page that the visitor had asked for, if it is one of ours."""
    return text if re.fullmatch(r"(/[a-z0-9-]+)+", text) else "/"


def _signed_in(
    call: Call, who: Person, how: str, seconds: int, then: str, parent: int | None = None
) -> web.Response:
    call.portal.store.record(who.name, "signed in", "", f"{how}, from {call.address}.")
    response = redirect(_next_page(then))
    set_cookie(
        response,
        SESSION_COOKIE,
        call.portal.store.issue(who.name, Kind.SESSION, seconds, parent=parent),
        seconds,
    )
    return response


@ROUTES.add("GET", "/sign-in", Access.PUBLIC)
async def sign_in_page(call: Call) -> web.Response:
    then = _next_page(call.request.query.get("next") or call.text("next"))
    return page(call, "sign_in", has_provider=PROVIDER in call.request.app, then=then)


@ROUTES.add("POST", "/sign-in", Access.PUBLIC, form_page=sign_in_page)
async def sign_in(call: Call) -> web.Response:
    who, token = by_secret(call, call.text("token"), Kind.TOKEN)
    return _signed_in(call, who, "With a token", _SESSION_SECONDS, call.text("next"), token.id)


@ROUTES.add("GET", "/invitations/{secret}", Access.PUBLIC)
async def invitation_page(call: Call) -> web.Response:
    """Only ask. Mail programs open links by themselves, which must not use this one up."""
    call.attempts.require_allowed(call.address)
    if not (found := call.portal.store.find(call.request.match_info["secret"], Kind.INVITATION)):
        call.attempts.failed(call.address)
        raise Refusal(403, _USED_UP)
    return page(call, "invitation", name=found.user)


@ROUTES.add("POST", "/invitations/{secret}", Access.PUBLIC)
async def accept_invitation(call: Call) -> web.Response:
    who, _ = by_secret(call, call.request.match_info["secret"], Kind.INVITATION)
    return _signed_in(call, who, "With an invitation", _SESSION_SECONDS, "/")


def _provider(call: Call) -> tuple[Provider, str]:
    call.attempts.require_allowed(call.address)
    if PROVIDER not in call.request.app:
        raise Refusal(404, "This site has no provider to sign in with.")
    return call.request.app[PROVIDER], f"https://{call.request.host}/sign-in/callback"


@ROUTES.add("GET", "/sign-in/provider", Access.PUBLIC, form_page=sign_in_page)
async def go_to_provider(call: Call) -> web.Response:
    provider, callback = _provider(call)
    url, state = await provider.begin(callback)
    then = _next_page(call.request.query.get("next", "")).replace("/", ".")
    set_cookie(response := redirect(url), _STATE_COOKIE, state + then, SIGN_IN_SECONDS)
    return response


@ROUTES.add("GET", "/sign-in/callback", Access.PUBLIC, form_page=sign_in_page)
async def back_from_provider(call: Call) -> web.Response:
    (provider, callback), query, portal = _provider(call), call.request.query, call.portal
    state, _, then = call.request.cookies.get(_STATE_COOKIE, "").partition(".")
    try:
        if "error" in query or query.get("state") != state:
            raise InputError("The sign-in was cancelled or refused, or did not begin in this browser.")
        user, groups = await provider.finish(callback, state, query.get("code", ""))
    except InputError:
        call.attempts.failed(call.address)
        raise
    portal.store.set_groups(user, groups, _GROUPS_SECONDS)
    portal.people.update()
    if (who := portal.people.named(user)) is None:
        portal.store.forget(user)
        portal.store.record(
            user, "was refused", "", f"They are in no team. Their groups: {', '.join(groups)}."
        )
        raise Refusal(403, f"You are {user}, but you are in no team here. Ask your admin to add you.")
    return _signed_in(call, who, "With the provider", _PROVIDER_SESSION_SECONDS, f"/{then.replace('.', '/')}")


@ROUTES.add("POST", "/sign-out", Access.PERSON)
async def sign_out(call: Call) -> web.Response:
    if call.session:
        call.portal.store.revoke(call.who.name, call.session.id)
    call.portal.people.review_connections()
    set_cookie(response := redirect("/sign-in"), SESSION_COOKIE, "", 0)
    return response
