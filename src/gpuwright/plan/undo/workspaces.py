"""Undoing workspaces. A home is never deleted."""

from dataclasses import replace

from gpuwright.objects.workspace import BY_COMMAND, DECLARED, Blueprint
from gpuwright.plan import drift, workspaces
from gpuwright.plan.model import Change, Planned, World
from gpuwright.plan.undo.cluster import forgetting, found_before
from gpuwright.plan.undo.scope import Scope


def plan(scope: Scope, world: World) -> Planned:
    if scope.limited:
        return
    for change in _remove(world) if scope.everything else _roll_back(scope, world):
        if isinstance(change, Change):
            yield replace(change, found={})
    yield from forgetting(scope.in_cluster(world, DECLARED))


def _remove(world: World) -> Planned:
    """Also those that the command made, which cannot run without our image."""
    for component in (DECLARED, BY_COMMAND):
        for (_, name), parts in workspaces.live(component, world.cluster.objects).items():
            yield workspaces.deletion(name, parts)


def _roll_back(scope: Scope, world: World) -> Planned:
    before = found_before(scope.in_cluster(world, DECLARED), "objects")
    present = workspaces.live(DECLARED, world.cluster.objects)
    earlier = workspaces.grouped(filter(None, before.values()))
    earlier = {key: parts for key, parts in earlier.items() if {"ConfigMap", "Deployment"} <= parts.keys()}
    for key, parts in present.items():
        if key not in earlier and any(drift.title(item) in before for item in parts.values()):
            yield workspaces.deletion(key[1], parts)
    made_since = workspaces.live(BY_COMMAND, world.cluster.objects)
    for key, parts in earlier.items():
        if key not in made_since:
            settings = world.inventory.settings.model_copy(update={"namespace": key[0]})
            wanted = [item for item in parts.values() if item["kind"] != "Secret"]
            blueprint = Blueprint.recorded_in(parts["ConfigMap"], settings)
            yield from workspaces.converge(blueprint, wanted, present.get(key, {}))
