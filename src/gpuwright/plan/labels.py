"""The labels that mark a Node for sharing and describe its cards."""

from collections.abc import Iterable

from gpuwright import names
from gpuwright.errors import InputError
from gpuwright.objects.common import KubeObject, label_value
from gpuwright.plan import cordon, drift, parking
from gpuwright.plan.driver import state
from gpuwright.plan.model import ApplyObjects, Change, Note, PatchObject, Planned, World, diff
from gpuwright.plan.nodes import node_of
from gpuwright.smi import Card
from gpuwright.survey import Machine

MIXED = "mixed"
ALL = (names.SHARE_LABEL, names.MODEL_LABEL, names.COUNT_LABEL, names.MEMORY_LABEL)


def shareable(machine: Machine) -> list[Card]:
    return [card for card in machine.reading.cards if card.memory_mib is not None]


def wanted(machine: Machine) -> dict[str, str]:
    cards = machine.reading.cards
    models = {card.name for card in cards}
    labels = {
        names.MODEL_LABEL: label_value(models.pop()) if len(models) == 1 else MIXED,
        names.COUNT_LABEL: str(len(cards)),
    }
    if sizes := [card.memory_mib for card in cards if card.memory_mib is not None]:
        # The smallest, so that the label is true of every card that a pod may get.
        labels |= {names.SHARE_LABEL: "true", names.MEMORY_LABEL: f"{min(sizes)}MiB"}
    return labels | parking.pool_labels(machine.target)


def sharing_nodes(world: World) -> list[str]:
    """The selected hosts' Nodes that are to run the device plugin."""
    machines = [machine for machine in world.machines if machine.is_gpu_node and shareable(machine)]
    return [node_of(machine, world.cluster.nodes)["metadata"]["name"] for machine in machines]


def plan(world: World) -> Planned:
    owners: dict[str, str] = {}
    for machine in filter(lambda machine: machine.is_gpu_node, world.machines):
        node = node_of(machine, world.cluster.nodes)
        name = node["metadata"]["name"]
        if owners.setdefault(name, machine.name) != machine.name:
            raise InputError(f"{owners[name]} and {machine.name} are both the Node {name}. List it once.")
        _refuse_rival(machine, node)
        for card in machine.reading.cards:
            if card.memory_mib is None:
                yield Note(
                    f"Card {card.index} ({card.name}) does not report its memory, so it is not shared.",
                    machine.name,
                )
        labels, present = wanted(machine), node["metadata"].get("labels", {})
        if any(present.get(key) != value for key, value in labels.items()):
            # With the uid, a Node that was deleted meanwhile is not made anew.
            metadata = {"name": name, "uid": node["metadata"]["uid"], "labels": labels}
            yield Change(
                f"label the Node {name}",
                diff(f"Node/{name}", as_lines(present, labels), as_lines(labels, labels)),
                [ApplyObjects([{"apiVersion": "v1", "kind": "Node", "metadata": metadata}])],
                host=machine.name,
                found={"labels": {name: {key: present.get(key) for key in labels}}},
            )
        if cordon.opening(node) and state.unfinished(machine):
            yield Note("Its Node stays cordoned until the driver step has succeeded there.", machine.name)
        elif reopening := cordon.opening(node):
            yield Change(
                f"uncordon the Node {name}, which an earlier run left drained",
                "",
                [PatchObject(drift.reference(node), reopening)],
                host=machine.name,
            )


def as_lines(labels: dict[str, str], also: Iterable[str] = ()) -> str:
    return "\n".join(f"{key}={labels[key]}" for key in dict.fromkeys((*ALL, *also)) if key in labels)


def _refuse_rival(machine: Machine, node: KubeObject) -> None:
    for resource, amount in node["status"].get("allocatable", {}).items():
        if resource.startswith("nvidia.com/") and amount != "0":
            raise InputError(
                f"{machine.name}: its Node already offers {resource}, and two device plugins would hand out "
                "the same card. Take the other plugin off this node, or the host out of the gpu group."
            )
