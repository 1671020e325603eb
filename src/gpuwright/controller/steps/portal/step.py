"""Runs the portal."""

from collections.abc import Sequence

from gpuwright.controller.planning import own_image, single_service
from gpuwright.controller.planning.component import Component
from gpuwright.controller.planning.model import World
from gpuwright.controller.planning.step import RenderInput, StepDoc
from gpuwright.controller.planning.workspace_defaults import defaults_of
from gpuwright.controller.steps.portal.objects import portal_objects
from gpuwright.controller.steps.portal.rights import STEP
from gpuwright.shared import names
from gpuwright.shared.changes import Note, Planned
from gpuwright.shared.kube import drift
from gpuwright.shared.kube.objects import KubeObject


class Portal(Component):
    name = STEP
    title = "the portal"
    kinds = ("Ingress",)

    def build(self, given: RenderInput) -> list[KubeObject]:
        return portal_objects(defaults_of(given.settings)) if given.settings.portal else []

    def plan(self, world: World) -> Planned:
        settings = world.inventory.settings
        if not world.inventory.covers_cluster:
            return
        if settings.portal and not single_service.has_place(world):
            yield Note("No node that could run the portal is up, so it is left for an apply when one is.")
            return
        if settings.portal:
            own_image.refuse_partial_upgrade(world, self.live(world).values(), list(world.inventory.targets))
            yield from single_service.plan_volume(world, names.PORTAL, "the portal's keys and log", "1Gi")
        yield from self.converge(world)

    def warnings(self, world: World, wanted: Sequence[KubeObject]) -> list[str]:
        live = self.live(world)
        pairs = [(item, live.get(drift.title(item))) for item in wanted if item["kind"] == "Deployment"]
        if any(running and drift.pods_differ(item, running) for item, running in pairs):
            return ["SSH sessions through the portal end. Notebooks reconnect, and running work goes on."]
        return []

    def describe_deletion(self, workloads: Sequence[KubeObject]) -> tuple[str, list[str]]:
        return self.title, [
            "Workspaces and jobs go on. People's keys and the log stay on the portal's volume."
        ]


PORTAL = Portal().step(
    StepDoc(
        "Roll out the portal",
        touches=[
            f"With `gpuwright_portal`, the Deployment `{names.PORTAL}` in `kube-system`, with its Services, "
            "ConfigMap, account, roles and volume",
            "Its role in each team's namespace",
        ],
        disruption="An update ends the SSH sessions that pass through the portal. Running work goes on.",
        undo="The objects are restored or deleted. Its volume stays, with people's keys and the log.",
    ),
    render_note=lambda settings: (
        f"The portal also needs the claim kube-system/{names.PORTAL}." * settings.portal
    ),
    checks=("portal",),
)
