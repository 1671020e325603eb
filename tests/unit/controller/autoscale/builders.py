"""Pools, Nodes and pods for the autoscaler's tests."""

from gpuwright.controller.autoscale.decide import decide
from gpuwright.controller.autoscale.job import TAINT
from gpuwright.controller.autoscale.pools import pools_of
from gpuwright.controller.autoscale.snapshot import Snapshot
from gpuwright.controller.config.inventory.model import Inventory, Target
from gpuwright.controller.config.settings import Settings
from gpuwright.shared import names
from tests.unit.services import builders as sharing

NOW = 1_000_000.0
DEFAULTS = {
    "pool": "t4",
    "pool_cards": "15109MiB",
    "pool_labels": "workload_type=gpushare",
    "pool_start_command": "true on {host}",
    "pool_stop_command": "true off {host}",
}


def target(name, **settings):
    return Target(name, False, True, Settings(**DEFAULTS | settings))


def pools(*hosts, selected=None, **settings):
    """Return the pools of these hosts. A host is a name, or a target with settings of its own."""
    targets = [target(one, **settings) if isinstance(one, str) else one for one in hosts]
    return pools_of(
        Inventory({one.name: one for one in targets}, tuple(selected or (one.name for one in targets)))
    )


def node(name, *cards, labels=None, taints=(), ready=True, cordoned=False, **offered):
    built = sharing.node(name, *cards)
    built["metadata"] |= {
        "labels": {"kubernetes.io/hostname": name, **(labels or {})},
        "resourceVersion": "1",
    }
    built["status"] |= {
        "addresses": [{"type": "InternalIP", "address": f"address-{name}"}],
        "allocatable": {"cpu": "8", "memory": "32Gi", names.GPU_MEM: str(sum(cards)), **offered},
        "conditions": [{"type": "Ready", "status": str(ready)}],
        "nodeInfo": {"machineID": f"id-{name}", "kubeletVersion": "v1.34.3"},
    }
    spec = {"taints": list(taints), **({"unschedulable": True} if cordoned else {})}
    return {"apiVersion": "v1", "kind": "Node", "spec": spec, **built}


def parked(name, *cards, taints=(), **options):
    gone = {"key": "node.kubernetes.io/unreachable", "effect": "NoExecute"}
    return node(
        name, *cards, labels={names.PARKED: "true"}, taints=[TAINT, gone, *taints], ready=False, **options
    )


def pod(name, units=None, on="", card=0, owner="ReplicaSet", labels=None, notes=None, requests=None, **spec):
    """Return a pod that is unschedulable, or that runs ``on`` a node."""
    built = sharing.pod(
        name, units, on=on, card=f"GPU-{on}-{card}" if on and units else "", annotations=notes
    )
    sharing.requesting(built, **(requests or {}))
    owners = [{"kind": owner, "name": name.partition("@")[0], "controller": True}] if owner else []
    built["metadata"] |= {"labels": labels or {}, "ownerReferences": owners}
    built["spec"] |= spec
    waiting = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
    built["status"]["conditions"] = [{"type": "Ready", "status": "True"} if on else waiting]
    return {"kind": "Pod", **built}


def ours(component):
    return {names.OWNER_LABEL: names.OWNER, "app.kubernetes.io/component": component}


class Decided:
    def __init__(self, some_pools, nodes=(), pods=(), records=None, now=NOW, **rest):
        outcome = decide(some_pools, Snapshot(nodes, pods, **rest), records or {}, now)
        self.all, self.records = outcome.decisions, outcome.records
        self.started = [one.host for one in self.all if one.action == "start"]
        self.parked = [one.host for one in self.all if one.action == "park"]

    def reason(self, action):
        (found,) = {one.reason for one in self.all if one.action == action}
        return found
