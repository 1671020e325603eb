"""Plans the workspaces that the inventory declares."""

from dataclasses import replace

from gpuwright.controller.planning.model import World
from gpuwright.controller.planning.workspace_defaults import defaults_of
from gpuwright.shared.changes import Change, Note, Planned
from gpuwright.shared.errors import InputError
from gpuwright.shared.workspaces import placing, planning, updates, users
from gpuwright.shared.workspaces.actions import AwaitWorkspaces
from gpuwright.shared.workspaces.blueprint import BY_COMMAND, DECLARED, Blueprint
from gpuwright.shared.workspaces.home_state import Homes, node_of
from gpuwright.shared.workspaces.planning import (
    FOLDER_WARNING,
    converge,
    declared,
    deletion,
    ends_pod,
    fitted,
    live,
    objects,
    require_possible,
)
from gpuwright.shared.workspaces.updates import Parts


def plan(world: World) -> Planned:
    settings = defaults_of(world.inventory.settings)
    if not world.inventory.covers_cluster:
        return
    present, wanted = live(DECLARED, world.cluster.objects), declared(settings)
    for (space, name), parts in present.items():
        if space != settings.namespace or name not in settings.workspaces:
            yield deletion(name, parts)
    if not wanted:
        return
    yield from planning.plan_namespace(settings, world.cluster.namespaces)
    homes, starting = Homes(settings, world.homes()), list[Blueprint]()
    for blueprint in wanted:
        key = (settings.namespace, blueprint.name)
        if key in live(BY_COMMAND, world.cluster.objects):
            raise InputError(
                f"gpuwright_workspaces declares {blueprint.name}, which `workspace create` has made. "
                f"Run `gpuwright workspace delete {blueprint.name}` first: its home stays, and is used again."
            )
        require_possible(blueprint, world.cluster.nodes)
        for item in _update(world, homes, blueprint, present.get(key, {})):
            if isinstance(item, Change):  # Create all workspaces before waiting for any.
                waits = [action for action in item.actions if isinstance(action, AwaitWorkspaces)]
                starting += [one for action in waits for one in action.workspaces]
                item = replace(item, actions=[action for action in item.actions if action not in waits])
            yield item
    new = [one.name for one in wanted if (settings.namespace, one.name) not in present]
    if homes.new_ones_are_folders and not all(map(homes.exists, new)):
        yield Note(FOLDER_WARNING)
    if placing.all_closed(world.cluster.nodes, settings):
        yield Note("No node takes pods yet, so workspaces are not waited for. They start when one does.")
    elif starting:
        which = f"workspace {starting[0].name}" if len(starting) == 1 else "workspaces"
        yield Change(f"wait for the {which} to start", "", [AwaitWorkspaces(starting)])


def _update(world: World, homes: Homes, blueprint: Blueprint, parts: Parts) -> Planned:
    """Plan one declared workspace. Without consent, what would stop its programs is left for later."""
    name, nodes = blueprint.name, world.cluster.nodes
    blueprint = fitted(blueprint, homes, nodes, world.pods)
    wanted, runs = objects(blueprint), updates.should_run(blueprint, parts)
    if parts and placing.is_too_large(blueprint, nodes, node_of(homes.folder(name))):
        yield Note(
            f"The workspace {name} asks for {users.gpu_in_words(blueprint.gpu_user)}, which is more than its "
            "nodes offer. It keeps what it holds now, but cannot get that again until you lower its request."
        )
    in_use = ends_pod(wanted, parts, runs) and updates.may_hold_work(parts, world.pods())
    if in_use and not world.may_disrupt:
        yield Note(
            f"The workspace {name} is running, so its update waits until it is stopped and started again. "
            "--allow-disruption updates it now, and stops its programs."
            if runs
            else f"The workspace {name} is declared as stopped, but is left running. "
            f"`gpuwright workspace stop {name}` or --allow-disruption stops it."
        )
        wanted = updates.without_restart(blueprint, wanted, parts)
        blueprint = updates.as_running(blueprint, parts)
    yield from converge(blueprint, wanted, parts, in_use=in_use)
