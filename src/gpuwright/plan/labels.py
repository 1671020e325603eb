"""The labels that mark a Node for sharing and describe its cards."""

from collections.abc import Iterable

from gpuwright import names
from gpuwright.errors import InputError
from gpuwright.objects.common import label_value
from gpuwright.plan import cordon, drift, modes, nodes, offers, parking
from gpuwright.plan.driver import state
from gpuwright.plan.model import ApplyObjects, Change, Disruption, Note, PatchObject, Planned, World, diff
from gpuwright.smi import Card
from gpuwright.survey import Machine

MIXED = "mixed"
ALL = (*modes.LABELS, names.MODEL_LABEL, names.COUNT_LABEL, names.MEMORY_LABEL)


def shareable(machine: Machine) -> list[Card]:
    return offers.usable(machine)


def wanted(machine: Machine) -> dict[str, str]:
    cards = offers.for_labels(machine)
    models = {card.name for card in cards}
    labels = {
        names.MODEL_LABEL: label_value(models.pop()) if len(models) == 1 else MIXED,
        names.COUNT_LABEL: str(len(cards)),
    }
    if sizes := [card.memory_mib for card in cards if card.memory_mib is not None]:
        # The smallest, so that the label is true of every card that a pod may get.
        labels[names.MEMORY_LABEL] = f"{min(sizes)}MiB"
    # The plugin runs also where no card is shared for now, since pods may still hold one.
    if sizes or any(card.needs_reset for card in cards) or machine.settings.mode != "share":
        labels |= modes.labels_for(machine.settings)
    return labels | parking.pool_labels(machine.target)


def plan(world: World) -> Planned:
    owners: dict[str, str] = {}
    for one in nodes.gpu_nodes(world.inventory, world.machines, world.cluster.nodes):
        if owners.setdefault(one.name, one.target.name) != one.target.name:
            raise InputError(
                f"{owners[one.name]} and {one.target.name} are both the Node {one.name}. List it once."
            )
        yield from _plan_node(world, one)
    for name in sorted(set(world.inventory.selected_groups) - set(owners.values())):
        selector = world.inventory.node_groups[name].settings.node_selector
        yield Note(f"No Node has the labels {selector}, so {name} stands for none.")


def _plan_node(world: World, one: nodes.GpuNode) -> Planned:
    node, machine, present = one.node, one.machine, one.labels
    host = machine.name if machine else None
    _refuse_rival(one)
    if machine:
        yield from (
            Note(text, host) for text in (*offers.remarks(machine), *offers.reductions(machine, node))
        )
    labels = wanted(machine) if machine else modes.labels_for(one.target.settings)
    keys = [*labels, names.SLICES_LABEL, *parking.recorded_labels(node)]
    if any(present.get(key) != labels.get(key) for key in keys):
        # With the uid, a Node that was deleted meanwhile is not made anew.
        metadata = {"name": one.name, "uid": node["metadata"]["uid"], "labels": labels}
        if machine and (record := parking.label_record(machine.target)):
            metadata["annotations"] = record
        switch = modes.switch(world, node, labels)
        yield Change(
            f"switch the Node {one.name} to {labels[names.MODE_LABEL]}"
            if switch
            else f"label the Node {one.name}",
            diff(f"Node/{one.name}", as_lines(present, keys), as_lines(labels, keys)),
            [*switch, ApplyObjects([{"apiVersion": "v1", "kind": "Node", "metadata": metadata}])],
            Disruption.RESTART if switch else Disruption.NONE,
            host=host,
            found={"labels": {one.name: {key: present.get(key) for key in keys}}},
        )
    if cordon.opening(node) and machine and state.unfinished(machine):
        yield Note("Its Node stays cordoned until the driver step has succeeded there.", host)
    elif reopening := cordon.opening(node):
        yield Change(
            f"uncordon the Node {one.name}, which an earlier run left drained",
            "",
            [PatchObject(drift.reference(node), reopening)],
            host=host,
        )


def as_lines(labels: dict[str, str], also: Iterable[str] = ()) -> str:
    return "\n".join(f"{key}={labels[key]}" for key in dict.fromkeys((*ALL, *also)) if key in labels)


def _refuse_rival(one: nodes.GpuNode) -> None:
    # Our own copy of NVIDIA's plugin is no rival, nor is what it has just left behind.
    ours = names.WHOLE_GPU if one.labels.get(names.MODE_LABEL, "share") != "share" else None
    for resource, amount in one.node["status"].get("allocatable", {}).items():
        if resource.startswith("nvidia.com/") and amount != "0" and resource != ours:
            raise InputError(
                f"{one.target.name}: its Node already offers {resource}, and two device plugins would "
                "hand out the same card. Take the other plugin off this node, or the host out of the "
                "gpu group."
            )
