"""Matches hosts and node groups to their Nodes. A host's name in the inventory is not used as evidence."""

from collections.abc import Sequence
from dataclasses import dataclass

from gpuwright.controller.config.inventory.model import Inventory, Target
from gpuwright.controller.planning.survey import Machine
from gpuwright.shared.errors import InputError
from gpuwright.shared.kube.objects import KubeObject


def node_of(machine: Machine, nodes: Sequence[KubeObject]) -> KubeObject:
    """Return a host's Node, by gpuwright_node_name or the best match. Raise InputError if it is unclear."""
    by_name = {node["metadata"]["name"]: node for node in nodes}
    if named := machine.settings.node_name:
        if named not in by_name:
            raise InputError(
                f"{machine.name}: gpuwright_node_name is {named}, and the cluster has no such Node."
            )
        return by_name[named]
    scores = {name: _evidence(machine, node) for name, node in by_name.items()}
    best = [name for name, score in scores.items() if score and score == max(scores.values())]
    if len(best) == 1:
        return by_name[best[0]]
    found = (
        f"it could be the Node {' or '.join(best[:4])}" if best else "no Node of this cluster is that machine"
    )
    raise InputError(f"{machine.name}: {found}. Check the inventory, or set gpuwright_node_name for it.")


def _evidence(machine: Machine, node: KubeObject) -> int:
    """Count how many of machine ID, address and name match. Return 0 if fewer than two do.

    One match is not enough, because clones share IDs and separate clusters reuse addresses.
    """
    survey, status = machine.survey, node.get("status", {})
    info = status.get("nodeInfo", {})
    own_name = (survey.kubelet and survey.kubelet.name_override) or survey.hostname
    addresses = {entry["address"] for entry in status.get("addresses", ())}
    same_identity = any(
        mine and mine == theirs.lower()
        for mine, theirs in (
            (survey.machine_id, info.get("machineID", "")),
            (survey.system_uuid, info.get("systemUUID", "")),
        )
    )
    same_address = bool(addresses & set(survey.addresses))
    signs = same_identity + same_address + (own_name.lower() == node["metadata"]["name"])
    return signs if signs > 1 else 0


def name_of(machine: Machine, nodes: Sequence[KubeObject]) -> str:
    return str(node_of(machine, nodes)["metadata"]["name"])


@dataclass(frozen=True)
class GpuNode:
    """A Node and its inventory entry. A Node from a node group has no ``machine``."""

    node: KubeObject
    target: Target
    machine: Machine | None = None

    @property
    def name(self) -> str:
        return str(self.node["metadata"]["name"])

    @property
    def labels(self) -> dict[str, str]:
        return dict(self.node["metadata"].get("labels", {}))


def members(group: Target, nodes: Sequence[KubeObject]) -> list[GpuNode]:
    """Return the Nodes that match an entry's gpuwright_node_selector."""
    wanted = {tuple(pair.split("=")) for pair in (group.settings.node_selector or "").split(",")}
    return [
        GpuNode(node, group) for node in nodes if wanted <= set(node["metadata"].get("labels", {}).items())
    ]


def gpu_nodes(
    inventory: Inventory, machines: Sequence[Machine], nodes: Sequence[KubeObject]
) -> list[GpuNode]:
    """Return the GPU Nodes of these machines and of the selected node groups."""
    found = [GpuNode(node_of(one, nodes), one.target, one) for one in machines if one.is_gpu_node]
    return found + [
        one for name in inventory.selected_groups for one in members(inventory.node_groups[name], nodes)
    ]


def selected_names(
    inventory: Inventory, machines: Sequence[Machine], nodes: Sequence[KubeObject]
) -> set[str]:
    return {one.name for one in gpu_nodes(inventory, machines, nodes)}
