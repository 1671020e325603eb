"""A researcher's pages for workspaces."""

from typing import Any

from aiohttp import web

from gpuwright.services.portal.store import Kind
from gpuwright.services.portal.web import answers, slots
from gpuwright.services.portal.web.rendering import page, redirect
from gpuwright.services.portal.web.routing import Access, Call, Table
from gpuwright.shared.errors import InputError
from gpuwright.shared.portal_client import NeedsConsentError
from gpuwright.shared.teams.ownership import short_name
from gpuwright.shared.workspaces.kinds import KINDS

ROUTES = Table()
_ONE = "/workspaces/{workspace}"
_TICKET_SECONDS = 60


def filled(call: Call, *keys: str) -> dict[str, Any]:
    """Return those of a form's fields that are not empty."""
    return {key: text for key in keys if (text := call.text(key).strip())}


@ROUTES.add("GET", "/", Access.PERSON)
async def home(call: Call) -> web.Response:
    if not call.who.teams:
        return redirect("/admin/gpus")
    return page(
        call, "workspaces", me=answers.me(call), workspaces=call.portal.view.workspaces_of(call.who.name)
    )


@ROUTES.add("GET", "/new-workspace", Access.PERSON)
async def new_page(call: Call) -> web.Response:
    start, taken = short_name(call.who.name), call.portal.view.workspaces.items
    name = next(
        one for n in range(1, len(taken) + 2) if (one := f"{start}-{n}" if n > 1 else start) not in taken
    )
    name = call.request.query.get("name", name)
    return page(call, "new_workspace", me=answers.me(call), offers=answers.offers(call), name=name)


@ROUTES.add("POST", "/new-workspace", Access.PERSON, form_page=new_page)
async def create(call: Call) -> web.Response:
    keys = filled(call, "profile", "kind", "team", "gpu_mem", "gpus", "image", "cpu", "memory")
    made = await call.do.create(call.text("name"), keys)
    return redirect(f"/workspaces/{made.name}" + "/open" * (not KINDS[str(made.kind)].uses_ssh))


@ROUTES.add("GET", _ONE, Access.OWNER)
async def details(call: Call) -> web.Response:
    has_key = bool(call.portal.people.keys_of(call.who.name))
    return page(call, "workspace", me=answers.me(call), workspace=call.workspace, has_key=has_key)


@ROUTES.add("GET", f"{_ONE}/open", Access.OWNER)
async def open_in_browser(call: Call) -> web.Response:
    """Go to the workspace's own origin, or show why not yet. The page asks again by itself."""
    portal, workspace = call.portal, call.workspace
    if workspace.kind is None or KINDS[workspace.kind].uses_ssh or call.session is None:
        return redirect(f"/workspaces/{workspace.name}")
    if workspace.state != "running":
        return page(call, "opening", workspace=workspace)
    there = slots.origin(portal.settings, call.request.host, 0, slots.assign(portal, workspace))
    ticket = portal.store.issue(call.who.name, Kind.TICKET, _TICKET_SECONDS, workspace.name, call.session.id)
    return redirect(str(there.with_path(slots.ENTRANCE).with_query(ticket=ticket)))


@ROUTES.add("POST", f"{_ONE}/start", Access.OWNER, form_page=details)
async def start(call: Call) -> web.Response:
    await call.do.start(call.workspace)
    return redirect(f"/workspaces/{call.workspace.name}/open")


@ROUTES.add("POST", f"{_ONE}/stop", Access.OWNER, form_page=details)
async def stop(call: Call) -> web.Response:
    await call.do.stop(call.workspace)
    return redirect("/")


@ROUTES.add("POST", f"{_ONE}/resize", Access.OWNER, form_page=details)
async def resize(call: Call) -> web.Response:
    if not (keys := filled(call, "gpu_mem", "gpus", "image", "cpu", "memory")):
        raise InputError("Fill in what you want to change.")
    try:
        await call.do.update(call.workspace, keys, bool(call.text("restart")))
    except NeedsConsentError as error:
        raise InputError(f"{error} Tick the box if you agree.") from None
    return redirect(f"/workspaces/{call.workspace.name}")


@ROUTES.add("POST", f"{_ONE}/delete", Access.OWNER, form_page=details)
async def delete(call: Call) -> web.Response:
    typed, name = call.text("erase").strip(), call.workspace.name
    if typed != name and (typed or call.workspace.state == "deleted"):
        raise InputError(f"To delete the files, type the name {name} exactly. Nothing was deleted.")
    await call.do.delete(call.workspace, data=bool(typed))
    return redirect("/")
