"""The pages for jobs and the queue."""

from aiohttp import web

from gpuwright.services.portal.web import answers, api
from gpuwright.services.portal.web.rendering import page, redirect
from gpuwright.services.portal.web.routing import Access, Call, Table
from gpuwright.services.portal.web.workspace_pages import filled
from gpuwright.shared.errors import InputError

ROUTES = Table()
_SHOWN = 100
# No workspace's name has an underscore.
_NO_HOME = "no_home"


@ROUTES.add("GET", "/jobs", Access.PERSON)
async def jobs(call: Call) -> web.Response:
    own = sorted(call.portal.view.jobs_of(call.who.name), key=lambda one: one.exit_code is None)[::-1]
    return page(call, "jobs", jobs=own[:_SHOWN], more=max(len(own) - _SHOWN, 0), queue=call.portal.queue)


@ROUTES.add("GET", "/new-job", Access.PERSON)
async def new_page(call: Call) -> web.Response:
    homes, default = call.portal.view.workspaces_of(call.who.name), call.portal.settings.kernel_gpu_mem
    return page(call, "new_job", me=answers.me(call), homes=homes, no_home=_NO_HOME, default_gib=default)


@ROUTES.add("POST", "/new-job", Access.PERSON, form_page=new_page)
async def submit(call: Call) -> web.Response:
    if not (script := call.text("command").replace("\r\n", "\n").strip()):
        raise InputError("Give the command to run.")
    keys = filled(call, "name", "team", "gpu_mem", "gpus", "image", "cpu", "memory", "time", "workspace")
    if keys.get("workspace") == _NO_HOME:
        keys |= {"workspace": None, "home": False}
    elif home := call.portal.view.workspace(keys.get("workspace", "")):
        keys |= {"team": home.team} if home.user == call.who.name else {}
    if "gpus" in keys:  # The field for a share is filled in from the start.
        keys.pop("gpu_mem", None)
    job, _ = await call.do.submit(
        {**keys, "command": ["sh", "-c", script], "borrow": not call.text("no_borrow")}
    )
    return redirect(f"/jobs/{job.name}")


@ROUTES.add("GET", "/jobs/{job}", Access.OWNER)
async def details(call: Call) -> web.Response:
    return page(call, "job", job=call.job, queue=call.portal.queue)


ROUTES.add("GET", "/jobs/{job}/log", Access.OWNER)(api.job_log)


@ROUTES.add("POST", "/jobs/{job}/cancel", Access.OWNER, form_page=details)
async def cancel(call: Call) -> web.Response:
    await call.do.cancel(call.job)
    return redirect(f"/jobs/{call.job.name}")


@ROUTES.add("GET", "/queue", Access.PERSON)
async def queue(call: Call) -> web.Response:
    seen = answers.queue(call)
    waiting = [one for one in seen["waiting"] if one["position"] <= _SHOWN or one["user"] == call.who.name]
    return page(call, "queue", queue=seen, waiting=waiting[: 2 * _SHOWN])
