"""Times `plan` against a real API server with many Nodes and workspaces. See docs/performance.md."""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import control_plane
import fixtures

from gpuwright.controller.clients.cluster import Cluster
from gpuwright.controller.config.inventory import reader
from gpuwright.controller.execute.fleet import Fleet
from gpuwright.controller.planning.workspace_defaults import defaults_of
from gpuwright.controller.steps import catalog
from gpuwright.shared import names
from gpuwright.shared.kube.actions import ApplyObjects
from gpuwright.shared.kube.tokens import TOKEN_KEY
from gpuwright.shared.workspaces.planning import declared
from inventory import key


class EmptyRegistry(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.send_error(404)

    do_HEAD = do_GET

    def log_message(self, *_: object) -> None:
        pass


def write_inventory(folder: Path, workspaces: int, registry_port: int) -> str:
    """Half of the workspaces are notebooks, whose node is chosen by where their kernels fit."""
    wanted = {
        f"w{n}": {"kind": "jupyter", "gpu_mem": 2}
        if n % 2
        else {"kind": "ssh", "gpu_mem": 2, "keys": [key(n)]}
        for n in range(workspaces)
    }
    variables = {
        "gpuwright_kubeconfig": str(folder / "kubeconfig"),
        "gpuwright_kube_context": "it",
        "gpuwright_second_scheduler": True,
        "gpuwright_image_registry": f"127.0.0.1:{registry_port}",
        "gpuwright_workspaces": wanted,
    }
    pool = {"pool": {"gpuwright_node_selector": "kubernetes.io/os=linux"}}
    (folder / "hosts.json").write_text(json.dumps({"gpu": {"hosts": pool, "vars": variables}}))
    return str(folder / "hosts.json")


def add_nodes(cluster: Cluster, count: int) -> None:
    rng = random.Random(0)
    nodes = [fixtures.node(rng, number, "NVIDIA A100", 39, 8) for number in range(count)]
    for node in nodes:
        node["metadata"]["labels"][names.MODE_LABEL] = "share"
        node["status"]["nodeInfo"] = {"architecture": "amd64"}
    default = {"name": "default", "annotations": {"storageclass.kubernetes.io/is-default-class": "true"}}
    storage = {"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": default}
    listing = {"apiVersion": "v1", "kind": "List", "items": [{**storage, "provisioner": "none"}, *nodes]}
    cluster.must("create", "--validate=false", "-f", "-", stdin=json.dumps(listing), timeout=900)


def add_workspaces(fleet: Fleet) -> None:
    """Create the workspaces' objects. No controller runs here, so they get no pods."""
    changes = fleet.plan_cluster(catalog.named("workspaces")).changes
    actions = [one for change in changes for one in change.actions if isinstance(one, ApplyObjects)]
    objects = [item for action in actions for item in action.objects]
    spaces = declared(defaults_of(fleet.inventory.settings))
    objects += [one.item("Secret", data={TOKEN_KEY: "dG9rZW4="}) for one in spaces]
    for start in range(0, len(objects), 200):
        fleet.required_cluster().apply(objects[start : start + 200])


def timed(*command: str) -> tuple[float, str]:
    began = time.perf_counter()
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True)
    return time.perf_counter() - began, done.stdout


def compare(title: str, inventory: str, kubeconfig: Path, rounds: int) -> None:
    kinds = ",".join(["nodes", *catalog.owned_kinds()])
    listing = ("kubectl", f"--kubeconfig={kubeconfig}", f"--cache-dir={kubeconfig}.cache", "get", kinds)
    floors, plans = [], []
    for _ in range(rounds):
        floors.append(timed(*listing, "--all-namespaces", "--output=json")[0])
        seconds, output = timed(sys.executable, "-m", "gpuwright", "plan", "--json", "-i", inventory)
        plans.append(seconds)
    changes = sum(one["step"] == "workspaces" for one in json.loads(output)["changes"])
    plan, floor = statistics.median(plans), statistics.median(floors)
    print(f"{title}, {changes} changes to workspaces: {plan:.1f} s, {plan / floor:.1f} times one listing")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=1000)
    parser.add_argument("--workspaces", type=int, default=250)
    parser.add_argument("--rounds", type=int, default=3)
    flags, programs = parser.parse_args(), control_plane.programs(None)
    os.environ["PATH"] = f"{control_plane.kubectl().parent}:{os.environ['PATH']}"
    with (
        tempfile.TemporaryDirectory() as name,
        control_plane.api_server(programs, folder := Path(name)) as url,
        HTTPServer(("127.0.0.1", 0), EmptyRegistry) as registry,
    ):
        threading.Thread(target=registry.serve_forever, daemon=True).start()
        kubeconfig = folder / "kubeconfig"
        kubeconfig.write_text(json.dumps(control_plane.kubeconfig_for(url, folder)))
        inventory = write_inventory(folder, flags.workspaces, registry.server_port)
        fleet = Fleet(reader.load([inventory]).inventory, lambda host: sys.exit(f"{host} has no login."))
        add_nodes(fleet.required_cluster(), flags.nodes)
        compare("Before they exist", inventory, kubeconfig, flags.rounds)
        add_workspaces(fleet)
        compare("Once they exist", inventory, kubeconfig, flags.rounds)


if __name__ == "__main__":
    main()
