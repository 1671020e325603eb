"""The page where people manage their SSH keys and tokens."""

from aiohttp import web

from gpuwright.services.portal.store import Kind
from gpuwright.services.portal.web.rendering import page, redirect
from gpuwright.services.portal.web.routing import Access, Call, Table

ROUTES = Table()


def _page(call: Call, new_token: str = "") -> web.Response:
    store, name = call.portal.store, call.who.name
    declared = call.portal.settings.people.get(name)
    keys = {"keys": store.keys(name), "declared_keys": declared.keys if declared else ()}
    tokens, url = store.credentials(name, Kind.TOKEN), f"https://{call.request.host}"
    return page(call, "account", 200, tokens=tokens, new_token=new_token, url=url, **keys)


@ROUTES.add("GET", "/account", Access.PERSON)
async def account(call: Call) -> web.Response:
    return _page(call)


@ROUTES.add("POST", "/account/keys", Access.PERSON, form_page=account)
async def add_key(call: Call) -> web.Response:
    call.do.add_keys(call.text("key"))
    return redirect("/account")


@ROUTES.add("POST", "/account/keys/{id}/delete", Access.PERSON, form_page=account)
async def delete_key(call: Call) -> web.Response:
    call.do.delete_key(call.number("id"))
    return redirect("/account")


@ROUTES.add("POST", "/account/tokens", Access.PERSON, form_page=account)
async def new_token(call: Call) -> web.Response:
    return _page(call, call.do.new_token(call.text("label")))


@ROUTES.add("POST", "/account/tokens/{id}/delete", Access.PERSON, form_page=account)
async def revoke_token(call: Call) -> web.Response:
    call.do.revoke_token(call.number("id"))
    return redirect("/account")
