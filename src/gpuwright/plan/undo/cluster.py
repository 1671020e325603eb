"""Undoing the steps that run in the cluster."""

from collections.abc import Sequence
from typing import Any

from gpuwright import names
from gpuwright.errors import InputError
from gpuwright.objects.common import KubeObject
from gpuwright.plan import cordon, drift, history, kubeadm, modes, parking, takeover, workloads
from gpuwright.plan import labels as label_plan
from gpuwright.plan.model import (
    Action,
    AwaitNoPods,
    Change,
    DeleteObjects,
    DropCapacity,
    PatchObject,
    Planned,
    ReleaseNamespace,
    World,
    diff,
)
from gpuwright.plan.nodes import gpu_nodes
from gpuwright.plan.undo.scope import Scope
from gpuwright.sharing.cards import CARDS_ANNOTATION
from gpuwright.survey import GPUSHARE_EXTENDER, GPUSHARE_PLUGIN


def found_before(entries: Sequence[history.ClusterEntry], kind: str) -> dict[str, Any]:
    """What was there before the oldest of these entries."""
    return {name: was for entry in reversed(entries) for name, was in entry.found.get(kind, {}).items()}


def forgetting(entries: Sequence[history.ClusterEntry]) -> Planned:
    if entries:
        yield Change(
            "delete the step's journal entries", "", [DeleteObjects([one.config_map for one in entries])]
        )


def gateway(scope: Scope, world: World) -> Planned:
    """The first step to change anything under --limit, so it refuses a limit that cannot work."""
    if scope.limited:
        _refuse_limit(scope, world)
        return
    yield from _workload(scope, world, "gateway")
    created = found_before(scope.in_cluster(world, "gateway"), "objects")
    for title, item in drift.owned_by("gateway", world.cluster.objects).items():
        if item["kind"] == "Namespace" and (scope.everything or title in created):
            summary = (
                f"delete the namespace {item['metadata']['name']} if it is empty, or else just unlabel it"
            )
            yield Change(
                summary, diff(title, drift.as_yaml(drift.reference(item)), None), [ReleaseNamespace(item)]
            )
    yield from forgetting(scope.in_cluster(world, "gateway"))


def _refuse_limit(scope: Scope, world: World) -> None:
    if any(machine.target.control_plane for machine in world.machines):
        raise InputError(
            "A control plane's part cannot be undone alone. Drop --limit, or limit to GPU workers."
        )
    if not scope.everything and any(one.run == scope.run for one in history.cluster_entries(world.cluster)):
        raise InputError(
            f"The last run ({scope.run}) changed the cluster too, so it cannot be undone under --limit."
        )


def scheduler(scope: Scope, world: World) -> Planned:
    if scope.limited:
        return
    entries = scope.in_cluster(world, "scheduler")
    if scope.everything or found_before(entries, "kubeadm"):
        yield from kubeadm.plan_undo(world)
    if scope.everything or found_before(entries, "parked"):
        yield from takeover.plan_return(world, GPUSHARE_EXTENDER)
    yield from forgetting(entries)


def extender(scope: Scope, world: World) -> Planned:
    if scope.limited:
        return
    live = drift.owned_by("extender", world.cluster.objects).values()
    if (
        scope.everything
        and any(item["kind"] == "DaemonSet" for item in live)
        and not world.inventory.control_planes
    ):
        raise InputError(
            "The inventory has no control plane, so the schedulers cannot be unhooked from the extender."
        )
    yield from _workload(scope, world, "extender")
    yield from forgetting(scope.in_cluster(world, "extender"))


def device_plugin(scope: Scope, world: World) -> Planned:
    if scope.limited:
        return
    entries = scope.in_cluster(world, "device_plugin")
    yield from _workload(scope, world, "device_plugin")
    if scope.everything or found_before(entries, "parked"):
        yield from takeover.plan_return(world, GPUSHARE_PLUGIN)
    yield from forgetting(entries)


def _workload(scope: Scope, world: World, step: str) -> Planned:
    live = drift.owned_by(step, world.cluster.objects)
    before = (
        dict.fromkeys(live) if scope.everything else found_before(scope.in_cluster(world, step), "objects")
    )
    before = {title: was for title, was in before.items() if not title.startswith("Namespace/")}
    for title, was in before.items():
        if was and was["kind"] == "Secret" and title not in live:
            secret = {key: value for key, value in was.items() if key != "data"}
            yield Change("generate the gateway's token anew", "", [workloads.ensure_token(secret)])
    wanted = [was for was in before.values() if was and was["kind"] != "Secret"]
    yield from workloads.plan_objects(world, step, wanted, journalled=False)
    created = [live[title] for title, was in before.items() if not was and title in live]
    yield from workloads.plan_deletion(step, created, journalled=False)


def labels(scope: Scope, world: World) -> Planned:
    entries = scope.in_cluster(world, "labels")
    found = found_before(entries, "labels")
    selected = gpu_nodes(world.inventory, world.machines, world.cluster.nodes)
    hosts = {one.name: one.machine.name if one.machine else None for one in selected}
    for node in world.cluster.nodes:
        name = node["metadata"]["name"]
        if name in hosts or (name in found and not scope.limited):
            yield from _node(world, node, found.get(name, {}), hosts.get(name))
    if not scope.limited:
        yield from forgetting(entries)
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
    # A switch closes the Node first, so its labels are all written again.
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
        # Alibaba's plugin is about to return, and keeps the same resources.
        returns = not ours and takeover.find(world, GPUSHARE_PLUGIN) is not None
        actions += [one for one in unpublish if not (returns and isinstance(one, DropCapacity))]
    if changed.get(names.POOL_LABEL, "") is None:
        actions.append(PatchObject(reference, {"metadata": {"annotations": {parking.LABEL_KEYS: None}}}))
    if reopening := cordon.opening(node):
        actions.append(PatchObject(reference, reopening))
    if actions:
        text = diff(
            f"Node/{name}", label_plan.as_lines(present, before), label_plan.as_lines(restored, before)
        )
        yield Change(f"restore the Node {name}", text, actions, host=host)
