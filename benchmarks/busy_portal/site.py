"""A made-up cluster for the portal: its objects, and small servers in place of the API server and the queue.

The objects come from the product's own builders. The servers only hand them out, and run no controller.
"""

import asyncio
import base64
import json
import time
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from aiohttp import web

from gpuwright.controller.config.settings import Settings
from gpuwright.controller.planning.workspace_defaults import defaults_of
from gpuwright.controller.steps.portal.objects import portal_objects
from gpuwright.services.common import service
from gpuwright.services.portal.client import TYPES
from gpuwright.services.queue.history import DAY, HOUR, History, Use
from gpuwright.shared import names
from gpuwright.shared.gpu.cards import CARDS_ANNOTATION, SharedCard, to_annotation
from gpuwright.shared.jobs.objects import job_object
from gpuwright.shared.jobs.request import JobRequest
from gpuwright.shared.kube.objects import NAME_LABEL, KubeObject
from gpuwright.shared.kube.pod_facts import labels_of
from gpuwright.shared.workspaces import homes, planning
from gpuwright.shared.workspaces.blueprint import BY_COMMAND, Blueprint
from gpuwright.shared.workspaces.workspace_settings import Workspace

TOKEN = "the-token-of-every-workspace"
_READY = {"conditions": [{"type": "Ready", "status": "True"}]}


class Site:
    def __init__(self, folder: Path, nodes: int, cards: int, **settings: Any) -> None:
        self.objects: dict[str, KubeObject] = {}
        self.requests: list[str] = []
        self.waiting: list[dict[str, Any]] = []
        self.queue_was_read = False
        self.history = History(folder / "history.db")
        self._changes: list[KubeObject] = []
        self._places = self._card_places(nodes, cards)
        for n in range(nodes):
            own = [SharedCard(i, f"GPU-gpu{n}-{i}", "NVIDIA A100", 39, whole=True) for i in range(cards)]
            labels = {"kubernetes.io/hostname": f"gpu{n}"}
            about = {
                "name": f"gpu{n}",
                "labels": labels,
                "annotations": {CARDS_ANNOTATION: to_annotation(own)},
            }
            self.put({"kind": "Node", "metadata": about, "spec": {}, "status": _READY})
        about = {"name": "queue", "namespace": "kube-system", "labels": {NAME_LABEL: names.QUEUE}}
        self._put_pod({"metadata": about, "spec": {"containers": [{"name": "queue"}]}}, "127.0.0.1")
        self.configure(**settings)

    @staticmethod
    def _card_places(nodes: int, cards: int) -> Iterator[tuple[str, int]]:
        while True:
            yield from ((f"gpu{n}", i) for i in range(cards) for n in range(nodes))

    def configure(self, **settings: Any) -> None:
        self.settings = defaults_of(Settings(portal=True, **settings))
        self.put(next(one for one in portal_objects(self.settings) if one["kind"] == "ConfigMap"))

    def put(self, item: KubeObject) -> None:
        about = item["metadata"]
        about["uid"] = key = f"{item['kind']}/{about.get('namespace', '')}/{about['name']}"
        about["creationTimestamp"] = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() - 600))
        about["resourceVersion"] = str(len(self._changes) + 1)
        self.objects[key] = {"status": {}, **item}
        self._changes.append(self.objects[key])

    def _put_pod(self, pod: KubeObject, address: str) -> None:
        node, card = next(self._places)
        pod = json.loads(json.dumps(pod))
        pod["metadata"].setdefault("annotations", {})[names.CARD_UUID] = f"GPU-{node}-{card}"
        pod["spec"]["nodeName"] = node
        self.put({**pod, "kind": "Pod", "status": {"phase": "Running", "podIP": address, **_READY}})

    def add_workspace(self, name: str, user: str, kind: str, address: str | None = "127.0.0.1") -> None:
        """Add a running workspace, or without an ``address`` a stopped one."""
        plan = replace(
            Blueprint.of(name, Workspace(kind=kind, user=user, gpu_mem=4), self.settings),
            component=BY_COMMAND,
        )
        *others, deployment = planning.objects(plan)
        deployment["spec"]["replicas"] = int(bool(address))
        home = homes.folder_objects(plan, self.objects["Node//gpu0"], f"/homes/{name}", "20Gi")
        secret = plan.item("Secret", data={"token": base64.b64encode(TOKEN.encode()).decode()})
        for item in (*others, deployment, *home, secret):
            self.put(item)
        if address:
            template, where = deployment["spec"]["template"], {"namespace": plan.settings.namespace}
            self._put_pod(
                {**template, "metadata": {**template["metadata"], "name": f"workspace-{name}", **where}},
                address,
            )

    def add_job(self, name: str, user: str, state: str, command: str = "python train.py") -> None:
        plan = Blueprint.of("", Workspace(kind="ssh", user=user, gpu_mem=8), self.settings)
        job = job_object(name, JobRequest(command=command.split(), user=user, home=False), plan)
        job["spec"]["suspend"] = state == "waiting"
        ended = [{"type": "Complete", "status": "True"}] * (state == "succeeded")
        self.put({**job, "status": {"conditions": ended}})
        if state == "running":
            template, where = job["spec"]["template"], {"namespace": plan.settings.namespace}
            self._put_pod(
                {**template, "metadata": {**template["metadata"], "name": name, **where}}, "127.0.0.1"
            )
        if state == "waiting":
            place = {"position": len(self.waiting) + 1, "name": name, "user": user, "team": plan.spec.team}
            self.waiting.append(
                {**place, "gpu": "8 GiB on one GPU", "reason": "it is within its quota, and waits for room"}
            )

    def add_history(self, days: int) -> None:
        now = time.time()
        for day in range(days, 0, -1):
            uses = [
                Use(team, user, "gpu0", "0", start, start + HOUR * (1 + (n + day) % 5), 8192, 3000, 40)
                for team, declared in self.settings.teams.items()
                for n, user in enumerate(declared.members)
                for start in [now - day * DAY + (n % 12) * HOUR]
            ]
            self.history.add(uses, now - (day - 1) * DAY)

    def app(self) -> web.Application:
        app = web.Application(middlewares=[service.errors_as_json])
        app.add_routes([web.route("*", "/{api:apis?}/{rest:.*}", self._api), web.get("/{what}", self._queue)])
        return app

    async def _queue(self, request: web.Request) -> web.Response:
        query, what = request.query, request.match_info["what"]
        if what == "usage":
            now = time.time()
            report = await asyncio.to_thread(
                self.history.report, query["by"], float(query["since"]), now, now, query.get("user")
            )
            return web.json_response({**report, "fault": ""})
        if what == "log":
            text = b"epoch 1: loss 0.91\n<b>epoch 2</b>:  50%\repoch 2: loss 0.42\n"
            return web.json_response(
                {"data": base64.b64encode(text).decode(), "offset": len(text), "end": True}
            )
        self.queue_was_read = True
        figures = {"held_gib": 16, "borrowed_gib": 0, "recent_gib": 1}
        teams = [
            {"name": name, "quota_gib": team.gpu_mem, **figures, "members": dict.fromkeys(team.members, 8)}
            for name, team in self.settings.teams.items()
        ]
        return web.json_response({"teams": teams, "waiting": self.waiting, "fault": ""})

    async def _api(self, request: web.Request) -> web.StreamResponse:
        self.requests.append(f"{request.method} {request.path}{' watch' * ('watch' in request.query)}")
        parts = request.match_info["rest"].split("/")[1 + (request.match_info["api"] == "apis") :]
        space, plural, *name = parts[1:] if parts[0] == "namespaces" and len(parts) > 2 else ["", *parts]
        kind = TYPES[plural]["kind"]
        if request.method != "GET":
            if request.content_type != "application/apply-patch+yaml":
                return web.json_response({"message": "this cluster takes no change"}, status=403)
            self.put(await request.json())
        if name:
            found = self.objects.get(f"{kind}/{space}/{name[0]}")
            return web.json_response(found or {}, status=200 if found else 404)
        if "watch" in request.query:
            return await self._watch(request, kind, space)
        items = [one for one in self.objects.values() if _selected(one, kind, space, request.query)]
        return web.json_response({"metadata": {"resourceVersion": str(len(self._changes))}, "items": items})

    async def _watch(self, request: web.Request, kind: str, space: str) -> web.StreamResponse:
        response, seen, began = web.StreamResponse(), int(request.query["resourceVersion"]), time.monotonic()
        await response.prepare(request)
        while time.monotonic() - began < int(request.query["timeoutSeconds"]):
            new, seen = self._changes[seen:], len(self._changes)
            for item in (one for one in new if _selected(one, kind, space, request.query)):
                await response.write(json.dumps({"type": "MODIFIED", "object": item}).encode() + b"\n")
            await asyncio.sleep(0.1)
        return response


def _selected(item: KubeObject, kind: str, space: str, query: Mapping[str, str]) -> bool:
    about, (label, _, value) = item["metadata"], query.get("labelSelector", "").partition("=")
    name = query.get("fieldSelector", "").partition("metadata.name=")[2]
    return (
        item["kind"] == kind
        and (not space or about.get("namespace", space) == space)
        and name in ("", about["name"])
        and (not label or (label in labels_of(item) and value in ("", labels_of(item)[label])))
    )
