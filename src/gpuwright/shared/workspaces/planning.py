"""Plans the changes to one workspace. The `workspaces` step and the `workspace` command both use this."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from gpuwright.shared.changes import Action, Change, Disruption, Note, Planned, diff
from gpuwright.shared.errors import InputError
from gpuwright.shared.kube import drift, patches, tokens
from gpuwright.shared.kube.actions import ApplyObjects, AwaitNoPods, DeleteObjects
from gpuwright.shared.kube.objects import KubeObject
from gpuwright.shared.kube.tokens import TOKEN_KEY
from gpuwright.shared.workspaces import blueprint as workspace
from gpuwright.shared.workspaces import gateway, placing, updates, users, workspace_pod
from gpuwright.shared.workspaces.actions import AwaitKeys, AwaitWorkspaces, EnsureHome
from gpuwright.shared.workspaces.blueprint import Blueprint, object_name
from gpuwright.shared.workspaces.defaults import WorkspaceDefaults
from gpuwright.shared.workspaces.home_state import Homes
from gpuwright.shared.workspaces.pod_keys import PodKeys
from gpuwright.shared.workspaces.updates import Parts, is_started, state_of


def require_orion(about: str, askers: Iterable[PodKeys], nodes: Sequence[KubeObject]) -> None:
    offered = any(node["status"].get("allocatable", {}).get(users.ORION_GPU, "0") != "0" for node in nodes)
    if not offered and any(asker.orion for asker in askers):
        raise InputError(
            f"{about} asks OrionX for its GPU, but no node offers {users.ORION_GPU}. OrionX is a commercial "
            "product that gpuwright does not install. Ask for a share instead."
        )


def require_team(settings: WorkspaceDefaults, has_namespace: bool) -> None:
    if settings.team and not has_namespace:
        raise InputError(f"The team {settings.team} is not set up yet. Run gpuwright apply.")


def plan_namespace(settings: WorkspaceDefaults, existing: Sequence[str]) -> Planned:
    if settings.namespace not in existing:
        namespace = gateway.namespace(settings)
        yield Change(
            f"create the namespace {settings.namespace}",
            drift.object_diff(namespace, None),
            [ApplyObjects([namespace])],
            previous_state={"objects": {drift.title(namespace): None}},
        )


FOLDER_WARNING = (
    "With no storage class, a home is a folder on one node, with no copy. Its workspace can run only there, "
    "and waits while that node is drained, down or full. gpuwright_home_storage_class avoids this."
)


def objects(blueprint: Blueprint) -> list[KubeObject]:
    made = workspace_pod.workspace_objects(blueprint)
    return [drift.stamped(patches.patched(item, blueprint.settings.patches)) for item in made]


def may_select_any_workspace(patch: patches.Patch) -> bool:
    """Tell whether a patch has a pattern for workspaces or jobs, which a command may make later."""
    kinds = ("serviceaccount", "role", "rolebinding", "configmap", "service", "deployment", "networkpolicy")
    is_for_workspaces = patch.kind.lower() in kinds and patch.name.startswith(object_name(""))
    return "*" in patch.name and (is_for_workspaces or patch.kind.lower() == "job")


def declared(settings: WorkspaceDefaults) -> list[Blueprint]:
    return [Blueprint.of(name, spec, settings) for name, spec in sorted(settings.workspaces.items())]


def grouped(items: Iterable[KubeObject]) -> dict[tuple[str, str], dict[str, KubeObject]]:
    """Group objects by their workspace's namespace and name, and then by kind."""
    groups: dict[tuple[str, str], dict[str, KubeObject]] = {}
    for item in items:
        groups.setdefault((item["metadata"]["namespace"], str(workspace.name_of(item))), {})[item["kind"]] = (
            item
        )
    return dict(sorted(groups.items()))


def live(component: str, items: Sequence[KubeObject]) -> dict[tuple[str, str], dict[str, KubeObject]]:
    return grouped(drift.owned_by(component, items).values())


def require_possible(blueprint: Blueprint, nodes: Sequence[KubeObject]) -> None:
    """Raise InputError for an unknown Node, or for OrionX where no node offers it.

    Nothing more can be checked here: on a first run, the other steps have not found the GPUs yet.
    """
    spec, about = blueprint.spec, blueprint.title
    require_orion(about, blueprint.kernels.values() if blueprint.gateway else [spec], nodes)
    known = [node["metadata"]["name"] for node in nodes]
    if spec.node and spec.node not in known:
        raise InputError(f"{about}: there is no Node {spec.node}. There are {', '.join(known[:8])}.")


def fitted(blueprint: Blueprint, homes: Homes, room: placing.Room) -> Blueprint:
    """Return the blueprint with the choices that depend on its home and on the nodes."""
    name, spec = blueprint.name, blueprint.spec
    in_folder = homes.folder(name) if homes.exists(name) else homes.new_ones_are_folders
    # A notebook's kernels must run beside it, unless every node can mount its home.
    if blueprint.kind.has_kernels and not (in_folder or spec.node or blueprint.settings.home_shared):
        steering = placing.steering(blueprint, room, homes.is_tied_to_nodes(name))
        blueprint = replace(blueprint, steering=steering)
    return replace(blueprint, home_access=homes.access(blueprint))


def ends_pod(wanted: Sequence[KubeObject], parts: Parts, runs: bool) -> bool:
    deployments = [item for item in wanted if item["kind"] == "Deployment"]
    return is_started(parts) and (
        not runs or any(drift.pods_differ(item, parts["Deployment"]) for item in deployments)
    )


def converge(
    blueprint: Blueprint,
    wanted: Sequence[KubeObject],
    parts: Parts,
    wait: bool = True,
    in_use: bool = True,
    start: bool = False,
) -> Planned:
    """Plan the change that brings one workspace's objects to ``wanted``.

    A stopped workspace stays stopped, unless ``start`` is set. Ending its pod needs consent, unless the
    caller knows that the workspace is not ``in_use``.
    """
    name, space, is_new = blueprint.name, blueprint.settings.namespace, "Deployment" not in parts
    runs = start or updates.should_run(blueprint, parts)
    ends = ends_pod(wanted, parts, runs)
    new_pod = runs and (ends or not is_started(parts))
    diffs = {item["kind"]: drift.object_diff(item, parts.get(item["kind"])) for item in wanted}
    if not is_new and runs != is_started(parts):
        replicas = (f"replicas: {int(count)}" for count in (not runs, runs))
        diffs["Deployment"] += diff(drift.title(parts["Deployment"]), *replicas)
    secret, actions = blueprint.item("Secret"), list[Action]()
    if TOKEN_KEY not in parts.get("Secret", {}).get("data", {}):
        diffs["Secret"] = diff(drift.title(secret), None, "(a random value)")
        actions.append(tokens.ensure_token(secret))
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
    elif diffs.get("ConfigMap") and blueprint.kind.uses_ssh and runs and not new_pod:
        actions.append(AwaitKeys(blueprint))
    needs_consent = ends and in_use
    about = users.gpu_in_words(blueprint.gpu_user) + ("" if runs else ", stopped")
    about += f", for {blueprint.spec.user}" * bool(blueprint.spec.user)
    warnings = ["Its home stays."] * needs_consent
    if diffs.get("Service") and blueprint.spec.expose != "none" and not blueprint.kind.uses_ssh:
        warnings.append(
            "It is exposed over plain HTTP, so the network sees its token. Put TLS in front of it."
        )
    yield Change(
        f"{'create' if is_new else 'update'} the {blueprint.spec.kind} workspace {name} ({about})",
        text,
        actions,
        Disruption.RESTART if needs_consent else Disruption.NONE,
        warnings,
        consent_reason=f"The workspace {name} {'restarts' if runs else 'stops'}, which ends its programs."
        * needs_consent,
        previous_state=_previous_state([*parts.values(), *wanted, *([secret] if is_new else [])], parts),
        workspace=state_of(space, name, parts),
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
        previous_state=_previous_state(parts.values(), parts),
        workspace=state_of(next(iter(parts.values()))["metadata"]["namespace"], name, parts),
    )


def _previous_state(items: Iterable[KubeObject], parts: Parts) -> dict[str, dict[str, KubeObject | None]]:
    """Return the previous state for the journal: all the objects, but not whether the workspace ran."""
    before = {drift.title(item): drift.restorable(parts.get(item["kind"])) for item in items}
    for was in filter(None, before.values()):
        was.get("spec", {}).pop("replicas", None)
    return {"objects": before}
