"""Undoes the `labels` step."""

from gpuwright.controller.planning import cordon, modes, parking, takeover
from gpuwright.controller.planning.model import DropCapacity, World
from gpuwright.controller.planning.nodes import gpu_nodes
from gpuwright.controller.planning.survey import GPUSHARE_PLUGIN
from gpuwright.controller.planning.undo_scope import Scope, delete_entries, found_before
from gpuwright.controller.steps.labels import plan as label_plan
from gpuwright.shared import names
from gpuwright.shared.changes import Action, Change, Planned, diff
from gpuwright.shared.gpu.cards import CARDS_ANNOTATION
from gpuwright.shared.kube import drift
from gpuwright.shared.kube.actions import AwaitNoPods, DeleteObjects, PatchObject
from gpuwright.shared.kube.objects import KubeObject


def plan(scope: Scope, world: World) -> Planned:
    entries = scope.in_cluster(world, "labels")
    found = found_before(entries, "labels")
    selected = gpu_nodes(world.inventory, world.machines, world.cluster.nodes)
    hosts = {one.name: one.machine.name if one.machine else None for one in selected}
    for node in world.cluster.nodes:
        name = node["metadata"]["name"]
        if name in hosts or (name in found and not scope.limited):
            yield from _node(world, node, found.get(name, {}), hosts.get(name))
    if not scope.limited:
        yield from delete_entries(entries)
        if scope.everything and (state := drift.owned_by("autoscale", world.cluster.objects)):
            yield Change(
                "delete the autoscaler's state",
                "",
                [DeleteObjects(list(map(drift.reference, state.values())))],
            )


def _node(world: World, node: KubeObject, before: dict[str, str | None], host: str | None) -> Planned:
    name, present = node["metadata"]["name"], node["metadata"].get("labels", {})
    reference = drift.reference(node)
    changed = {key: value for key, value in before.items() if present.get(key) != value}
    restored = {key: value for key, value in {**present, **before}.items() if value is not None}
    plugins = modes.plugins(world)
    actions: list[Action] = modes.switch(world, node, restored) if modes.offer(present) else []
    switches = bool(actions)
    # A switch first changes the mode labels to stop the plugin, so all of them are written again.
    relabel = {key: restored.get(key) for key in modes.LABELS} if switches else {}
    actions += [PatchObject(reference, {"metadata": {"labels": changed | relabel}})] if changed else []
    published = CARDS_ANNOTATION in node["metadata"].get("annotations", {})
    if (
        names.SHARE_LABEL in before
        and not switches
        and not (modes.offer(restored) and plugins)
        and (changed or published)
    ):
        actions += [AwaitNoPods(plugin, name) for plugin in plugins]
        ours = present.get(names.SLICES_LABEL)
        unpublish = modes.withdrawal(node, present if ours else {names.SHARE_LABEL: "true"})
        # Alibaba's plugin is about to be switched on again, and uses the same resources.
        kept = {names.GPU_MEM} if takeover.find(world, GPUSHARE_PLUGIN) else set()
        actions += [
            one for one in unpublish if not (isinstance(one, DropCapacity) and kept & {*one.resources})
        ]
    if changed.get(names.POOL_LABEL, "") is None:
        actions.append(PatchObject(reference, {"metadata": {"annotations": {parking.LABEL_KEYS: None}}}))
    if reopening := cordon.uncordon_patch(node):
        actions.append(PatchObject(reference, reopening))
    if actions:
        text = diff(
            f"Node/{name}", label_plan.as_lines(present, before), label_plan.as_lines(restored, before)
        )
        yield Change(f"restore the Node {name}", text, actions, host=host)
