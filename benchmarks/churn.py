"""A large cluster whose pods come and go, served as the API's list, watch and binding calls."""

import asyncio
import json
import random
from typing import Any

import fixtures
from aiohttp import web
from fixtures import Object

from gpuwright.shared import names
from gpuwright.shared.gpu.amounts import allocatable
from gpuwright.shared.gpu.cards import published_cards
from gpuwright.shared.gpu.shares import GRANTED_CONDITION, card_annotations
from gpuwright.shared.gpu.sizes import Size

_MODELS = (("Tesla T4", 14), ("NVIDIA A10", 22), ("NVIDIA A100-40GB", 39), ("NVIDIA H100", 79))
_SHARES = (1, 2, 2, 3, 4, 4, 5, 6, 7, 8, 8, 10, 12, 16, 20, 24)
_CONDITIONS = ("PodScheduled", "Initialized", "PodReadyToStartContainers", "ContainersReady", "Ready")
_TIME = "2026-01-01T00:00:00Z"


class Cluster:
    """A fake cluster. Four pods in five have a share, on random cards, so few nodes are alike."""

    def __init__(self, seed: int, nodes: int, pods: int) -> None:
        self._rng = rng = random.Random(seed)
        made = (fixtures.node(rng, n, *rng.choice(_MODELS), rng.choice([4, 8, 8])) for n in range(nodes))
        self.nodes = {node["metadata"]["name"]: node for node in made}
        self.pods: dict[str, Object] = {}
        self._usual = [self._new_size() for _ in range(60)]
        self._made = 0
        self._events: dict[str, asyncio.Queue[bytes]] = {"nodes": asyncio.Queue(), "pods": asyncio.Queue()}
        self._fill(pods)

    def application(self) -> web.Application:
        app = web.Application()
        pod = f"/api/v1/namespaces/{fixtures.NAMESPACE}/pods/{{name}}"
        app.router.add_get("/api/v1/{kind}", self._list)
        app.router.add_get(pod, self._get)
        app.router.add_post(f"{pod}/binding", self._bind)
        return app

    def submit(self) -> Object:
        """Add a sharing pod that waits for a node."""
        pod = self._new_pod(self._size())
        self._emit("pods", "ADDED", pod)
        return pod

    def delete(self, name: str) -> None:
        self._emit("pods", "DELETED", self.pods.pop(name))

    def move_on(self) -> None:
        """Delete one pod, and make one node report its status."""
        self.delete(self._rng.choice(list(self.pods)))
        self._emit("nodes", "MODIFIED", self._rng.choice(list(self.nodes.values())))

    def _new_size(self) -> Size:
        rng = self._rng
        return Size(rng.choice(_SHARES), rng.randrange(250, 8000, 50), rng.randrange(512, 32768, 64))

    def _size(self) -> Size:
        """Return a pod size. Half the pods get one of the usual sizes, and half get a new random one."""
        return self._rng.choice(self._usual) if self._rng.random() < 0.5 else self._new_size()

    def _fill(self, count: int) -> None:
        cards = [(name, card) for name, node in self.nodes.items() for card in published_cards(node)]
        free = {card: card.units for _, card in cards}
        hosts = {
            name: (allocatable(one, "cpu"), allocatable(one, "memory")) for name, one in self.nodes.items()
        }
        for _ in range(count * 100):
            size = self._size() if len(self.pods) % 5 else self._size()._replace(units=0)
            name, card = self._rng.choice(cards)
            cpu, memory = hosts[name][0] - size.cpu, hosts[name][1] - size.memory
            if min(cpu, memory, free[card] - size.units) >= 0:
                hosts[name], free[card] = (cpu, memory), free[card] - size.units
                booking = card_annotations([card], size, assigned=True) if size.units else {}
                _start(self._new_pod(size), name, booking)
                if len(self.pods) == count:
                    return
        raise ValueError(f"{len(self.nodes)} nodes cannot hold {count} pods. Raise --nodes or lower --pods")

    def _new_pod(self, size: Size) -> Object:
        self._made += 1
        pod = fixtures.pod(f"trainer-{self._made}", size)
        fields = {"manager": "kubectl", "operation": "Update", "time": _TIME, "fieldsV1": _fields(pod)}
        pod["metadata"] |= {"uid": fixtures.identifier(self._rng), "managedFields": [fields]}
        pod["status"] = {"phase": "Pending", "qosClass": "Burstable"}
        self.pods[pod["metadata"]["name"]] = pod
        return pod

    def _emit(self, kind: str, change: str, item: Object) -> None:
        item["metadata"]["resourceVersion"] = "1"
        self._events[kind].put_nowait(json.dumps({"type": change, "object": item}).encode() + b"\n")

    async def _get(self, request: web.Request) -> web.Response:
        return web.json_response(self.pods[request.match_info["name"]])

    async def _list(self, request: web.Request) -> web.StreamResponse:
        kind, query = request.match_info["kind"], request.query
        if "watch" in query:
            stream = web.StreamResponse()
            await stream.prepare(request)
            while True:
                await stream.write(await self._events[kind].get())
        items = list((self.nodes if kind == "nodes" else self.pods).values())
        field, _, wanted = query["fieldSelector"].partition("=")
        if field == "spec.nodeName":
            items = [item for item in items if item["spec"].get("nodeName") == wanted]
        start = int(query.get("continue", 0))
        end = start + int(query["limit"])
        metadata = {"resourceVersion": "1", "continue": str(end) if end < len(items) else ""}
        return web.json_response({"metadata": metadata, "items": items[start:end]})

    async def _bind(self, request: web.Request) -> web.Response:
        binding, pod = await request.json(), self.pods[request.match_info["name"]]
        _start(pod, binding["target"]["name"], binding["metadata"]["annotations"])
        self._emit("pods", "MODIFIED", pod)
        return web.json_response({}, status=201)


def _start(pod: Object, node: str, booking: dict[str, str]) -> None:
    pod["spec"]["nodeName"] = node
    pod["metadata"]["annotations"] |= booking
    conditions = [{"type": kind, "status": "True", "lastTransitionTime": _TIME} for kind in _CONDITIONS]
    if booking:
        conditions.append({"type": GRANTED_CONDITION, "status": "True", "message": booking[names.CARD_UUID]})
    container = {
        "name": "main",
        "ready": True,
        "state": {"running": {"startedAt": _TIME}},
        "imageID": f"registry.example/team/trainer@sha256:{'0' * 64}",
        "containerID": f"containerd://{'0' * 64}",
    }
    pod["status"] |= {"phase": "Running", "conditions": conditions, "containerStatuses": [container]}
    fields = {"manager": "kubelet", "operation": "Update", "time": _TIME, "fieldsV1": _fields(pod["status"])}
    pod["metadata"]["managedFields"].append(fields)


def _fields(value: Any) -> Object:
    """Return a tree like that in managedFields, which is about half of a stored pod."""
    if isinstance(value, list):
        return {f'k:{{"name":"item-{n}"}}': {".": {}, **_fields(item)} for n, item in enumerate(value)}
    return {f"f:{key}": _fields(item) for key, item in value.items()} if isinstance(value, dict) else {}
