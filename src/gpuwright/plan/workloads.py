"""The steps that run something in the cluster: the device plugin, the extender and the gateway."""

from collections.abc import Sequence

from gpuwright import names
from gpuwright.errors import InputError
from gpuwright.inventory.model import Inventory
from gpuwright.objects import gateway, nvidia_plugin, sharing, verify
from gpuwright.objects.common import COMPONENT_LABEL, KubeObject
from gpuwright.objects.monitoring import node_agent_objects
from gpuwright.plan import drift, harm, history, images, modes, nodes, parking, second_scheduler, takeover
from gpuwright.plan.model import (
    Action,
    ApplyObjects,
    AwaitNoPods,
    AwaitPods,
    Change,
    DeleteObjects,
    Disruption,
    EnsureSecret,
    Note,
    PatchObject,
    Planned,
    World,
)
from gpuwright.settings import Settings

STEPS = {
    "device_plugin": "the device plugin",
    "extender": "the scheduler extender",
    "gateway": "the Jupyter gateway",
}
_WORKLOAD_KINDS = ("DaemonSet", "Deployment")
# Written only together with a token of our making, so a Secret without it is the operator's.
_GENERATED = "gpuwright.io/generated"


def objects(
    step: str, settings: Settings, inventory: Inventory | None = None, version: str | None = None
) -> list[KubeObject]:
    """What a step wants in the cluster, apart from the gateway's namespace and token.

    The ``inventory`` says which modes there are, and the cluster's ``version`` which second scheduler fits.
    """
    image, policy = images.reference(settings), images.pull_policy(settings)
    if step == "device_plugin":
        plugin = sharing.device_plugin_objects(
            image=image,
            pull_policy=policy,
            kubelet_dir=settings.kubelet_dir,
            unit_mib=settings.share_unit_mib,
            excluded=settings.excluded_cards,
            smi_timeout=settings.smi_timeout,
        )
        wanted = [verify.priority_class(), *node_agent_objects(settings, image, policy), *plugin]
        entries = inventory.entries.values() if inventory else ()
        for count in sorted(
            {modes.pods_per_card(one.settings) for one in entries if one.gpu is not False} - {0}
        ):
            wanted += nvidia_plugin.nvidia_plugin_objects(settings.nvidia_plugin_image, count)
    elif step == "extender" and settings.second_scheduler:
        wanted = second_scheduler.objects(settings, version)
    elif step == "extender":
        wanted = sharing.extender_objects(
            image=image, pull_policy=policy, port=settings.extender_port, placement=settings.placement
        )
    else:
        wanted = gateway.gateway_objects(settings) if settings.gateway else []
    for item in wanted:
        if item["kind"] in _WORKLOAD_KINDS:
            item["spec"]["template"]["spec"] |= settings.pull_secrets()
    return [drift.stamped(parking.off_parked_nodes(item)) for item in wanted]


def plan_device_plugin(world: World) -> Planned:
    machines = [machine for machine in world.machines if machine.is_gpu_node]
    if not (machines or world.inventory.selected_groups or world.inventory.skipped):
        return
    for machine in machines:
        kubelet = machine.survey.kubelet
        if kubelet and kubelet.root.rstrip("/") != machine.settings.kubelet_dir:
            raise InputError(
                f"{machine.name}: its kubelet's root is {kubelet.root}. Set gpuwright_kubelet_dir to that."
            )
    yield from takeover.plan_plugin(world)
    runs_on = [name for name, target in world.inventory.targets.items() if target.gpu is not False]
    _refuse_partial_upgrade(world, "device_plugin", runs_on)
    selected = nodes.selected_names(world.inventory, machines, world.cluster.nodes)
    yield from converge(world, "device_plugin", sorted(selected))


def plan_extender(world: World) -> Planned:
    hosts = [machine for machine in world.machines if machine.target.control_plane]
    if world.inventory.settings.second_scheduler:
        if world.inventory.covers_cluster:
            second_scheduler.require_every_patched_host(world)
            _refuse_partial_upgrade(world, "extender", list(world.inventory.targets))
            yield from converge(world, "extender", None)
        return
    if not hosts:
        if not world.inventory.control_planes:
            yield Note(
                "The inventory has no control plane, so no scheduler will place pods by card. "
                "gpuwright_second_scheduler runs one that does."
            )
        return
    _refuse_partial_upgrade(world, "extender", world.inventory.control_planes)
    known = [nodes.name_of(machine, world.cluster.nodes) for machine in hosts]
    if len(hosts) == len(world.inventory.control_planes):
        for node in world.cluster.nodes:
            name, present = node["metadata"]["name"], node["metadata"].get("labels", {})
            if name not in known and any(label in present for label in sharing.CONTROL_PLANE_LABELS):
                raise InputError(
                    f"The Node {name} is a control plane too, and its scheduler would place pods without "
                    "regard to cards whenever it leads. Add it to the control_plane group."
                )
    yield from converge(world, "extender", known)


def ensure_token(secret: KubeObject) -> EnsureSecret:
    marked = {**secret["metadata"], "annotations": {_GENERATED: "true"}}
    return EnsureSecret({**secret, "metadata": marked}, gateway.TOKEN_KEY)


def _is_operators_secret(item: KubeObject) -> bool:
    if item["kind"] != "Secret":
        return False
    generated = _GENERATED in item["metadata"].get("annotations", {})
    return not generated or bool(item.get("data", {}).keys() - {gateway.TOKEN_KEY})


def _refuse_partial_upgrade(world: World, step: str, hosts: Sequence[str]) -> None:
    """A DaemonSet must not move to an image that only the selected hosts have been given."""
    settings = world.inventory.settings
    if settings.image_registry or set(hosts) <= {*world.inventory.selected, *world.inventory.asleep}:
        return
    for live in drift.owned_by(step, world.cluster.objects).values():
        if live["kind"] in _WORKLOAD_KINDS and not live["metadata"]["name"].startswith(nvidia_plugin.PREFIX):
            running = live["spec"]["template"]["spec"]["containers"][-1]["image"]
            if running != images.reference(settings):
                raise InputError(
                    f"{drift.title(live)} runs {running}, which is not this gpuwright's image. "
                    "Every node needs the new one first: run apply once without --limit."
                )


def converge(world: World, step: str, on_nodes: Sequence[str] | None) -> Planned:
    settings = world.inventory.settings
    wanted = objects(step, settings, world.inventory, world.cluster.version)
    planned = list(plan_objects(world, step, wanted, on_nodes))
    harms = [one.harm for one in planned if isinstance(one, Change) and one.harm]
    if harms and not world.may_disrupt:
        yield Note(
            f"An update of {STEPS[step]} is waiting. {harms[0]} "
            "Run apply again when they have ended, or give --allow-disruption."
        )
        return
    yield from planned
    kept = [*wanted, *([gateway.token_secret(settings)] if settings.gateway else [])]
    live = drift.owned_by(step, world.cluster.objects)
    stale = [live[title] for title in sorted(live.keys() - set(map(drift.title, kept)))]
    # A namespace may hold users' data by now.
    yield from plan_deletion(step, [item for item in stale if item["kind"] != "Namespace"])


def plan_objects(
    world: World,
    step: str,
    items: Sequence[KubeObject],
    on_nodes: Sequence[str] | None = None,
    journalled: bool = True,
) -> Planned:
    """Apply those of ``items`` that differ from the cluster's, and wait for their pods."""
    warnings = modes.check_unit(world, items)
    wanted, live = {drift.title(item): item for item in items}, drift.owned_by(step, world.cluster.objects)
    diffs = {title: drift.object_diff(item, live.get(title)) for title, item in wanted.items()}
    diffs = {title: text for title, text in diffs.items() if text}
    for title in sorted(wanted.keys() - diffs.keys()):
        status = live[title].get("status", {})
        if missing := status.get("numberUnavailable") or status.get("unavailableReplicas"):
            yield Note(
                f"{title} is as wanted, but {missing} of its pods are not ready. `gpuwright verify` says why."
            )
    if not diffs:
        return
    workloads = [title for title in diffs if wanted[title]["kind"] in _WORKLOAD_KINDS]
    restarts = any(pods_differ(wanted[title], live[title]) for title in workloads if title in live)
    images.require_local_images(world, [wanted[title] for title in workloads])
    kernels = _kernels_of(world, step) if restarts else []
    actions: list[Action] = [ApplyObjects([wanted[title] for title in diffs])]
    found = {title: history.restorable(live.get(title)) for title in diffs}
    yield Change(
        f"{'update' if live.keys() & wanted.keys() else 'roll out'} {STEPS[step]}",
        "".join(diffs.values()),
        actions + [AwaitPods(wanted[title], _places(world, wanted[title], on_nodes)) for title in workloads],
        Disruption.RESTART if restarts else Disruption.NONE,
        warnings,
        harm=f"Restarting the gateway stops its kernels: {harm.listed(kernels)}." if kernels else "",
        found={"objects": found} if journalled else {},
    )


def _kernels_of(world: World, step: str) -> list[str]:
    """Return the running kernels that would stop with the step's pods. Only the gateway has any."""
    if step != "gateway":
        return []
    return [
        f"{pod['metadata']['namespace']}/{pod['metadata']['name']}"
        for pod in world.pods()
        if "deletionTimestamp" not in pod["metadata"]
        for owner in pod["metadata"].get("ownerReferences", ())
        if owner["kind"] == "Pod" and owner["name"].startswith(f"{gateway.NAME}-")
    ]


def _places(world: World, workload: KubeObject, among: Sequence[str] | None) -> list[str] | None:
    """The Nodes on which a workload must come up. With None, one pod anywhere will do."""
    if among is None:
        return None
    labels = {node["metadata"]["name"]: node["metadata"].get("labels", {}) for node in world.cluster.nodes}
    return [name for name in among if modes.selects(workload, labels[name])]


def pods_differ(wanted: KubeObject, live: KubeObject) -> bool:
    template = wanted["spec"]["template"]
    return bool(drift.our_part(live["spec"]["template"], template) != template)


def plan_deletion(step: str, items: Sequence[KubeObject], journalled: bool = True) -> Planned:
    if not items:
        return
    workloads = [item for item in items if item["kind"] in _WORKLOAD_KINDS]
    kept = [item for item in items if _is_operators_secret(item)]
    deleted = [drift.reference(item) for item in items if item not in kept]
    unlabel = {"metadata": {"labels": dict.fromkeys((names.OWNER_LABEL, COMPONENT_LABEL))}}
    actions: list[Action] = [DeleteObjects(deleted)] if deleted else []
    actions += [PatchObject(drift.reference(item), unlabel) for item in kept]
    warnings = [f"{drift.title(item)} is not gpuwright's own, so it only loses our labels." for item in kept]
    if workloads and step == "gateway":
        warnings.append("Running kernels stop with the gateway that started them.")
    found = {drift.title(item): history.restorable(item) for item in items}
    agent_alone = [item["metadata"]["name"] for item in workloads] == [names.NODE_AGENT]
    subject = "the node agent" if agent_alone else STEPS[step]
    yield Change(
        f"delete {subject}" if workloads else f"delete what {STEPS[step]} no longer needs",
        "".join(f"--- {drift.title(item)}\n" for item in deleted),
        actions + [AwaitNoPods(item) for item in workloads],
        warnings=warnings,
        found={"objects": found} if journalled else {},
    )
