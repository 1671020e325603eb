"""Version 1 of the HTTP API. Each handler's docstring is its summary in the OpenAPI description."""

from dataclasses import asdict
from typing import Any

from aiohttp import web

from gpuwright.services.portal import requests
from gpuwright.services.portal.operations import Operations
from gpuwright.services.portal.store import Kind
from gpuwright.services.portal.web import answers, openapi, signing_in
from gpuwright.services.portal.web.openapi import FLAG, NUMBER, TEXT, keys_of, listing, model, record
from gpuwright.services.portal.web.routing import API, Access, Call, Table
from gpuwright.shared import public_keys
from gpuwright.shared.gpu.usage import NodeUsage, usage_json
from gpuwright.shared.jobs.request import JobRequest
from gpuwright.shared.jobs.status import JobStatus
from gpuwright.shared.workspaces.status import Status
from gpuwright.shared.workspaces.workspace_settings import Workspace

ROUTES = Table()
_WORKSPACE, _JOB = f"{API}/workspaces/{{workspace}}", f"{API}/jobs/{{job}}"
_ALL = {"all": "For an admin: everybody's."}
_KEYS = listing("keys", record(id=NUMBER, key=TEXT, fingerprint=TEXT))
_TOKENS = listing("tokens", record(id=NUMBER, label=TEXT, created=NUMBER, expires=NUMBER))
_json = web.json_response


def _whose(call: Call) -> str | None:
    return None if call.who.is_admin and "all" in call.request.query else call.who.name


def _workspace(call: Call) -> web.Response:
    name = call.workspace.name
    return _json(asdict(call.portal.view.workspace(name) or Status(name, "deleted")))


def _without(given: Any, *keys: str) -> dict[str, Any]:
    return {key: value for key, value in given.items() if key not in keys}


@ROUTES.add("GET", f"{API}/openapi.json", Access.PUBLIC)
async def describe(call: Call) -> web.Response:
    """Return this description."""
    return _json(openapi.describe(ROUTES))


@ROUTES.add(
    "POST",
    f"{API}/invitations",
    Access.PUBLIC,
    body=record(invitation=TEXT, label=TEXT),
    answer=record(token=TEXT),
)
async def redeem(call: Call) -> web.Response:
    """Exchange the secret at the end of an invitation's link for a token. It works once."""
    who = signing_in.by_secret(call, call.text("invitation"), Kind.INVITATION)[0]
    return _json({"token": Operations(call.portal, who).new_token(call.text("label"))})


@ROUTES.add(
    "GET", f"{API}/me", Access.PERSON, answer=record(name=TEXT, is_admin=FLAG, teams={}, free={}, ssh={})
)
async def me(call: Call) -> web.Response:
    """Return who you are, your quotas in GiB, what is free, and the SSH address."""
    return _json(answers.me(call))


@ROUTES.add(
    "GET", f"{API}/profiles", Access.PERSON, answer=listing("profiles", record(name=TEXT, gpu=TEXT, now={}))
)
async def profiles(call: Call) -> web.Response:
    """List the profiles. For each of your teams, `now` is `free`, `full` or `over quota`."""
    return _json({"profiles": answers.offers(call)})


@ROUTES.add(
    "GET", f"{API}/workspaces", Access.PERSON, query=_ALL, answer=listing("workspaces", model(Status))
)
async def list_workspaces(call: Call) -> web.Response:
    """List your workspaces, and the homes of those that you have deleted."""
    return _json({"workspaces": list(map(asdict, call.portal.view.workspaces_of(_whose(call))))})


@ROUTES.add(
    "POST",
    f"{API}/workspaces",
    Access.PERSON,
    body=keys_of(Workspace, requests.FOR_NEW_WORKSPACES, name=TEXT),
    answer=model(Status),
)
async def create_workspace(call: Call) -> web.Response:
    """Create a workspace and start it. This returns before it runs."""
    return _json(asdict(await call.do.create(call.text("name"), _without(call.given, "name"))))


@ROUTES.add("GET", _WORKSPACE, Access.OWNER_OR_ADMIN, answer=model(Status))
async def get_workspace(call: Call) -> web.Response:
    """Return a workspace's state."""
    return _workspace(call)


@ROUTES.add(
    "PATCH",
    _WORKSPACE,
    Access.OWNER,
    body=keys_of(Workspace, requests.CHANGEABLE, restart=FLAG),
    answer=model(Status),
)
async def update_workspace(call: Call) -> web.Response:
    """Change a workspace. If that would end its programs, the status is 428 unless `restart` is true."""
    await call.do.update(call.workspace, _without(call.given, "restart"), call.given.get("restart") is True)
    return _workspace(call)


@ROUTES.add("DELETE", _WORKSPACE, Access.OWNER, body=record(data=FLAG), answer=model(Status))
async def delete_workspace(call: Call) -> web.Response:
    """Delete a workspace. Its home stays, unless `data` is true."""
    await call.do.delete(call.workspace, call.given.get("data") is True)
    return _workspace(call)


@ROUTES.add("POST", f"{_WORKSPACE}/start", Access.OWNER, answer=model(Status))
async def start_workspace(call: Call) -> web.Response:
    """Start a workspace. This returns before it runs."""
    await call.do.start(call.workspace)
    return _workspace(call)


@ROUTES.add(
    "POST", f"{_WORKSPACE}/stop", Access.OWNER_OR_ADMIN, body=record(reason=TEXT), answer=model(Status)
)
async def stop_workspace(call: Call) -> web.Response:
    """Stop a workspace. An admin who stops somebody else's gives a reason."""
    await call.do.stop(call.workspace, call.text("reason"))
    return _workspace(call)


@ROUTES.add(
    "GET",
    f"{API}/jobs",
    Access.PERSON,
    from_workspace=True,
    query=_ALL,
    answer=listing("jobs", model(JobStatus)),
)
async def list_jobs(call: Call) -> web.Response:
    """List your jobs, the oldest first."""
    return _json({"jobs": list(map(asdict, call.portal.view.jobs_of(_whose(call))))})


@ROUTES.add(
    "POST",
    f"{API}/jobs",
    Access.PERSON,
    from_workspace=True,
    body=keys_of(JobRequest, requests.FOR_JOBS, profile=TEXT),
    answer=record(job=model(JobStatus), notes={"type": "array", "items": TEXT}),
)
async def submit_job(call: Call) -> web.Response:
    """Put a job into the queue."""
    status, remarks = await call.do.submit(call.given)
    return _json({"job": asdict(status), "notes": remarks})


@ROUTES.add("GET", _JOB, Access.OWNER_OR_ADMIN, from_workspace=True, answer=model(JobStatus))
async def get_job(call: Call) -> web.Response:
    """Return a job's state."""
    return _json(asdict(call.job))


@ROUTES.add(
    "GET",
    f"{_JOB}/log",
    Access.OWNER,
    from_workspace=True,
    query={"offset": "The `offset` of the last answer.", "wait": "Wait a few seconds for output."},
    answer=record(data=TEXT, offset=NUMBER, end=FLAG),
)
async def job_log(call: Call) -> web.Response:
    """Return a part of a job's output, in base64. `end` says that no more will come."""
    wait = "wait" in call.request.query or None
    return _json(
        await call.portal.queue.ask("/log", job=call.job.name, offset=call.number("offset"), wait=wait)
    )


@ROUTES.add("POST", f"{_JOB}/cancel", Access.OWNER_OR_ADMIN, from_workspace=True, answer=model(JobStatus))
async def cancel_job(call: Call) -> web.Response:
    """End a job that waits or runs."""
    await call.do.cancel(call.job)
    return _json(asdict(call.portal.view.job(call.job.name) or call.job))


@ROUTES.add(
    "GET", f"{API}/queue", Access.PERSON, from_workspace=True, answer=record(teams={}, waiting={}, fault=TEXT)
)
async def queue(call: Call) -> web.Response:
    """Return what `gpuwright queue --json` prints."""
    return _json(answers.queue(call))


@ROUTES.add(
    "GET",
    f"{API}/usage",
    Access.PERSON,
    query={"since": "Such as 7d, or a date.", "until": "The same.", "by": "How to group.", "user": "Whose."},
    answer=record(by=TEXT, since=TEXT, until=TEXT, rows={}, idle={}, gaps={}),
)
async def usage(call: Call) -> web.Response:
    """Return what `gpuwright usage --json` prints: your own usage, or for an admin everybody's."""
    return _json(await answers.usage(call, call.request.query.get("by", "user"), call.who.is_admin))


@ROUTES.add("GET", f"{API}/keys", Access.PERSON, answer=_KEYS)
async def list_keys(call: Call) -> web.Response:
    """List the SSH keys that you have added."""
    own = call.portal.store.keys(call.who.name).items()
    return _json(
        {"keys": [{"id": n, "key": key, "fingerprint": public_keys.fingerprint(key)} for n, key in own]}
    )


@ROUTES.add("POST", f"{API}/keys", Access.PERSON, body=record(key=TEXT), answer=_KEYS)
async def add_key(call: Call) -> web.StreamResponse:
    """Add a public SSH key."""
    call.do.add_keys(call.text("key"))
    return await list_keys(call)


@ROUTES.add("DELETE", f"{API}/keys/{{id}}", Access.PERSON, answer=_KEYS)
async def delete_key(call: Call) -> web.StreamResponse:
    """Remove an SSH key, and end the logins that used it."""
    call.do.delete_key(call.number("id"))
    return await list_keys(call)


@ROUTES.add("GET", f"{API}/tokens", Access.PERSON, answer=_TOKENS)
async def list_tokens(call: Call) -> web.Response:
    """List your tokens, without their secrets. Times are in seconds since 1970."""
    own = call.portal.store.credentials(call.who.name, Kind.TOKEN)
    return _json({"tokens": [_without(asdict(one), "user", "kind", "parent") for one in own]})


@ROUTES.add("POST", f"{API}/tokens", Access.PERSON, body=record(label=TEXT), answer=record(token=TEXT))
async def new_token(call: Call) -> web.Response:
    """Make a token. Its secret is returned only now."""
    return _json({"token": call.do.new_token(call.text("label"))})


@ROUTES.add("DELETE", f"{API}/tokens/{{id}}", Access.PERSON, answer=_TOKENS)
async def revoke_token(call: Call) -> web.StreamResponse:
    """Revoke a token. The ID `current` is the one that this request uses."""
    own = call.session if call.request.match_info["id"] == "current" else None
    call.do.revoke_token(own.id if own else call.number("id"))
    return await list_tokens(call)


@ROUTES.add("GET", f"{API}/gpus", Access.ADMIN, answer=listing("nodes", model(NodeUsage)))
async def gpus(call: Call) -> web.Response:
    """Return what `gpuwright inspect --json` prints."""
    return _json(usage_json(call.portal.capacity.nodes()))


@ROUTES.add(
    "GET",
    f"{API}/events",
    Access.ADMIN,
    query={"before": "Only those older than this ID.", "user": "Only this person's."},
    answer=listing(
        "events", record(id=NUMBER, time=NUMBER, user=TEXT, action=TEXT, subject=TEXT, detail=TEXT)
    ),
)
async def events(call: Call) -> web.Response:
    """List who did what in the portal, 100 at a time and the newest first."""
    before, user = call.number("before") or None, call.request.query.get("user") or None
    return _json({"events": call.portal.store.events(before, user, 100)})
