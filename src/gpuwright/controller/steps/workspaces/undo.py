"""Undoes the `workspaces` step. A home is never deleted."""

from dataclasses import replace

from gpuwright.controller.planning.model import World
from gpuwright.controller.planning.undo_scope import Scope, delete_entries, found_before
from gpuwright.controller.planning.workspace_defaults import defaults_of
from gpuwright.shared.changes import Change, Planned
from gpuwright.shared.kube import drift
from gpuwright.shared.workspaces import planning
from gpuwright.shared.workspaces.blueprint import BY_COMMAND, DECLARED, Blueprint


def plan(scope: Scope, world: World) -> Planned:
    if scope.limited:
        return
    for change in _remove(world) if scope.everything else _roll_back(scope, world):
        if isinstance(change, Change):
            yield replace(change, previous_state={})
    yield from delete_entries(scope.in_cluster(world, DECLARED))


def _remove(world: World) -> Planned:
    """Plan to delete all workspaces. Those from `workspace create` go too, since they need our image."""
    for component in (DECLARED, BY_COMMAND):
        for (_, name), parts in planning.live(component, world.cluster.objects).items():
            yield planning.deletion(name, parts)


def _roll_back(scope: Scope, world: World) -> Planned:
    before = found_before(scope.in_cluster(world, DECLARED), "objects")
    present = planning.live(DECLARED, world.cluster.objects)
    earlier = planning.grouped(filter(None, before.values()))
    earlier = {key: parts for key, parts in earlier.items() if {"ConfigMap", "Deployment"} <= parts.keys()}
    for key, parts in present.items():
        if key not in earlier and any(drift.title(item) in before for item in parts.values()):
            yield planning.deletion(key[1], parts)
    made_since = planning.live(BY_COMMAND, world.cluster.objects)
    for key, parts in earlier.items():
        if key not in made_since:
            settings = defaults_of(world.inventory.settings).in_namespace(key[0])
            wanted = [item for item in parts.values() if item["kind"] != "Secret"]
            blueprint = Blueprint.recorded_in(parts["ConfigMap"], settings)
            yield from planning.converge(blueprint, wanted, present.get(key, {}))
