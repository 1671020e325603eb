"""A pool of lab hosts, with the lab's own power switch as its provider."""

import contextlib
import json
import os
import subprocess

from gpuwright.lab.machine import Machine
from gpuwright.lab.state import State
from gpuwright.shared import names
from tests.lab.site import BIN, eventually


def make_pool(site, *hosts, **settings):
    wanted = {
        "pool": "t4",
        "pool_labels": {"workload_type": "gpushare"},
        "pool_cards": "15360MiB",
        "pool_quiet_seconds": 0,
        "pool_start_command": ["gpuwright", "lab", "power", "on", "{host}"],
        "pool_stop_command": ["gpuwright", "lab", "power", "off", "{host}"],
        **settings,
    }
    site.document["all"]["children"]["t4"] = {
        "hosts": {host: {} for host in hosts},
        "vars": {f"gpuwright_{name}": value for name, value in wanted.items()},
    }


def is_on(site, host):
    return Machine(State.load(site.lab.directory), host).is_on()


def is_open(site, host):
    node = site.get("node", host)
    return names.PARKED not in [
        *node["metadata"]["labels"],
        *(t["key"] for t in node["spec"].get("taints", ())),
    ]


def once(site, *arguments):
    """One round: its decisions by action, as (host, pod, reason), and all that it printed."""
    result = site.gpuwright("autoscale", "--once", "--json", *arguments)
    print(result.text)
    answer = json.loads(result.stdout)
    assert all(one["ok"] for one in answer["results"])
    found = {}
    for one in answer["decisions"]:
        found.setdefault(one["action"], []).append((one["host"], one["pod"], one["reason"]))
    return found, result.text


def hosts_to(action, decisions):
    return sorted(host for host, _, _ in decisions.get(action, ()))


def await_unschedulable(site, count):
    def refused():
        conditions = (one for pod in site.get("pods") for one in pod["status"].get("conditions", ()))
        return sum(one.get("reason") == "Unschedulable" for one in conditions) == count

    eventually(refused, f"{count} unschedulable pods")


@contextlib.contextmanager
def daemon(site):
    """The autoscaler as a service runs it. Yields its process, and a way to read its log."""
    path = site.folder / "autoscale.log"
    with path.open("w") as log:
        process = subprocess.Popen(
            ["gpuwright", "autoscale", "--interval=2", "-i", site.inventory],
            stdout=log,
            stderr=log,
            env={**os.environ, "PATH": f"{BIN}:{os.environ['PATH']}"},
        )
    try:
        yield process, path.read_text
    finally:
        process.terminate()
        process.wait(60)
        print(path.read_text())
