"""An in-memory cluster behind kubectl, with its machines, their power switches and a fake clock."""

import copy
import json
from types import SimpleNamespace

from gpuwright.controller.autoscale import job, loop, starting, stopping
from gpuwright.controller.clients.cluster import Cluster
from gpuwright.shared import names
from gpuwright.shared.errors import GpuwrightError, UnreachableError
from tests.unit.builders import machine
from tests.unit.controller.autoscale.builders import NOW, node, ours, pod


class Killed(BaseException):
    pass


class _Inline:
    """A thread that runs to its end as it starts."""

    def __init__(self, target, args, daemon):
        self.start = lambda: target(*args)
        self.is_alive, self.join = lambda: False, lambda seconds: None


class FakeSite:
    def __init__(self, monkeypatch, pools, nodes=(), pods=()):
        self.pools, self.pods = pools, list(pods)
        self.nodes = {one["metadata"]["name"]: one for one in nodes}
        self.on = {name for name in self.nodes if names.PARKED not in self.labels(name)}
        self.state, self.now, self.log = None, NOW, []
        # Called before and after each effect on the world.
        self.hook = lambda what: None
        self.broken, self.guarded, self.stale, self.containers = set(), set(), set(), []
        clock = SimpleNamespace(time=lambda: self.now, monotonic=lambda: self.now, sleep=self._sleep)
        for module in (job, loop, starting, stopping):
            monkeypatch.setattr(module, "time", clock)
        monkeypatch.setattr(loop, "threading", SimpleNamespace(Thread=_Inline))

    def _sleep(self, seconds):
        self.now += seconds
        self.scaler._renewed = self.scaler._renewed and self.now  # As the rounds would meanwhile.

    def labels(self, name):
        return self.nodes[name]["metadata"]["labels"]

    def marks(self, name):
        closed = any(taint["key"] == names.PARKED for taint in self.nodes[name]["spec"]["taints"])
        return {
            mark for mark, there in (("closed", closed), ("off", names.PARKED in self.labels(name))) if there
        }

    def autoscaler(self):
        hosts = [one.name for pool in self.pools for one in pool.members]
        switches = {
            name: SimpleNamespace(
                start=lambda name=name: self._power("on", name),
                stop=lambda name=name: self._power("off", name),
            )
            for name in hosts
        }
        self.scaler = loop.Autoscaler(
            self.pools, switches, self, lambda: Cluster("fake", [], self._send), lambda line: None
        )
        return self.scaler

    def once(self):
        scaler = self.autoscaler()
        scaler.once(lambda decisions: None)
        scaler.close()
        return scaler.results

    def _effect(self, what, change):
        self.hook(what)
        self.log.append(what)
        result = change()
        self.hook(f"after {what}")
        return result

    def _power(self, state, name):
        if f"{state} {name}" in self.broken:
            raise GpuwrightError("the switch is broken")
        self._effect(f"{state} {name}", lambda: (self.on.add if state == "on" else self.on.discard)(name))

    def system_state(self, host):
        if host not in self.on or f"ssh {host}" in self.broken:
            raise UnreachableError(f"{host}: not reached")
        return "running"

    def machine(self, host):
        self.system_state(host)
        return machine(host, containers=self.containers, **({} if host in self.nodes else {"kubelet": None}))

    def gpuwright(self, arguments, seconds, watch):
        command, host = arguments[0], arguments[-1].removeprefix("--limit=")
        if command == "plan":
            return (3 if host in self.stale else 0), ""
        assert "--skip-tensorflow" in arguments
        self.stale.discard(host)
        if f"{command} {host}" in self.broken:
            return 1, "a check failed"
        self._effect(f"{command} {host}", lambda: self.nodes.setdefault(host, node(host, 14)))
        return 0, ""

    def _send(self, request):
        results = []
        for call in request["calls"]:
            verb, *arguments = call["arguments"]
            body = json.loads(call["stdin"] or "null")
            if verb == "get":
                results.append({"code": 0, "out": json.dumps(self._get(*arguments)), "err": ""})
            else:
                error = getattr(self, f"_{verb}")(arguments, body)
                results.append({"code": int(bool(error)), "out": "", "err": error or ""})
        return {"results": results}

    def _get(self, kind, name="", *rest):
        if kind == "pods":
            awake = [one for one in self.nodes if one in self.on and "off" not in self.marks(one)]
            pods = self.pods + [
                pod(f"plugin@{one}", on=one, owner="DaemonSet", labels=ours("device_plugin")) for one in awake
            ]
            only = rest[0].partition("spec.nodeName=")[2]
            return [one for one in pods if not only or one["spec"].get("nodeName") == only]
        for host, one in self.nodes.items():
            one["status"]["conditions"][0]["status"] = str(host in self.on)
            one["spec"]["taints"] = [t for t in one["spec"]["taints"] if not t["key"].endswith("unreachable")]
        found = {"configmap": [self.state], "leases": [], "node": [self.nodes.get(name)]}
        return list(filter(None, found.get(kind, self.nodes.values())))

    def _create(self, arguments, body):
        if body["kind"] == "ConfigMap":
            return self._replace(arguments, body)
        name = body["metadata"]["name"]
        if name in self.guarded:
            return "Cannot evict pod as it would violate the pod's disruption budget."
        (found,) = [one for one in self.pods if one["metadata"]["name"] == name]
        return self._effect(f"evict {name}", lambda: self.pods.remove(found))

    def _replace(self, arguments, body):
        def write():
            version = self.state and self.state["metadata"]["resourceVersion"]
            if body["metadata"].get("resourceVersion") != version:
                return "Conflict"
            self.state = copy.deepcopy(body)
            self.state["metadata"]["resourceVersion"] = f"{version}+"
            return None

        return self._effect("record", write)

    def _patch(self, arguments, body):
        patch, found = json.loads(arguments[-1]), self.nodes[body["metadata"]["name"]]

        def write():
            if patch["metadata"]["resourceVersion"] != found["metadata"]["resourceVersion"]:
                return "Conflict"
            labels = found["metadata"]["labels"] | patch["metadata"]["labels"]
            found["metadata"]["labels"] = {key: value for key, value in labels.items() if value is not None}
            found["spec"] |= patch["spec"]
            return None

        return self._effect("mark", write)
