"""Workspaces. The step and the `workspace` command make the same changes, which are planned here."""

from collections.abc import Iterable, Sequence

from gpuwright.errors import InputError
from gpuwright.objects import users, workspace, workspace_pod
from gpuwright.objects.common import KubeObject
from gpuwright.objects.gateway import TOKEN_KEY
from gpuwright.objects.workspace import BY_COMMAND, DECLARED, Blueprint
from gpuwright.plan import drift, gateway, history, images, placing, workloads
from gpuwright.plan.model import (
    Action,
    ApplyObjects,
    AwaitKeys,
    AwaitNoPods,
    AwaitWorkspace,
    Change,
    DeleteObjects,
    Disruption,
    EnsureHome,
    Note,
    Planned,
    World,
    diff,
)
from gpuwright.plan.workspace_updates import Parts, as_running, is_started, may_hold_work, without_restart
from gpuwright.settings import Settings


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
    wait = not placing.all_closed(world.cluster.nodes)
    if wanted and not wait:
        yield Note("No node takes pods yet, so workspaces are not waited for. They start when one does.")
    if wanted:
        yield from gateway.plan_namespace(settings, world.cluster.namespaces)
    for blueprint in wanted:
        key = (settings.namespace, blueprint.name)
        if key in live(BY_COMMAND, world.cluster.objects):
            raise InputError(
                f"gpuwright_workspaces declares {blueprint.name}, which `workspace create` has made. "
                f"Run `gpuwright workspace delete {blueprint.name}` first: its home stays, and is used again."
            )
        require_possible(blueprint, world.cluster.nodes)
        yield from _update(world, blueprint, present.get(key, {}), wait)


def require_possible(blueprint: Blueprint, nodes: Sequence[KubeObject]) -> None:
    """What can be told before the other steps of a first run have made any GPU known."""
    spec, about = blueprint.spec, f"The workspace {blueprint.name}"
    gateway.require_orion(about, blueprint.kernels.values() if blueprint.gateway else [spec], nodes)
    known = [node["metadata"]["name"] for node in nodes]
    if spec.node and spec.node not in known:
        raise InputError(f"{about}: there is no Node {spec.node}. There are {', '.join(known[:8])}.")


def _update(world: World, blueprint: Blueprint, parts: Parts, wait: bool) -> Planned:
    """Plan one declared workspace. Without consent, what would restart it waits for its next start."""
    wanted = objects(blueprint)
    in_use = _replaces_pod(wanted, parts) and may_hold_work(parts, world.pods())
    if in_use and not world.may_disrupt:
        yield Note(
            f"The workspace {blueprint.name} is running, so its update waits until it is stopped and started "
            "again. --allow-disruption updates it now, and stops its programs."
        )
        wanted, blueprint = without_restart(blueprint, wanted, parts), as_running(blueprint, parts)
    yield from converge(blueprint, wanted, parts, wait, in_use)


def _replaces_pod(wanted: Sequence[KubeObject], parts: Parts) -> bool:
    return is_started(parts) and any(
        workloads.pods_differ(item, parts["Deployment"]) for item in wanted if item["kind"] == "Deployment"
    )


def converge(
    blueprint: Blueprint, wanted: Sequence[KubeObject], parts: Parts, wait: bool = True, in_use: bool = True
) -> Planned:
    """Bring one workspace's objects to ``wanted``. One that is stopped stays so.

    A restart needs consent, unless the caller knows that the workspace is not ``in_use``.
    """
    name, is_new = blueprint.name, "Deployment" not in parts
    new_pod = is_new or _replaces_pod(wanted, parts)
    restarts = new_pod and not is_new and in_use
    diffs = {item["kind"]: drift.object_diff(item, parts.get(item["kind"])) for item in wanted}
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
    if diffs.get("Deployment"):
        actions.insert(0, EnsureHome(blueprint))
    if is_new:
        claim = f"PersistentVolumeClaim/{blueprint.settings.namespace}/{blueprint.object_name}"
        text += diff(claim, None, "(its earlier home, or a new one: from a storage class, or else on a node)")
    if changed := [item for item in wanted if diffs[item["kind"]]]:
        actions.append(ApplyObjects(changed))
    if new_pod and wait:
        deployment = next(item for item in wanted if item["kind"] == "Deployment")
        actions.append(AwaitWorkspace(blueprint, drift.stamp_of(deployment["spec"]["template"])))
    elif diffs.get("ConfigMap") and blueprint.spec.kind == "ssh" and not new_pod:
        actions.append(AwaitKeys(blueprint))
    asks = users.gpu_in_words(blueprint.gpu_user)
    warnings = ["Its home stays."] * restarts
    if diffs.get("Service") and blueprint.spec.expose != "none" and blueprint.spec.kind != "ssh":
        warnings.append(
            "It is exposed over plain HTTP, so the network sees its token. Put TLS in front of it."
        )
    yield Change(
        f"{'create' if is_new else 'update'} the {blueprint.spec.kind} workspace {name} ({asks})",
        text,
        actions,
        Disruption.RESTART if restarts else Disruption.NONE,
        warnings,
        harm=f"The workspace {name} restarts, which stops its programs." * restarts,
        found=_found([*parts.values(), *wanted, *([secret] if is_new else [])], parts),
    )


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
    )


def _found(items: Iterable[KubeObject], parts: Parts) -> dict[str, dict[str, KubeObject | None]]:
    """The journal keeps a workspace whole, and without whether it was running."""
    before = {drift.title(item): history.restorable(parts.get(item["kind"])) for item in items}
    for was in filter(None, before.values()):
        was.get("spec", {}).pop("replicas", None)
    return {"objects": before}
