"""Workspaces. The step and the `workspace` command make the same changes, which are planned here."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from gpuwright.errors import InputError
from gpuwright.objects import users, workspace, workspace_pod
from gpuwright.objects.common import KubeObject
from gpuwright.objects.gateway import TOKEN_KEY
from gpuwright.objects.workspace import BY_COMMAND, DECLARED, Blueprint
from gpuwright.plan import drift, gateway, history, images, placing, workloads
from gpuwright.plan import workspace_updates as updates
from gpuwright.plan.model import (
    Action,
    ApplyObjects,
    AwaitKeys,
    AwaitNoPods,
    AwaitWorkspaces,
    Change,
    DeleteObjects,
    Disruption,
    EnsureHome,
    Note,
    Planned,
    World,
    diff,
)
from gpuwright.plan.workspace_homes import Homes, node_of
from gpuwright.plan.workspace_updates import Parts, Seen, is_started
from gpuwright.settings import Settings

FOLDER_WARNING = (
    "With no storage class, a home is a folder on one node, with no copy. Its workspace can run only there, "
    "and waits while that node is drained, down or full. gpuwright_home_storage_class avoids this."
)


def objects(blueprint: Blueprint) -> list[KubeObject]:
    settings = blueprint.settings
    made = workspace_pod.workspace_objects(
        blueprint, images.reference(settings), images.pull_policy(settings)
    )
    return [drift.stamped(item) for item in made]


def declared(settings: Settings) -> list[Blueprint]:
    return [Blueprint(name, spec, settings) for name, spec in sorted(settings.workspaces.items())]


def grouped(items: Iterable[KubeObject]) -> dict[tuple[str, str], dict[str, KubeObject]]:
    """By each workspace's namespace and name."""
    groups: dict[tuple[str, str], dict[str, KubeObject]] = {}
    for item in items:
        groups.setdefault((item["metadata"]["namespace"], str(workspace.name_of(item))), {})[item["kind"]] = (
            item
        )
    return dict(sorted(groups.items()))


def live(component: str, items: Sequence[KubeObject]) -> dict[tuple[str, str], dict[str, KubeObject]]:
    return grouped(drift.owned_by(component, items).values())


def plan(world: World) -> Planned:
    settings = world.inventory.settings
    if not world.inventory.covers_cluster:
        return
    present, wanted = live(DECLARED, world.cluster.objects), declared(settings)
    for (space, name), parts in present.items():
        if space != settings.namespace or name not in settings.workspaces:
            yield deletion(name, parts)
    if not wanted:
        return
    yield from gateway.plan_namespace(settings, world.cluster.namespaces)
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
            if isinstance(item, Change):  # All are made before any is waited for.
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


def require_possible(blueprint: Blueprint, nodes: Sequence[KubeObject]) -> None:
    """What can be told before the other steps of a first run have made any GPU known."""
    spec, about = blueprint.spec, f"The workspace {blueprint.name}"
    gateway.require_orion(about, blueprint.kernels.values() if blueprint.gateway else [spec], nodes)
    known = [node["metadata"]["name"] for node in nodes]
    if spec.node and spec.node not in known:
        raise InputError(f"{about}: there is no Node {spec.node}. There are {', '.join(known[:8])}.")


def fitted(
    blueprint: Blueprint,
    homes: Homes,
    nodes: Sequence[KubeObject],
    all_pods: Callable[[], Sequence[KubeObject]],
) -> Blueprint:
    """Return the blueprint with the choices that depend on its home and on the nodes."""
    name, spec = blueprint.name, blueprint.spec
    in_folder = homes.folder(name) if homes.exists(name) else homes.new_ones_are_folders
    # A notebook's kernels must run beside it, unless every node can mount its home.
    if spec.kind == "jupyter" and not (in_folder or spec.node or blueprint.settings.home_shared):
        steering = placing.steering(blueprint, nodes, all_pods(), homes.is_tied_to_nodes(name))
        blueprint = replace(blueprint, steering=steering)
    return replace(blueprint, home_access=homes.access(blueprint))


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
    in_use = _ends_pod(wanted, parts, runs) and updates.may_hold_work(parts, world.pods())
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


def _ends_pod(wanted: Sequence[KubeObject], parts: Parts, runs: bool) -> bool:
    deployments = [item for item in wanted if item["kind"] == "Deployment"]
    return is_started(parts) and (
        not runs or any(workloads.pods_differ(item, parts["Deployment"]) for item in deployments)
    )


def converge(
    blueprint: Blueprint,
    wanted: Sequence[KubeObject],
    parts: Parts,
    wait: bool = True,
    in_use: bool = True,
    start: bool = False,
) -> Planned:
    """Bring one workspace's objects to ``wanted``. One that is stopped stays so, unless it is to ``start``.

    Ending its pod needs consent, unless the caller knows that the workspace is not ``in_use``.
    """
    name, space, is_new = blueprint.name, blueprint.settings.namespace, "Deployment" not in parts
    runs = start or updates.should_run(blueprint, parts)
    ends_pod = _ends_pod(wanted, parts, runs)
    new_pod = runs and (ends_pod or not is_started(parts))
    diffs = {item["kind"]: drift.object_diff(item, parts.get(item["kind"])) for item in wanted}
    if not is_new and runs != is_started(parts):
        replicas = (f"replicas: {int(count)}" for count in (not runs, runs))
        diffs["Deployment"] += diff(drift.title(parts["Deployment"]), *replicas)
    secret, actions = blueprint.item("Secret"), list[Action]()
    if TOKEN_KEY not in parts.get("Secret", {}).get("data", {}):
        diffs["Secret"] = diff(drift.title(secret), None, "(a random value)")
        actions.append(workloads.ensure_token(secret))
    if not any(diffs.values()):
        if is_started(parts) and parts["Deployment"].get("status", {}).get("unavailableReplicas"):
            yield Note(
                f"The workspace {name} is as wanted, but not running. `gpuwright workspace list` says why."
            )
        return
    text = "".join(diffs.values())
    if is_new or (diffs.get("Deployment") and updates.asks_for_another_place(blueprint, parts)):
        actions.insert(0, EnsureHome(blueprint))
    if is_new:
        claim = f"PersistentVolumeClaim/{space}/{blueprint.object_name}"
        text += diff(claim, None, "(its earlier home, or a new one: from a storage class, or else on a node)")
    if changed := [item for item in wanted if diffs[item["kind"]]]:
        actions.append(ApplyObjects([_to_apply(item, blueprint, parts, runs, new_pod) for item in changed]))
    if new_pod and wait:
        actions.append(AwaitWorkspaces([blueprint]))
    elif diffs.get("ConfigMap") and blueprint.spec.kind == "ssh" and runs and not new_pod:
        actions.append(AwaitKeys(blueprint))
    harms = ends_pod and in_use
    about = users.gpu_in_words(blueprint.gpu_user) + ("" if runs else ", stopped")
    warnings = ["Its home stays."] * harms
    if diffs.get("Service") and blueprint.spec.expose != "none" and blueprint.spec.kind != "ssh":
        warnings.append(
            "It is exposed over plain HTTP, so the network sees its token. Put TLS in front of it."
        )
    yield Change(
        f"{'create' if is_new else 'update'} the {blueprint.spec.kind} workspace {name} ({about})",
        text,
        actions,
        Disruption.RESTART if harms else Disruption.NONE,
        warnings,
        harm=f"The workspace {name} {'restarts' if runs else 'stops'}, which ends its programs." * harms,
        found=_found([*parts.values(), *wanted, *([secret] if is_new else [])], parts),
        workspace=Seen.of(space, name, parts),
    )


def _to_apply(item: KubeObject, blueprint: Blueprint, parts: Parts, runs: bool, new_pod: bool) -> KubeObject:
    """Add to a Deployment what is never compared with the cluster: whether it runs, and on which node."""
    if item["kind"] != "Deployment":
        return item
    if runs and not new_pod:  # Any change to the template would restart the pod.
        pod = parts["Deployment"]["spec"]["template"]["spec"]
        template = item["spec"]["template"]
        kept = {**template["spec"], **({"affinity": pod["affinity"]} if "affinity" in pod else {})}
        return {**item, "spec": {**item["spec"], "template": {**template, "spec": kept}}}
    item = workspace_pod.steered(item, blueprint.steering) if blueprint.steering else item
    return {**item, "spec": {**item["spec"], "replicas": int(runs)}}


def deletion(name: str, parts: Parts) -> Change:
    # The Deployment goes first, while its gateway still has the right to delete its kernels.
    running = [parts["Deployment"]] if "Deployment" in parts else []
    rest = [drift.reference(item) for item in parts.values() if item not in running]
    actions: list[Action] = [DeleteObjects([drift.reference(item)]) for item in running]
    actions += [AwaitNoPods(item) for item in running]
    actions += [DeleteObjects(rest)] if rest else []
    return Change(
        f"delete the workspace {name}",
        "".join(f"--- {drift.title(item)}\n" for item in parts.values()),
        actions,
        Disruption.RESTART if is_started(parts) else Disruption.NONE,
        [f"Its home stays. `gpuwright workspace delete {name} --data` deletes that."],
        found=_found(parts.values(), parts),
        workspace=Seen.of(next(iter(parts.values()))["metadata"]["namespace"], name, parts),
    )


def _found(items: Iterable[KubeObject], parts: Parts) -> dict[str, dict[str, KubeObject | None]]:
    """The journal keeps a workspace whole, and without whether it was running."""
    before = {drift.title(item): history.restorable(parts.get(item["kind"])) for item in items}
    for was in filter(None, before.values()):
        was.get("spec", {}).pop("replicas", None)
    return {"objects": before}
