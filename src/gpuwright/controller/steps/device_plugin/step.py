"""Runs the device plugin and the node agent, and NVIDIA's plugin on nodes that do not share."""

from collections.abc import Iterable, Sequence

from gpuwright.controller.config.inventory.model import Inventory, Target
from gpuwright.controller.planning import (
    harm,
    modes,
    nodes,
    own_image,
    takeover,
    trial_objects,
)
from gpuwright.controller.planning.component import Component
from gpuwright.controller.planning.model import World
from gpuwright.controller.planning.step import RenderInput, StepDoc
from gpuwright.controller.planning.survey import GPUSHARE_PLUGIN
from gpuwright.controller.planning.undo_scope import Scope, found_before
from gpuwright.controller.steps.device_plugin import nvidia_plugin
from gpuwright.controller.steps.device_plugin.node_agent import node_agent_objects
from gpuwright.controller.steps.device_plugin.objects import device_plugin_objects
from gpuwright.shared import names
from gpuwright.shared.changes import Planned
from gpuwright.shared.errors import InputError
from gpuwright.shared.kube.objects import KubeObject


def _served_by_nvidia(inventory: Inventory | None) -> dict[int, list[Target]]:
    """Return the entries that get NVIDIA's plugin, by their pods per card."""
    found: dict[int, list[Target]] = {}
    for one in inventory.entries.values() if inventory else ():
        if one.gpu is not False and not one.settings.shares:
            found.setdefault(modes.pods_per_card(one.settings), []).append(one)
    return found


def _can_take_mounts(entries: Sequence[Target]) -> bool:
    """Tell whether we make these entries accept mounts. NVIDIA's plugin cannot send the variable too."""
    groups = [one.name for one in entries if one.settings.node_selector]
    if groups and len(groups) < len(entries):
        raise InputError(
            f"gpuwright_require_booking cannot be set on the nodes of {groups[0]}, since gpuwright does "
            "not log in to them, and they share NVIDIA's device plugin with hosts. "
            "Turn it off, or use another mode."
        )
    return not groups


def _refuse_partial_switch(world: World, live: Iterable[KubeObject]) -> None:
    """Raise InputError if NVIDIA's plugin would grant in another way on hosts that --limit omits."""
    inventory = world.inventory
    for count, entries in _served_by_nvidia(inventory).items():
        left_out = {one.name for one in entries} - {*inventory.selected_entries, *inventory.asleep}
        by_mounts = inventory.settings.require_booking and _can_take_mounts(entries)
        for item in live:
            is_its_config = (item["kind"], item["metadata"]["name"]) == (
                "ConfigMap",
                nvidia_plugin.name_for(count),
            )
            if left_out and is_its_config and by_mounts != nvidia_plugin.grants_by_mounts(item):
                raise InputError(
                    f"A change of gpuwright_require_booking must reach {harm.listed(sorted(left_out))} "
                    "before NVIDIA's device plugin does. Run apply once without --limit."
                )


class DevicePlugin(Component):
    name = "device_plugin"
    title = "the device plugin"

    def build(self, given: RenderInput) -> list[KubeObject]:
        settings = given.settings
        image, policy = own_image.reference(settings), own_image.pull_policy(settings)
        plugin = device_plugin_objects(
            image=image,
            pull_policy=policy,
            kubelet_dir=settings.kubelet_dir,
            unit_mib=settings.share_unit_mib,
            excluded=settings.excluded_cards,
            smi_timeout=settings.smi_timeout,
            by_mounts=settings.require_booking,
            library=settings if given.uses_limit_library else None,
        )
        wanted = [trial_objects.priority_class(), *node_agent_objects(settings, image, policy), *plugin]
        for count, entries in sorted(_served_by_nvidia(given.inventory).items()):
            by_mounts = settings.require_booking and _can_take_mounts(entries)
            wanted += nvidia_plugin.nvidia_plugin_objects(settings.nvidia_plugin_image, count, by_mounts)
        return wanted

    def plan(self, world: World) -> Planned:
        machines = [machine for machine in world.machines if machine.is_gpu_node]
        if not (machines or world.inventory.selected_groups or world.inventory.skipped):
            return
        for machine in machines:
            kubelet = machine.survey.kubelet
            if kubelet and kubelet.root.rstrip("/") != machine.settings.kubelet_dir:
                raise InputError(
                    f"{machine.name}: its kubelet's root is {kubelet.root}. "
                    "Set gpuwright_kubelet_dir to that."
                )
        yield from takeover.plan_plugin(world)
        runs_on = [name for name, target in world.inventory.targets.items() if target.gpu is not False]
        live = self.live(world).values()
        ours = [item for item in live if not item["metadata"]["name"].startswith(nvidia_plugin.PREFIX)]
        own_image.refuse_partial_upgrade(world, ours, runs_on)
        _refuse_partial_switch(world, live)
        selected = nodes.selected_names(world.inventory, machines, world.cluster.nodes)
        yield from self.converge(world, sorted(selected))

    def warnings(self, world: World, wanted: Sequence[KubeObject]) -> list[str]:
        return modes.check_unit(world, wanted)

    def describe_deletion(self, workloads: Sequence[KubeObject]) -> tuple[str, list[str]]:
        agent_alone = [item["metadata"]["name"] for item in workloads] == [names.NODE_AGENT]
        return "the node agent" if agent_alone else self.title, []

    def restore(self, scope: Scope, world: World) -> Planned:
        yield from super().restore(scope, world)
        if scope.everything or found_before(scope.in_cluster(world, self.name), "parked"):
            yield from takeover.plan_return(world, GPUSHARE_PLUGIN)


DEVICE_PLUGIN = DevicePlugin().step(
    StepDoc(
        "Roll out the device plugin",
        touches=[
            "The DaemonSets `gpuwright-device-plugin` and `gpuwright-node-agent` in `kube-system`, with "
            "their accounts and roles",
            "A DaemonSet with NVIDIA's plugin, for nodes in the modes `exclusive` and `time_slicing`",
            "With the limit library, the plugin's folder `/var/lib/gpuwright-limits` on each sharing node",
            "The PriorityClass `gpuwright-verify`",
            "Alibaba's gpushare plugin, if it is there, which is switched off",
        ],
        disruption="An update restarts the plugin. Running pods keep their cards.",
        undo="The objects are restored or deleted, and Alibaba's plugin is switched on again.",
    ),
    findings=("unknown_node",),
)
