"""Chooses the device plugin that serves a Node, and switches plugins without allocating a card twice."""

from collections.abc import Collection, Iterable, Mapping

from gpuwright.controller.config.settings import Settings
from gpuwright.controller.planning import harm, service_objects
from gpuwright.controller.planning.model import DropCapacity, RequireIdle, World
from gpuwright.shared import names
from gpuwright.shared.changes import Action
from gpuwright.shared.errors import InputError
from gpuwright.shared.gpu.cards import CARDS_ANNOTATION, UNIT_MIB
from gpuwright.shared.gpu.shares import granted_cards
from gpuwright.shared.kube import drift
from gpuwright.shared.kube.actions import AwaitNoPods, PatchObject
from gpuwright.shared.kube.objects import KubeObject

Labels = Mapping[str, str | None]

LABELS = (names.MODE_LABEL, names.SHARE_LABEL, names.SLICES_LABEL, names.ENFORCEMENT_LABEL)
_SHARE = "share"


def resources(mode: str) -> list[str]:
    """Return the resources that a node offers in this mode."""
    both = [names.GPU_MEM, names.WHOLE_GPU]
    return {_SHARE: both[:1], names.ON_DEMAND_MODE: both[:1], names.MIXED_MODE: both}.get(mode, both[1:])


def pods_per_card(settings: Settings) -> int:
    """Return how many pods with nvidia.com/gpu a card takes, or 0 if the node does not offer that."""
    if settings.mode == "time_slicing":
        return settings.time_slices
    return int(names.WHOLE_GPU in resources(settings.mode))


def labels_for(settings: Settings) -> dict[str, str]:
    labels = {names.MODE_LABEL: settings.mode, names.SHARE_LABEL: "true" if settings.shares else "false"}
    if settings.shares and settings.enforcement != "off":
        labels[names.ENFORCEMENT_LABEL] = settings.enforcement
    return labels | ({names.SLICES_LABEL: str(count)} if (count := pods_per_card(settings)) else {})


def offer(labels: Labels) -> str | None:
    """Return which plugin these labels select: "share" for ours, or the pods per card for NVIDIA's.

    None means neither.
    """
    return {"true": _SHARE, "false": labels.get(names.SLICES_LABEL)}.get(labels.get(names.SHARE_LABEL) or "")


def selects(workload: KubeObject, labels: Labels) -> bool:
    return bool(workload["spec"]["template"]["spec"].get("nodeSelector", {}).items() <= labels.items())


def plugins(world: World) -> list[KubeObject]:
    owned = drift.owned_by("device_plugin", world.cluster.objects).values()
    return [item for item in owned if item["kind"] == "DaemonSet"]


def holders(pods: Iterable[KubeObject], resources: Collection[str], node: str | None = None) -> list[str]:
    """Return the names of these unfinished pods that hold one of the resources, on ``node`` or anywhere."""

    def holds(spec: KubeObject) -> bool:
        containers = [*spec.get("initContainers", ()), *spec["containers"]]
        limits = [container.get("resources", {}).get("limits", {}) for container in containers]
        placed = spec.get("nodeName") == node if node else "nodeName" in spec
        return placed and any(str(one.get(name, 0)) != "0" for one in limits for name in resources)

    return [f"{one['metadata']['namespace']}/{one['metadata']['name']}" for one in pods if holds(one["spec"])]


def busy_message(node: str, found: list[str]) -> str:
    """Return the error message for a Node whose cards are held by the pods in ``found``."""
    return (
        f"The Node {node} cannot change its mode while pods hold its cards, since the next device plugin "
        f"would hand them out again. Let these end, or drain the Node: {harm.listed(found)}."
    )


def switch(world: World, node: KubeObject, wanted: Labels) -> list[Action]:
    """Return the actions needed before the Node gets these labels. Raise InputError if pods hold cards."""
    name, present = node["metadata"]["name"], node["metadata"].get("labels", {})
    was_mixed, is_mixed = (labels.get(names.MODE_LABEL) == names.MIXED_MODE for labels in (present, wanted))
    was_on_demand, is_on_demand = (
        one.get(names.MODE_LABEL) == names.ON_DEMAND_MODE for one in (present, wanted)
    )
    # A share that is held all the time, and one that needs a lease, must never be on the same card.
    keeps_shares = offer(wanted) == _SHARE and was_on_demand == is_on_demand
    # From `share` to `mixed`, our plugin keeps running and only adds a resource.
    is_same_plugin = offer(wanted) == offer(present) and was_on_demand == is_on_demand
    if offer(wanted) is None or (is_same_plugin and is_mixed >= was_mixed):
        return []
    conflicting = [names.WHOLE_GPU] + [names.GPU_MEM] * (not keeps_shares)
    # Our own plugin adopts the pods that it has admitted before, for example after `remove`.
    pods = [pod for pod in world.pods() if not (is_mixed and keeps_shares and granted_cards(pod))]
    if found := holders(pods, conflicting, name):
        raise InputError(busy_message(name, found))
    if offer(present) is None:
        return []
    reference = drift.reference(node)
    closed = {names.SHARE_LABEL: "false", names.SLICES_LABEL: None}
    reopening = PatchObject(reference, {"metadata": {"labels": {key: present.get(key) for key in closed}}})
    return [
        PatchObject(reference, {"metadata": {"labels": closed}}),
        *(AwaitNoPods(plugin, name) for plugin in plugins(world) if selects(plugin, present)),
        # Check again now that the plugin is gone and no new pod can get a card.
        RequireIdle(name, conflicting, reopening),
        *withdrawal(node, present),
    ]


def withdrawal(node: KubeObject, labels: Labels) -> list[Action]:
    """Return the actions that remove what these labels' plugin published. Run them after its pod is gone."""
    name = node["metadata"]["name"]
    whole: list[Action] = [DropCapacity(name, [names.WHOLE_GPU])] if labels.get(names.SLICES_LABEL) else []
    if offer(labels) != _SHARE:
        return whole
    unpublish = PatchObject(drift.reference(node), {"metadata": {"annotations": {CARDS_ANNOTATION: None}}})
    return [unpublish, DropCapacity(name, [names.GPU_COUNT, names.GPU_MEM, names.GPU_PERCENT]), *whole]


def check_unit(world: World, wanted: Iterable[KubeObject]) -> list[str]:
    """Return warnings about a new share unit, or raise InputError if pods hold shares.

    With a new unit, the device IDs of running pods would stand for other amounts.
    """
    before, after = _unit_in(plugins(world)) or UNIT_MIB, _unit_in(wanted)
    if after in (None, before):
        return []
    if found := holders(world.pods(), [names.GPU_MEM]):
        raise InputError(
            f"The unit of {names.GPU_MEM} cannot change from {before} to {after} MiB while pods hold shares. "
            f"Stop these pods, or wait for them to end: {harm.listed(found)}."
        )
    return [f"In every manifest, one {names.GPU_MEM} will stand for {after} MiB, not for {before}."]


def _unit_in(items: Iterable[KubeObject]) -> int | None:
    for item in items:
        if (item["kind"], item["metadata"]["name"]) == ("DaemonSet", service_objects.DEVICE_PLUGIN):
            for argument in item["spec"]["template"]["spec"]["containers"][0]["args"]:
                if argument.startswith(service_objects.UNIT_FLAG):
                    return int(argument.removeprefix(service_objects.UNIT_FLAG))
    return None
