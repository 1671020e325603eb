"""What a person does through the portal. The pages, the API and SSH all call this, and each change is logged.

The caller has checked that the person may act on the workspace or job.
"""

import asyncio
import json
import weakref
from collections.abc import Mapping
from typing import Any

from gpuwright.services.portal import requests
from gpuwright.services.portal.people import Person
from gpuwright.services.portal.state import Portal
from gpuwright.services.portal.store import Kind
from gpuwright.shared import public_keys
from gpuwright.shared.errors import GpuwrightError, InputError
from gpuwright.shared.jobs.manager import Jobs
from gpuwright.shared.jobs.status import JobStatus
from gpuwright.shared.portal_client import NeedsConsentError
from gpuwright.shared.teams.ownership import namespace_of
from gpuwright.shared.workspaces.directory import Directory
from gpuwright.shared.workspaces.manager import Manager
from gpuwright.shared.workspaces.status import Status
from gpuwright.shared.workspaces.workspace_settings import workspace_name

MOST_WORKSPACES, MOST_JOBS, MOST_KEYS, MOST_TOKENS = 20, 1000, 20, 20
TOKEN_SECONDS = 365 * 86400

# One creation at a time for each name, since two teams' Leases do not exclude each other.
_creating: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()


def _described(keys: Mapping[str, Any]) -> str:
    """Return a request for the log. Variables and commands may hold secrets."""
    return json.dumps({key: value for key, value in keys.items() if key not in ("env", "command") and value})


class Operations:
    def __init__(self, portal: Portal, who: Person) -> None:
        self._portal, self._who, self._view, self._store = portal, who, portal.view, portal.store

    def _log(self, action: str, subject: str, detail: str = "") -> None:
        inside = f" From inside {self._who.workspace}." * bool(self._who.workspace)
        self._store.record(self._who.name, action, subject, f"{detail}{inside}".strip())

    def _manager(self, workspace: Status) -> Manager:
        settings = self._portal.settings.in_namespace(namespace_of(str(workspace.team)))
        if not settings.team:
            raise InputError(f"The team {workspace.team} no longer exists. Ask your admin.")
        return Manager(self._portal.cluster, settings)

    async def _until_state(self, name: str, *states: str | None) -> None:
        await self._view.until(lambda: getattr(self._view.workspace(name), "state", None) in states)

    def _require_team(self) -> None:
        if not self._who.teams:
            raise InputError("You are in no team, so you have no quota to run anything in.")

    async def create(self, name: str, keys: Mapping[str, Any]) -> Status:
        self._require_team()
        try:
            name = workspace_name(name.strip())
        except ValueError as error:
            raise InputError(f"That cannot be a workspace's name: {error}.") from None
        portal, spec = self._portal, requests.new_workspace(keys, self._who.name, self._portal.settings)
        if len({name, *(one.name for one in self._view.workspaces_of(self._who.name))}) > MOST_WORKSPACES:
            raise InputError(
                f"You have {MOST_WORKSPACES} workspaces and homes, which is the most. Delete one."
            )
        async with _creating.setdefault(name, asyncio.Lock()):
            await portal.in_thread(
                lambda: Directory(portal.cluster, portal.settings).create(name, spec, (), False)
            )
        self._log("created the workspace", name, _described(keys))
        await self._until_state(name, "stopped", "starting", "waiting", "running")
        return self._view.workspace(name) or Status(name, "starting", spec.kind, user=spec.user)

    async def start(self, workspace: Status) -> None:
        manager = self._manager(workspace)
        await self._portal.in_thread(lambda: manager.start(workspace.name, wait=False))
        self._log("started the workspace", workspace.name)
        await self._until_state(workspace.name, "starting", "waiting", "running", "failing")

    async def stop(self, workspace: Status, reason: str = "") -> None:
        manager, is_own, reason = self._manager(workspace), workspace.user == self._who.name, reason.strip()
        if not (is_own or reason):
            raise InputError(f"Give a reason. {workspace.user} will see it.")
        notice = "" if is_own else f"{self._who.name} said: {reason}"
        await self._portal.in_thread(lambda: manager.stop(workspace.name, notice))
        self._log("stopped the workspace", workspace.name, reason)
        await self._until_state(workspace.name, "stopped")

    async def update(self, workspace: Status, keys: Mapping[str, Any], may_restart: bool) -> None:
        manager, name = self._manager(workspace), workspace.name

        def work() -> bool:
            spec = requests.changed_workspace(manager.find(name)[0].spec, keys, manager.settings)
            if not may_restart and manager.would_lose_work(name, spec):
                raise NeedsConsentError(f"{name} is running. This change restarts it, and ends its programs.")
            return manager.update(name, spec, wait=False)

        pod = self._view.server_of(name)
        restarts = await self._portal.in_thread(work)
        self._log("changed the workspace", name, _described(keys))
        await self._view.until(lambda: self._view.workspace(name) != workspace, 1)
        if restarts and pod:  # Until its old pod has been told to end, it would seem to run as it is wanted.
            await self._view.until(lambda: self._view.server_of(name) is not pod, 10)

    async def delete(self, workspace: Status, data: bool) -> None:
        manager, name = self._manager(workspace), workspace.name
        await self._portal.in_thread(lambda: manager.require_deletable(name, data))
        await self._portal.in_thread(lambda: manager.delete(name, data))
        self._log("deleted the workspace", name, "With its home." * data)
        await self._until_state(name, None if data else "deleted")

    async def submit(self, keys: Mapping[str, Any]) -> tuple[JobStatus, list[str]]:
        self._require_team()
        portal, inside = self._portal, self._view.workspace(self._who.workspace or "")
        if inside:
            if keys.get("workspace") not in (None, inside.name) or keys.get("team") not in (
                None,
                inside.team,
            ):
                raise InputError(f"A job from {inside.name} gets its home and its team, and no other.")
            keys = {**keys, "team": inside.team, "workspace": inside.name if keys.get("home", True) else None}
        request = requests.job(keys, self._who.name, portal.settings)
        if inside and request.home and request.workspace != inside.name:
            raise InputError("`home` must be true or false.")
        if sum(one.exit_code is None for one in self._view.jobs_of(self._who.name)) >= MOST_JOBS:
            raise InputError(f"You have {MOST_JOBS} unfinished jobs, which is the most.")
        jobs = Jobs(portal.cluster, portal.settings)
        name, remarks = await portal.in_thread(lambda: jobs.submit(request))
        self._log("submitted the job", name, _described(keys))
        await self._view.until(lambda: self._view.job(name), 10)
        if (status := self._view.job(name)) is None:
            raise GpuwrightError(f"{name} was submitted, but the portal does not see it yet.")
        return status, remarks

    async def cancel(self, job: JobStatus) -> None:
        jobs = Jobs(self._portal.cluster, self._portal.settings)
        await self._portal.in_thread(lambda: jobs.cancel(job.name))
        self._log("cancelled the job", job.name)
        await self._view.until(lambda: self._view.job(job.name) != job, 1)

    def add_keys(self, text: str) -> None:
        try:
            lines = public_keys.parse(text)
        except ValueError as error:
            raise InputError(f"That is not a key that can be used: {error}.") from None
        if not lines:
            raise InputError("Paste a public key, such as the line in ~/.ssh/id_ed25519.pub.")
        if len({*lines, *self._store.keys(self._who.name).values()}) > MOST_KEYS:
            raise InputError(f"You can have up to {MOST_KEYS} keys. Remove one first.")
        for line in lines:
            self._store.add_key(self._who.name, line)
            self._log("added the SSH key", public_keys.fingerprint(line))

    def delete_key(self, key_id: int) -> None:
        if not (line := self._store.keys(self._who.name).get(key_id)):
            raise InputError("You have no such key.")
        self._store.delete_key(self._who.name, key_id)
        self._log("removed the SSH key", public_keys.fingerprint(line))
        self._portal.people.review_connections()

    def new_token(self, label: str) -> str:
        if len(self._store.credentials(self._who.name, Kind.TOKEN)) >= MOST_TOKENS:
            raise InputError(f"You can have up to {MOST_TOKENS} tokens. Revoke one first.")
        label = "".join(filter(str.isprintable, label)).strip()[:100] or "unnamed"
        self._log("made the token", label)
        return self._store.issue(self._who.name, Kind.TOKEN, TOKEN_SECONDS, label)

    def revoke_token(self, token_id: int) -> None:
        tokens = {one.id: one.label for one in self._store.credentials(self._who.name, Kind.TOKEN)}
        if token_id not in tokens:
            raise InputError("You have no such token.")
        self._store.revoke(self._who.name, token_id)
        self._log("revoked the token", tokens[token_id])
        self._portal.people.review_connections()
