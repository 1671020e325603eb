"""An admin's pages: the GPUs, everybody's workspaces and jobs, and the log."""

from aiohttp import web

from gpuwright.services.portal.web.rendering import page, redirect
from gpuwright.services.portal.web.routing import Access, Call, Table
from gpuwright.shared.gpu.usage import other_plugin_summary

ROUTES = Table()
_SHOWN, _EVENTS = 200, 100


@ROUTES.add("GET", "/admin/gpus", Access.ADMIN)
async def gpus(call: Call) -> web.Response:
    has_teams = bool(call.portal.settings.teams)
    return page(
        call, "gpus", nodes=call.portal.capacity.nodes(), summary=other_plugin_summary, has_teams=has_teams
    )


@ROUTES.add("GET", "/admin/work", Access.ADMIN)
async def work(call: Call) -> web.Response:
    view, wanted = call.portal.view, call.request.query.get("find", "").strip().lower()
    workspaces = sorted(view.workspaces_of(None), key=lambda one: one.state in ("stopped", "deleted"))
    jobs = sorted(
        (one for one in view.jobs_of(None) if one.exit_code is None), key=lambda one: one.state == "waiting"
    )
    workspaces = [one for one in workspaces if wanted in f"{one.name} {one.user} {one.team}".lower()]
    jobs = [one for one in jobs if wanted in f"{one.name} {one.user} {one.team}".lower()]
    return page(call, "work", workspaces=workspaces, jobs=jobs, shown=_SHOWN, find=wanted)


@ROUTES.add("GET", "/admin/workspaces/{workspace}/stop", Access.ADMIN)
async def stop_page(call: Call) -> web.Response:
    return page(call, "stop", workspace=call.workspace)


@ROUTES.add("POST", "/admin/workspaces/{workspace}/stop", Access.ADMIN, form_page=stop_page)
async def stop(call: Call) -> web.Response:
    await call.do.stop(call.workspace, call.text("reason"))
    return redirect("/admin/work")


@ROUTES.add("POST", "/admin/jobs/{job}/cancel", Access.ADMIN, form_page=work)
async def cancel(call: Call) -> web.Response:
    await call.do.cancel(call.job)
    return redirect("/admin/work")


@ROUTES.add("GET", "/admin/log", Access.ADMIN)
async def log(call: Call) -> web.Response:
    user = call.request.query.get("user", "").strip()
    events = call.portal.store.events(call.number("before") or None, user or None, _EVENTS)
    return page(call, "log", events=events, user=user, has_more=len(events) == _EVENTS)
