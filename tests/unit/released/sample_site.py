"""A small site with no hosts or cluster behind it, on which every command has something to print."""

import contextlib
import itertools
import json
from pathlib import Path
from types import SimpleNamespace

from gpuwright.controller.clients.cluster import Cluster
from gpuwright.controller.execute.fleet import Fleet
from gpuwright.shared import names
from gpuwright.shared.errors import UnreachableError
from tests.unit import builders
from tests.unit.controller.autoscale import builders as cluster

HOSTS = """\
[control_plane]
cp1
[gpu]
gpu1
[all:vars]
ansible_host=127.0.0.1
ansible_port=1
"""
POOL = "".join(f"gpuwright_{name}={value}\n" for name, value in cluster.DEFAULTS.items())
FILES = {
    "hosts.ini": HOSTS,
    "pool.ini": f"{HOSTS}[gpu:vars]\n{POOL}",
    "groups.ini": f"{HOSTS}gpuwright_image_registry=127.0.0.1:1\n[gpu]\ncloud gpuwright_node_selector=a=b\n",
    "workers.ini": HOSTS.replace("cp1\n", ""),
    "bad.ini": f"{HOSTS}gpuwright_batch_size=none\n",
    "nodes.csv": "sn,cpu_milli,memory_mib,gpu\na,8000,8000,1\n",
    "pods.csv": "name,cpu_milli,memory_mib,gpu_milli\np,1000,1000,500\n",
    "kernel.yaml": "apiVersion: kubeflow.tkestack.io/v1alpha1\nkind: JupyterKernelSpec\n"
    "metadata: {name: own}\nspec: {language: Python, image: registry.test/kernel:1}\n",
}


def _objects():
    record = json.loads((Path(__file__).parent / "0.1.0/workspace.json").read_text())
    pods = [cluster.pod("runs", 2, on="gpu1"), cluster.pod("waits", 20)]
    pods.append(
        cluster.pod("unbooked", 1) | {"spec": {**cluster.pod("unbooked", 1)["spec"], "nodeName": "gpu1"}}
    )
    nodes = [cluster.node("cp1"), cluster.node("gpu1", 14, labels={names.SHARE_LABEL: "true"})]
    for node in nodes:
        node["metadata"]["uid"] = node["metadata"]["name"]
        node["status"]["nodeInfo"] |= {"architecture": "amd64", "systemUUID": ""}
    deployment = {"selector": {"matchLabels": {}}, "template": {"metadata": {}, "spec": {}}, "replicas": 0}
    return [
        *nodes,
        *({"apiVersion": "v1", "kind": "Pod", **pod} for pod in pods),
        record,
        {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": record["metadata"], "spec": deployment},
        {
            "apiVersion": "v1",
            "kind": "Service",
            "metadata": record["metadata"],
            "spec": {"type": "ClusterIP"},
        },
    ]


def _kubectl(request):
    """Lists objects by kind and label, and accepts any other call without effect."""

    def answer(arguments):
        kinds = arguments[1].split(",")
        flags = dict(itertools.pairwise(arguments))
        label, _, value = (flags.get("--selector") or flags.get("-l") or "").partition("=")
        found = [item for item in _objects() if f"{item['kind'].lower()}s" in kinds]
        labels = [item["metadata"].get("labels", {}) for item in found]
        chosen = [not label or (label in own and value in ("", own[label])) for own in labels]
        return json.dumps([item for item, keep in zip(found, chosen, strict=True) if keep])

    outputs = [answer(list(call["arguments"])) if call["listing"] else "" for call in request["calls"]]
    return {"results": [{"code": 0, "out": out, "err": ""} for out in outputs]}


def _unreachable(name):
    def fail(*_, **__):
        raise UnreachableError(f"{name}: not reached.")

    return SimpleNamespace(run=fail)


@contextlib.contextmanager
def connect(hosts, **_):
    """In place of ``Hosts.connect``. The hosts have been surveyed, and a run counts its plan as done."""
    surveys = {one.name: one.survey for one in (builders.control_plane(), builders.machine())}
    fleet = Fleet(hosts.load().inventory, _unreachable, surveys)
    fleet.cluster = Cluster("the cluster", [], _kubectl)

    def run(converger, wanted):
        converger.done += converger.approved.changes

    yield SimpleNamespace(fleet=fleet, run=run)
