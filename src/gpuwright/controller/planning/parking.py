"""The labels that link a pool's hosts to their Nodes, and which powered-off hosts a run skips."""

import copy
import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import replace

from gpuwright.controller.config.inventory.model import Inventory, Sleep, Target
from gpuwright.shared import names
from gpuwright.shared.changes import Note
from gpuwright.shared.errors import GpuwrightError, InputError
from gpuwright.shared.kube.objects import KubeObject, label_value

LABEL_KEYS = "gpuwright.io/pool-labels"
_WHY: dict[Sleep, str] = {
    "parked": "It is parked, and catches up when it wakes.",
    "new": "It has no Node, so it counts as never started. If it is running, `apply --limit` takes it in.",
    "unknown": "It is in a pool, and no cluster answers to say that it runs.",
}


def host_label(name: str) -> str:
    """Return a unique label value for an inventory name."""
    value = label_value(name)
    return value if value == name else f"{value[:50]}-{hashlib.sha256(name.encode()).hexdigest()[:10]}"


def pool_labels(target: Target) -> dict[str, str]:
    if not target.settings.pool:
        return {}
    ours = {names.POOL_LABEL: target.settings.pool, names.HOST_LABEL: host_label(target.name)}
    return target.settings.pool_labels | ours


def label_record(target: Target) -> dict[str, str]:
    """Return the annotation that lists the pool's labels, so that a later run can remove dropped ones."""
    return {LABEL_KEYS: ",".join(labels)} if (labels := pool_labels(target)) else {}


def recorded_labels(node: KubeObject) -> list[str]:
    return list(filter(None, node["metadata"].get("annotations", {}).get(LABEL_KEYS, "").split(",")))


def members(inventory: Inventory) -> list[Target]:
    """Return the hosts that may be switched off. Control planes are never among them."""
    return [one for one in inventory.targets.values() if one.settings.pool and not one.control_plane]


def nodes_of(targets: Sequence[Target], nodes: Sequence[KubeObject]) -> dict[str, KubeObject]:
    """Find each host's Node without contacting the host: by the setting, our label, or a name or address."""
    by_name = {node["metadata"]["name"]: node for node in nodes}
    labelled, unlabelled = dict[str, KubeObject](), dict[str, KubeObject]()
    for name, node in by_name.items():
        if label := node["metadata"].get("labels", {}).get(names.HOST_LABEL):
            labelled[label] = node
        else:
            addresses = (entry["address"] for entry in node.get("status", {}).get("addresses", ()))
            unlabelled |= dict.fromkeys((name, name.partition(".")[0], *addresses), node)
    found = {
        one.name: by_name.get(one.settings.node_name or "")
        or labelled.get(host_label(one.name))
        or unlabelled.get(one.name.lower())
        for one in targets
    }
    return {name: node for name, node in found.items() if node}


def is_parked(node: KubeObject) -> bool:
    return names.PARKED in node["metadata"].get("labels", {})


def hosts_that_are_off(inventory: Inventory, nodes: Sequence[KubeObject] | None) -> dict[str, Sleep]:
    """Return the hosts that are off on purpose, each with the reason.

    ``nodes`` is None if the cluster does not answer or does not exist yet.
    """
    known = nodes_of(members(inventory), nodes or ())
    asleep: dict[str, Sleep] = {}
    for name in (one.name for one in members(inventory)):
        if name not in known:
            asleep[name] = "unknown" if nodes is None else "new"
        elif is_parked(known[name]):
            asleep[name] = "parked"
    workers = [name for name in inventory.selected if not inventory.targets[name].control_plane]
    if inventory.limited and set(workers) <= asleep.keys():
        # A --limit with no other worker means that these machines are being set up for the first time.
        asleep = {name: why for name, why in asleep.items() if why == "parked" or name not in workers}
    if inventory.limited and set(inventory.selected_entries) <= asleep.keys():
        raise GpuwrightError(
            f"Every selected host is asleep: {', '.join(inventory.selected)}. Nothing was done. To have the "
            f"autoscaler wake a parked one: kubectl label node NAME {names.PARKED}-"
        )
    return asleep


def without(inventory: Inventory, asleep: Mapping[str, Sleep]) -> Inventory:
    """Return the inventory with the ``asleep`` hosts moved from selected to skipped."""
    return replace(
        inventory,
        selected=tuple(name for name in inventory.selected if name not in asleep),
        skipped=(*inventory.skipped, *(name for name in inventory.selected if name in asleep)),
        asleep=asleep,
    )


def notes(inventory: Inventory) -> list[Note]:
    return [Note(f"Left out. {_WHY[inventory.asleep[name]]}", name) for name in inventory.skipped]


def confirm(inventory: Inventory, nodes: Sequence[KubeObject]) -> None:
    """Raise GpuwrightError if a host that was skipped while the cluster did not answer is not parked."""
    guessed = [inventory.targets[name] for name in inventory.skipped if inventory.asleep[name] == "unknown"]
    for name, node in nodes_of(guessed, nodes).items():
        if not is_parked(node):
            raise GpuwrightError(f"{name}: it was left out while the cluster did not answer. Run this again.")


def all_gpus_sleep(inventory: Inventory) -> bool:
    awake = (one for name, one in inventory.entries.items() if name not in inventory.asleep)
    return bool(inventory.asleep) and not any(one.gpu or not one.control_plane for one in awake)


def has_no_worker(inventory: Inventory, nodes: Sequence[KubeObject]) -> bool:
    """Tell whether an ordinary pod would have to wait for a pool to start."""
    closed = (
        any(taint["effect"] == "NoSchedule" for taint in node["spec"].get("taints") or ()) for node in nodes
    )
    return all_gpus_sleep(inventory) and all(closed)


def refuse_removal(inventory: Inventory) -> None:
    if parked := [name for name in inventory.skipped if inventory.asleep[name] == "parked"]:
        raise InputError(
            f"Parked, and so out of reach: {', '.join(parked)}. Wake them first: set gpuwright_pool_min to "
            "the pool's size, and run `gpuwright autoscale --once`."
        )


def off_parked_nodes(item: KubeObject) -> KubeObject:
    """Add an affinity that keeps a DaemonSet off parked Nodes. Return other objects unchanged.

    Pods there never become ready, so they would use up a rollout's maxUnavailable.
    """
    if item["kind"] != "DaemonSet":
        return item
    item = copy.deepcopy(item)
    affinity = item["spec"]["template"]["spec"].setdefault("affinity", {}).setdefault("nodeAffinity", {})
    required = affinity.setdefault("requiredDuringSchedulingIgnoredDuringExecution", {})
    for term in required.setdefault("nodeSelectorTerms", [{}]):
        term.setdefault("matchExpressions", []).append({"key": names.PARKED, "operator": "DoesNotExist"})
    return item
