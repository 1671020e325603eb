"""The steps that run something in the cluster: the device plugin, the extender and the gateway."""

from collections.abc import Sequence

from gpuwright.errors import InputError
from gpuwright.objects import gateway, sharing, verify
from gpuwright.objects.common import KubeObject
from gpuwright.plan import drift, images, labels, nodes
from gpuwright.plan.model import (
    Action,
    ApplyObjects,
    AwaitPods,
    Change,
    DeleteObjects,
    Disruption,
    EnsureSecret,
    Note,
    Planned,
    World,
    diff,
)
from gpuwright.settings import Settings

STEPS = ("device_plugin", "extender", "gateway")
_WORKLOAD_KINDS = ("DaemonSet", "Deployment")


def objects(step: str, settings: Settings) -> list[KubeObject]:
    """What a step wants in the cluster, apart from the gateway's namespace and token."""
    image, policy = images.reference(settings), images.pull_policy(settings)
    if step == "device_plugin":
        plugin = sharing.device_plugin_objects(
            image=image, pull_policy=policy, kubelet_dir=settings.kubelet_dir
        )
        wanted = [verify.priority_class(), *plugin]
    elif step == "extender":
        wanted = sharing.extender_objects(image=image, pull_policy=policy, port=settings.extender_port)
    else:
        wanted = gateway.gateway_objects(settings) if settings.gateway else []
    return [drift.stamped(item) for item in wanted]


def plan_device_plugin(world: World) -> Planned:
    machines = [machine for machine in world.machines if machine.is_gpu_node]
    if not machines:
        return
    for machine in machines:
        kubelet = machine.survey.kubelet
        if kubelet and kubelet.root.rstrip("/") != machine.settings.kubelet_dir:
            raise InputError(
                f"{machine.name}: its kubelet's root is {kubelet.root}. Set gpuwright_kubelet_dir to that."
            )
    for found in world.cluster.daemon_sets:
        if found["name"] == "gpushare-device-plugin-ds" or any(
            "gpushare-plugin" in one for one in found["images"]
        ):
            raise InputError(
                f"The DaemonSet {found['namespace']}/{found['name']} is Alibaba's gpushare plugin, "
                "which serves the same resource as ours. Delete it first."
            )
    runs_on = [name for name, target in world.inventory.targets.items() if target.gpu is not False]
    _refuse_partial_upgrade(world, "device_plugin", runs_on)
    yield from _converge(world, "device_plugin", "the device plugin", labels.sharing_nodes(world))


def plan_extender(world: World) -> Planned:
    hosts = [machine for machine in world.machines if machine.target.control_plane]
    if not hosts:
        if not world.inventory.control_planes:
            yield Note("The inventory has no control plane, so no scheduler will place pods by card.")
        return
    _refuse_partial_upgrade(world, "extender", world.inventory.control_planes)
    known = [nodes.name_of(machine, world.cluster.nodes) for machine in hosts]
    if len(hosts) == len(world.inventory.control_planes):
        for node in world.cluster.nodes:
            name = node["metadata"]["name"]
            if name not in known and set(sharing.CONTROL_PLANE_LABELS) & set(
                node["metadata"].get("labels", {})
            ):
                raise InputError(
                    f"The Node {name} is a control plane too, and its scheduler would place pods without "
                    "regard to cards whenever it leads. Add it to the control_plane group."
                )
    yield from _converge(world, "extender", "the scheduler extender", known)


def plan_gateway(world: World) -> Planned:
    settings = world.inventory.settings
    if not world.inventory.covers_cluster:
        return
    if settings.gateway:
        yield from _gateway_token(world)
    yield from _converge(
        world,
        "gateway",
        "the Jupyter gateway",
        None,
        "Running kernels stop with the gateway that started them.",
    )


def _gateway_token(world: World) -> Planned:
    settings = world.inventory.settings
    if settings.namespace not in world.cluster.namespaces:
        namespace = gateway.namespace(settings)
        yield Change(
            f"create the namespace {settings.namespace}",
            drift.object_diff(namespace, None),
            [ApplyObjects([namespace])],
        )
    secret = gateway.token_secret(settings)
    live = drift.owned_by("gateway", world.cluster.objects).get(drift.title(secret), {})
    if gateway.TOKEN_KEY not in live.get("data", {}):
        yield Change(
            "generate the gateway's token",
            diff(drift.title(secret), None, "(a random value, unless the Secret has one already)"),
            [EnsureSecret(secret, gateway.TOKEN_KEY)],
        )


def _refuse_partial_upgrade(world: World, step: str, hosts: Sequence[str]) -> None:
    """A DaemonSet must not move to an image that only the selected hosts have been given."""
    settings = world.inventory.settings
    if settings.image_registry or set(hosts) <= set(world.inventory.selected):
        return
    for live in drift.owned_by(step, world.cluster.objects).values():
        if live["kind"] == "DaemonSet":
            running = live["spec"]["template"]["spec"]["containers"][0]["image"]
            if running != images.reference(settings):
                raise InputError(
                    f"{drift.title(live)} runs {running}, which is not this gpuwright's image. "
                    "Every node needs the new one first: run apply once without --limit."
                )


def _converge(world: World, step: str, what: str, on_nodes: Sequence[str] | None, harm: str = "") -> Planned:
    settings = world.inventory.settings
    wanted = {drift.title(item): item for item in objects(step, settings)}
    live = drift.owned_by(step, world.cluster.objects)
    diffs = {name: text for name, item in wanted.items() if (text := drift.object_diff(item, live.get(name)))}
    if diffs:
        workloads = [name for name in diffs if wanted[name]["kind"] in _WORKLOAD_KINDS]
        restarts = any(
            drift.object_diff(
                {**drift.reference(wanted[name]), "spec": {"template": wanted[name]["spec"]["template"]}},
                live[name],
            )
            for name in workloads
            if name in live
        )
        actions: list[Action] = [ApplyObjects([wanted[name] for name in diffs])]
        actions += [AwaitPods(wanted[name], on_nodes) for name in workloads]
        yield Change(
            f"{'update' if live.keys() & wanted.keys() else 'roll out'} {what}",
            "".join(diffs.values()),
            actions,
            Disruption.RESTART if restarts else Disruption.NONE,
            [harm] if restarts and harm else [],
        )
    token = drift.title(gateway.token_secret(settings)) if settings.gateway else None
    if stale := [item for name, item in live.items() if name not in wanted and name != token]:
        stops = any(item["kind"] in _WORKLOAD_KINDS for item in stale)
        yield Change(
            f"delete what {what} no longer needs",
            "".join(diff(drift.title(item), drift.as_yaml(drift.reference(item)), None) for item in stale),
            [DeleteObjects([drift.reference(item) for item in stale])],
            warnings=[harm] if stops and harm else [],
        )
