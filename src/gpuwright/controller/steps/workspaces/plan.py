"""Plans the workspaces that the inventory declares."""

from collections import defaultdict
from dataclasses import replace

from gpuwright.controller.planning.model import World
from gpuwright.controller.planning.workspace_defaults import defaults_of
from gpuwright.shared.changes import Action, Change, Note, Planned, diff
from gpuwright.shared.errors import InputError
from gpuwright.shared.kube.actions import PatchObject
from gpuwright.shared.teams.ownership import user_of
from gpuwright.shared.workspaces import directory, placing, planning, updates, users
from gpuwright.shared.workspaces.actions import AwaitKeys, AwaitWorkspaces
from gpuwright.shared.workspaces.blueprint import BY_COMMAND, DECLARED, Blueprint, name_of
from gpuwright.shared.workspaces.defaults import WorkspaceDefaults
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
    by_command = live(BY_COMMAND, world.cluster.objects)
    places = {(one.settings.namespace, one.name) for one in wanted}
    for (space, name), parts in present.items():
        if (space, name) not in places:
            yield deletion(name, parts)
    for (space, _), parts in by_command.items():
        yield from _follow_owner(settings.in_namespace(space), parts)
    if not wanted:
        return
    spaces = {one.settings.namespace: one.settings for one in wanted}
    if settings.namespace in spaces:
        yield from planning.plan_namespace(settings, world.cluster.namespaces)
    homes_in = {space: Homes(own, world.homes()) for space, own in spaces.items()}
    taken, starting = _namespaces_by_name(world, settings), list[Blueprint]()
    # Sizes do not depend on the pods, and most plans need not list those.
    room, empty = placing.Room(world.cluster.nodes, world.pods), placing.Room(world.cluster.nodes)
    for blueprint in wanted:
        key, homes = (blueprint.settings.namespace, blueprint.name), homes_in[blueprint.settings.namespace]
        if key in by_command:
            raise InputError(
                f"gpuwright_workspaces declares {blueprint.name}, which `workspace create` has made. "
                f"Run `gpuwright workspace delete {blueprint.name}` first: its home stays, and is used again."
            )
        if key not in present:
            directory.require_free_name(blueprint, taken[blueprint.name])
        homes.require_owner(blueprint)
        require_possible(blueprint, world.cluster.nodes)
        blueprint = fitted(blueprint, homes, room)
        if key in present and placing.is_too_large(blueprint, empty, node_of(homes.folder(blueprint.name))):
            yield _too_large(blueprint)
        for item in _update(world, blueprint, present.get(key, {})):
            if isinstance(item, Change):  # Create all workspaces before waiting for any.
                waits = [action for action in item.actions if isinstance(action, AwaitWorkspaces)]
                starting += [one for action in waits for one in action.workspaces]
                item = replace(item, actions=[action for action in item.actions if action not in waits])
            yield item
    homeless = [name for space, name in places - present.keys() if not homes_in[space].exists(name)]
    if homeless and homes.new_ones_are_folders:
        yield Note(FOLDER_WARNING)
    if placing.all_closed(world.cluster.nodes, settings):
        yield Note("No node takes pods yet, so workspaces are not waited for. They start when one does.")
    elif starting:
        which = f"workspace {starting[0].name}" if len(starting) == 1 else "workspaces"
        yield Change(f"wait for the {which} to start", "", [AwaitWorkspaces(starting)])


def _namespaces_by_name(world: World, settings: WorkspaceDefaults) -> defaultdict[str, list[str]]:
    """Return the namespaces in which each name has a home."""
    found = defaultdict[str, list[str]](list)
    for item in world.homes():
        if name := name_of(item):
            found[name] += directory.namespaces_among(settings, [item])
    return found


def _follow_owner(settings: WorkspaceDefaults, parts: Parts) -> Planned:
    """Give a workspace that the command made its owner's keys, or none if the owner has left."""
    record = parts.get("ConfigMap")
    if not (record and user_of(record)):
        return
    try:
        blueprint = Blueprint.recorded_in(record, settings)
    except InputError as error:
        yield Note(str(error))
        return
    name, before, after = blueprint.name, record["data"].get("authorized_keys", ""), blueprint.authorized_keys
    if before != after:
        actions: list[Action] = [PatchObject(record, {"data": {"authorized_keys": after}})]
        actions += [AwaitKeys(blueprint)] * updates.is_started(parts)
        yield Change(
            f"update the keys of the workspace {name}", diff(f"{name}'s keys", before, after), actions
        )
    if blueprint.has_lost_owner and updates.is_started(parts):
        yield Note(
            f"{blueprint.spec.user} is no longer in the team {blueprint.spec.team}, but their "
            f"workspace {name} "
            f"still runs. `gpuwright workspace stop {name}` frees its GPU, and keeps its home."
        )


def _too_large(blueprint: Blueprint) -> Note:
    return Note(
        f"The workspace {blueprint.name} asks for {users.gpu_in_words(blueprint.gpu_user)}, which is more "
        "than its nodes offer. It keeps what it holds now, but cannot get that again until you lower its "
        "request."
    )


def _update(world: World, blueprint: Blueprint, parts: Parts) -> Planned:
    """Plan one declared workspace. Without consent, what would stop its programs is left for later."""
    name, wanted, runs = blueprint.name, objects(blueprint), updates.should_run(blueprint, parts)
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
