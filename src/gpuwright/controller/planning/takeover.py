"""Takes over from Alibaba's gpushare. Its workloads are switched off, not deleted, so undo restores them."""

from gpuwright.controller.planning import harm
from gpuwright.controller.planning.model import World
from gpuwright.controller.planning.survey import GPUSHARE_EXTENDER, GPUSHARE_PLUGIN
from gpuwright.shared import names
from gpuwright.shared.changes import Action, Change, Disruption, Planned, diff
from gpuwright.shared.errors import InputError
from gpuwright.shared.gpu.shares import share_of
from gpuwright.shared.kube import drift
from gpuwright.shared.kube.actions import AwaitNoPods, PatchObject
from gpuwright.shared.kube.objects import KubeObject

# A node selector that no Node matches.
PARKED = "gpuwright.io/replaced"


def find(world: World, name: str) -> KubeObject | None:
    return next((item for item in world.cluster.foreign if item["metadata"]["name"] == name), None)


def is_parked(workload: KubeObject) -> bool:
    selector = workload["spec"]["template"]["spec"].get("nodeSelector", {})
    return PARKED in selector or PARKED in workload["metadata"].get("annotations", {})


def plan_plugin(world: World) -> Planned:
    for found in world.cluster.daemon_sets:
        if found["name"] != GPUSHARE_PLUGIN and any("gpushare-plugin" in image for image in found["images"]):
            raise InputError(
                f"The DaemonSet {found['namespace']}/{found['name']} runs Alibaba's gpushare plugin, "
                "which serves the same resource as ours. Delete it first."
            )
    plugin = find(world, GPUSHARE_PLUGIN)
    if plugin is None or is_parked(plugin):
        return
    if world.inventory.limited:
        raise InputError(
            "Alibaba's gpushare runs here, and is taken over on all nodes at once. Drop --limit."
        )
    _refuse_unsafe(world, plugin)
    patch = {"spec": {"template": {"spec": {"nodeSelector": {PARKED: "true"}}}}}
    actions: list[Action] = [PatchObject(drift.reference(plugin), patch), AwaitNoPods(plugin)]
    yield _switch_off(plugin, "device plugin", f"nodeSelector: {PARKED}=true", actions)


def _refuse_unsafe(world: World, plugin: KubeObject) -> None:
    container = plugin["spec"]["template"]["spec"]["containers"][0]
    if "MiB" in " ".join([*container.get("command", ()), *container.get("args", ())]):
        raise InputError(
            f"Alibaba's gpushare counts {names.GPU_MEM} in MiB here, a finer unit than gpuwright has."
        )
    several = {
        node["metadata"]["name"]
        for node in world.cluster.nodes
        if node["status"].get("capacity", {}).get(names.GPU_COUNT, "1") != "1"
    }
    shares = [
        share
        for pod in world.cluster.gpushare_pods
        if (share := share_of(pod)) and share.size.units and share.node in several
    ]
    if shares:
        raise InputError(
            "Alibaba's gpushare ignores the kubelet's device IDs, which gpuwright uses to track cards. "
            "So its pods on nodes with several cards would be counted against the wrong card. Let "
            f"these end first: {harm.listed([f'{share.namespace}/{share.name}' for share in shares])}."
        )


def plan_extender(world: World) -> Planned:
    """Plan to switch off Alibaba's extender. Call this only after no scheduler uses it any more."""
    extender = find(world, GPUSHARE_EXTENDER)
    if extender is not None and not is_parked(extender):
        replicas = str(extender["spec"].get("replicas", 1))
        patch = {"metadata": {"annotations": {PARKED: replicas}}, "spec": {"replicas": 0}}
        yield _switch_off(
            extender, "extender", "replicas: 0", [PatchObject(drift.reference(extender), patch)]
        )


def _switch_off(workload: KubeObject, what: str, line: str, actions: list[Action]) -> Change:
    return Change(
        f"switch off Alibaba's gpushare {what}",
        diff(drift.title(workload), "", line),
        actions,
        Disruption.RESTART,
        previous_state={"parked": {workload["metadata"]["name"]: True}},
    )


def plan_return(world: World, name: str) -> Planned:
    """Plan to switch one of Alibaba's workloads on again."""
    workload = find(world, name)
    if workload is None or not is_parked(workload):
        return
    patch: KubeObject = {"spec": {"template": {"spec": {"nodeSelector": {PARKED: None}}}}}
    if name == GPUSHARE_EXTENDER:
        replicas = int(workload["metadata"]["annotations"][PARKED])
        patch = {"metadata": {"annotations": {PARKED: None}}, "spec": {"replicas": replicas}}
    yield Change(
        f"switch Alibaba's {name} on again",
        diff(drift.title(workload), PARKED, ""),
        [PatchObject(drift.reference(workload), patch)],
    )
