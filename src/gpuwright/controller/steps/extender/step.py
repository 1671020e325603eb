"""Runs the scheduler extender on each control plane, or a second scheduler with it as a sidecar."""

from gpuwright.controller.planning import nodes, own_image, service_objects
from gpuwright.controller.planning.component import Component
from gpuwright.controller.planning.model import World
from gpuwright.controller.planning.step import RenderInput, StepDoc
from gpuwright.controller.planning.undo_scope import Scope
from gpuwright.controller.steps.extender import second_scheduler
from gpuwright.controller.steps.extender.objects import extender_objects
from gpuwright.shared.changes import Note, Planned
from gpuwright.shared.errors import InputError
from gpuwright.shared.kube.objects import KubeObject


class Extender(Component):
    name = "extender"
    title = "the scheduler extender"

    def build(self, given: RenderInput) -> list[KubeObject]:
        settings = given.settings
        if settings.second_scheduler:
            return second_scheduler.objects(settings, given.version, given.has_mixed_nodes)
        return extender_objects(
            image=own_image.reference(settings),
            pull_policy=own_image.pull_policy(settings),
            port=settings.extender_port,
            placement=settings.placement,
            mixed=given.has_mixed_nodes,
            teams=bool(settings.teams),
        )

    def plan(self, world: World) -> Planned:
        hosts = [machine for machine in world.machines if machine.target.control_plane]
        if world.inventory.settings.second_scheduler:
            if world.inventory.covers_cluster:
                second_scheduler.require_every_patched_host(world)
                own_image.refuse_partial_upgrade(
                    world, self.live(world).values(), list(world.inventory.targets)
                )
                yield from self.converge(world)
            return
        if not hosts:
            if not world.inventory.control_planes:
                yield Note(
                    "The inventory has no control plane, so no scheduler will place pods by card. "
                    "gpuwright_second_scheduler runs one that does."
                )
            return
        own_image.refuse_partial_upgrade(world, self.live(world).values(), world.inventory.control_planes)
        known = [nodes.name_of(machine, world.cluster.nodes) for machine in hosts]
        if len(hosts) == len(world.inventory.control_planes):
            for node in world.cluster.nodes:
                name, present = node["metadata"]["name"], node["metadata"].get("labels", {})
                if name not in known and any(
                    label in present for label in service_objects.CONTROL_PLANE_LABELS
                ):
                    raise InputError(
                        f"The Node {name} is a control plane too, and its scheduler would place pods without "
                        "regard to cards whenever it leads. Add it to the control_plane group."
                    )
        yield from self.converge(world, known)

    def restore(self, scope: Scope, world: World) -> Planned:
        on_control_planes = any(item["kind"] == "DaemonSet" for item in self.live(world).values())
        if scope.everything and on_control_planes and not world.inventory.control_planes:
            raise InputError(
                "The inventory has no control plane, so the schedulers cannot be unhooked from the extender."
            )
        yield from super().restore(scope, world)


EXTENDER = Extender().step(
    StepDoc(
        "Roll out the scheduler extender",
        touches=[
            "The DaemonSet `gpuwright-extender` in `kube-system`, with its account and role",
            "With `gpuwright_second_scheduler`, a Deployment with a second scheduler instead",
        ],
        disruption="An update restarts the extender. Only the new pods that it places wait meanwhile.",
        undo="The objects are restored or deleted, after the schedulers have stopped calling the extender.",
    )
)
