"""The labels that mark a Node for sharing and describe its cards."""

from collections.abc import Iterable

from gpuwright.controller.planning import cordon, gpu_operator, harm, modes, nodes, offers, parking
from gpuwright.controller.planning.model import World
from gpuwright.controller.planning.survey import Machine
from gpuwright.controller.steps.driver import state
from gpuwright.shared import names
from gpuwright.shared.changes import Change, Disruption, Note, Planned, diff
from gpuwright.shared.errors import InputError
from gpuwright.shared.kube import drift, matching
from gpuwright.shared.kube.actions import ApplyObjects, PatchObject
from gpuwright.shared.kube.objects import label_value
from gpuwright.shared.kube.pod_facts import name_of

MIXED = "mixed"
_OF_CARDS = (names.MODEL_LABEL, names.COUNT_LABEL, names.MEMORY_LABEL)
ALL = (*modes.LABELS, *_OF_CARDS)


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
    # The plugin also runs where no card is shared at the moment, since pods may still hold one.
    if sizes or any(card.needs_reset for card in cards) or not machine.settings.shares:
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
    _refuse_other_plugin(one, world)
    if machine:
        yield from (
            Note(text, host) for text in (*offers.remarks(machine), *offers.reductions(machine, node))
        )
    labels = wanted(machine) if machine else modes.labels_for(one.target.settings)
    labels |= gpu_operator.labels_for(one, world.cluster)
    for key, users in _still_selected(world, one, labels).items():
        yield Note(
            f"The Node {one.name} keeps the label {key}={present[key]} until these pods end, since a kubelet "
            f"that restarts would stop them without it: {harm.listed(users)}.",
            host,
        )
        labels[key] = present[key]
    enforcement = [names.ENFORCEMENT_LABEL] * (names.ENFORCEMENT_LABEL in present)
    keys = [*labels, names.SLICES_LABEL, *enforcement, *parking.recorded_labels(node)]
    if any(present.get(key) != labels.get(key) for key in keys):
        # With the uid, a Node that was deleted meanwhile is not created again.
        metadata = {"name": one.name, "uid": node["metadata"]["uid"], "labels": labels}
        if machine and (record := parking.label_record(machine.target)):
            metadata["annotations"] = record
        switch = modes.switch(world, node, labels)
        # Server-side apply would leave a label that a patch has set, such as the patch of `rollback`.
        dropped = {key: None for key in keys if key in present and key not in labels}
        drop = [PatchObject(drift.reference(node), {"metadata": {"labels": dropped}})] if dropped else []
        yield Change(
            f"switch the Node {one.name} to {labels[names.MODE_LABEL]}"
            if switch
            else f"label the Node {one.name}",
            diff(f"Node/{one.name}", as_lines(present, keys), as_lines(labels, keys)),
            [*switch, *drop, ApplyObjects([{"apiVersion": "v1", "kind": "Node", "metadata": metadata}])],
            Disruption.RESTART if switch else Disruption.NONE,
            host=host,
            previous_state={"labels": {one.name: {key: present.get(key) for key in keys}}},
        )
    if cordon.uncordon_patch(node) and machine and state.unfinished(machine):
        yield Note("Its Node stays cordoned until the driver step has succeeded there.", host)
    elif reopening := cordon.uncordon_patch(node):
        yield Change(
            f"uncordon the Node {one.name}, which an earlier run left drained",
            "",
            [PatchObject(drift.reference(node), reopening)],
            host=host,
        )


def _still_selected(world: World, one: nodes.GpuNode, labels: dict[str, str]) -> dict[str, list[str]]:
    """Find the card labels that would change, each with the Node's pods that select its current value."""
    found: dict[str, list[str]] = {}
    for key in _OF_CARDS:
        if key in labels and one.labels.get(key) not in (None, labels[key]):
            after = one.node | {
                "metadata": one.node["metadata"] | {"labels": one.labels | {key: labels[key]}}
            }
            for pod in (pod for pod in world.pods() if pod["spec"].get("nodeName") == one.name):
                ties = matching.Ties().of(pod | {"spec": pod["spec"] | {"volumes": []}})
                if matching.mismatch(pod, ties, after, ()) and not matching.mismatch(pod, ties, one.node, ()):
                    found.setdefault(key, []).append(name_of(pod))
    return found


def as_lines(labels: dict[str, str], also: Iterable[str] = ()) -> str:
    return "\n".join(f"{key}={labels[key]}" for key in dict.fromkeys((*ALL, *also)) if key in labels)


def _refuse_other_plugin(one: nodes.GpuNode, world: World) -> None:
    """Raise InputError if another device plugin already offers the Node's cards."""
    # Ignore our own plugins, and the capacity that one has just left behind.
    offered = modes.resources(one.labels.get(names.MODE_LABEL, "share"))
    was_ours = names.SLICES_LABEL in one.labels or names.WHOLE_GPU in offered
    ours = names.WHOLE_GPU if was_ours else None
    for resource, amount in one.node["status"].get("allocatable", {}).items():
        if resource.startswith("nvidia.com/") and amount != "0" and resource != ours:
            advice = f" {gpu_operator.ADVICE}" if gpu_operator.is_installed(world.cluster) else ""
            raise InputError(
                f"{one.target.name}: its Node already offers {resource}, and two device plugins would "
                "hand out the same card. Take the other plugin off this node, or the host out of the "
                f"gpu group.{advice}"
            )
