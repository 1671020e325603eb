"""As much of an API server as the services use, on loopback, with switches for its failures."""

import asyncio
import copy
import json
from contextlib import asynccontextmanager

from aiohttp import web

from gpuwright.services.common.kube import Kube
from tests.unit.services.builders import free_port

PAGE = 2


class FakeApi:
    def __init__(self, credentials):
        self.credentials = credentials
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.objects = {"pods": {}, "nodes": {}, "configmaps": {}}
        self.events = []
        self.oldest_version = 0
        self.requests = []
        self.down = False
        # While true, watches stay open and deliver nothing.
        self.lagging = False
        # The status to answer bindings with, and whether they take effect all the same.
        self.bind_failure = None
        self.config_maps = set()
        # The Events by name, the names of evicted pods, and of those that a disruption budget protects.
        self.warnings, self.evicted, self.protected = {}, [], set()
        self.one_at_a_time = False
        self._generation = 0
        self.rotate_token("first")

    def rotate_token(self, token):
        self.token = token
        (self.credentials / "token").write_text(token)

    def put(self, item):
        kind = "pods" if "spec" in item else "configmaps" if "data" in item else "nodes"
        name = item["metadata"]["name"]
        self._emit(kind, "MODIFIED" if name in self.objects[kind] else "ADDED", item)
        self.objects[kind][name] = item

    def delete(self, kind, name):
        self._emit(kind, "DELETED", self.objects[kind].pop(name))

    def pod(self, name):
        return self.objects["pods"][name]

    def annotations(self, name):
        return self.pod(name)["metadata"]["annotations"]

    def end_watches(self, *, expire=False):
        self._generation += 1
        if expire:
            self.oldest_version = len(self.events)

    @asynccontextmanager
    async def running(self):
        """Serve, and yield a client."""
        app = web.Application(middlewares=[self._gate])
        pod = "/api/v1/namespaces/{namespace}/{kind:pods}/{name}"
        app.add_routes(
            [
                web.get("/api/v1/{kind}", self._list),
                web.get("/api/v1/{kind}/{name}", self._get),
                web.get(pod, self._get),
                web.get("/api/v1/namespaces/kube-system/configmaps/{name}", self._config_map),
                web.get("/api/v1/namespaces/kube-system/{kind:configmaps}", self._list),
                web.post("/api/v1/namespaces/default/events", self._warn),
                web.post(f"{pod}/binding", self._bind),
                web.post(f"{pod}/eviction", self._evict),
                web.patch(f"{pod}/status", self._patch),
                web.patch("/api/v1/{kind}/{name}/status", self._patch),
            ]
        )
        runner = web.AppRunner(app, handler_cancellation=True)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", self.port).start()
        try:
            async with Kube(self.url, self.credentials) as kube:
                yield kube
        finally:
            self.end_watches()
            await runner.cleanup()

    def _emit(self, kind, change, item):
        item["metadata"]["resourceVersion"] = str(len(self.events) + 1)
        self.events.append((kind, change, copy.deepcopy(item)))

    @web.middleware
    async def _gate(self, request, handler):
        self.requests.append(request)
        if self.down:
            raise web.HTTPServiceUnavailable
        if request.headers.get("Authorization") != f"Bearer {self.token}":
            raise web.HTTPUnauthorized
        return await handler(request)

    def _find(self, request):
        try:
            return self.objects[request.match_info["kind"]][request.match_info["name"]]
        except KeyError:
            raise web.HTTPNotFound(text='{"message": "not found"}') from None

    async def _get(self, request):
        return web.json_response(self._find(request))

    async def _list(self, request):
        if "watch" in request.query:
            return await self._watch(request)
        if "continue" in request.query:
            page = json.loads(request.query["continue"])
        else:
            items = [i for i in self.objects[request.match_info["kind"]].values() if _selected(request, i)]
            page = {"version": str(len(self.events)), "names": [i["metadata"]["name"] for i in items]}
        kind, version, names = request.match_info["kind"], page["version"], page["names"]
        then = {i["metadata"]["name"]: i for k, _, i in self.events[: int(version)] if k == kind}
        more = {"continue": json.dumps({**page, "names": names[PAGE:]})} if names[PAGE:] else {}
        items = [then[name] for name in names[:PAGE]]
        return web.json_response({"metadata": {"resourceVersion": version, **more}, "items": items})

    async def _watch(self, request):
        generation, position = self._generation, int(request.query["resourceVersion"])
        response = web.StreamResponse()
        await response.prepare(request)

        async def send(change, item):
            await response.write(json.dumps({"type": change, "object": item}).encode() + b"\n")

        if position < self.oldest_version:
            await send("ERROR", {"code": 410, "message": "too old resource version"})
            return response
        while generation == self._generation:
            if self.lagging or position == len(self.events):
                await asyncio.sleep(0.002)
                continue
            kind, change, item = self.events[position]
            position += 1
            if kind != request.match_info["kind"]:
                await send("BOOKMARK", {"metadata": {"resourceVersion": str(position)}})
            elif _selected(request, item):
                await send(change, item)
            elif "phase" in request.query["fieldSelector"]:
                await send("DELETED", item)
        return response

    async def _bind(self, request):
        binding, pod = await request.json(), self._find(request)
        status, lands = self.bind_failure or (201, True)
        if pod["spec"].get("nodeName") or binding["metadata"]["uid"] != pod["metadata"]["uid"]:
            raise web.HTTPConflict
        if lands:
            pod["spec"]["nodeName"] = binding["target"]["name"]
            pod["metadata"]["annotations"].update(binding["metadata"]["annotations"])
            self.put(pod)
        return web.json_response({"message": "as arranged"}, status=status)

    async def _config_map(self, request):
        return web.json_response({}, status=200 if request.match_info["name"] in self.config_maps else 404)

    async def _warn(self, request):
        event = await request.json()
        is_new = self.warnings.setdefault(event["metadata"]["name"], event) is event
        return web.json_response({}, status=201 if is_new else 409)

    async def _evict(self, request):
        eviction, pod = await request.json(), self._find(request)
        ending = [one for one in self.objects["pods"].values() if "deletionTimestamp" in one["metadata"]]
        if pod in ending:
            return web.json_response({}, status=201)
        if pod["metadata"]["name"] in self.protected or (self.one_at_a_time and ending):
            raise web.HTTPTooManyRequests
        if not eviction["deleteOptions"].get("dryRun"):
            self.evicted.append(pod["metadata"]["name"])
            pod["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z"
            self.put(pod)
        return web.json_response({}, status=201)

    async def _patch(self, request):
        assert request.content_type == "application/strategic-merge-patch+json"
        patch, item = await request.json(), self._find(request)
        _merge(item, patch)
        self.put(item)
        return web.json_response(item)


def _selected(request, item):
    for term in filter(None, request.query.get("fieldSelector", "").split(",")):
        path, _, value = term.partition("=")
        section, field = path.rstrip("!").split(".")
        if (item[section].get(field) == value) == path.endswith("!"):
            return False
    return True


def _merge(target, patch):
    for key, value in patch.items():
        if isinstance(value, dict):
            _merge(target.setdefault(key, {}), value)
        else:
            target[key] = value
