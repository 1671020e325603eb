"""Runs the shared Jupyter gateway."""

from collections.abc import Sequence

from gpuwright.controller.config.settings import Settings
from gpuwright.controller.planning import (
    harm,
    parking,
)
from gpuwright.controller.planning.component import Component
from gpuwright.controller.planning.model import World
from gpuwright.controller.planning.step import RenderInput, StepDoc
from gpuwright.controller.planning.workspace_defaults import defaults_of
from gpuwright.shared.changes import Change, Note, Planned, diff
from gpuwright.shared.kube import drift, tokens
from gpuwright.shared.kube.objects import KubeObject
from gpuwright.shared.workspaces import gateway
from gpuwright.shared.workspaces.planning import plan_namespace, require_orion


class SharedGateway(Component):
    name = "gateway"
    title = "the Jupyter gateway"

    def build(self, given: RenderInput) -> list[KubeObject]:
        return gateway.gateway_objects(defaults_of(given.settings)) if given.settings.gateway else []

    def render(self, given: RenderInput) -> list[KubeObject]:
        if not given.settings.gateway:
            return []
        return [gateway.namespace(defaults_of(given.settings)), *self.objects(given)]

    def also_kept(self, settings: Settings) -> list[KubeObject]:
        return [gateway.token_secret(defaults_of(settings))] if settings.gateway else []

    def plan(self, world: World) -> Planned:
        settings = world.inventory.settings
        if not world.inventory.covers_cluster:
            return
        if settings.gateway and parking.has_no_worker(world.inventory, world.cluster.nodes):
            yield Note("No worker is running, so the gateway is left for an apply when one is.")
            return
        if settings.gateway:
            for name, kernel in settings.kernels.items():
                require_orion(f"The kernel {name}", [kernel], world.cluster.nodes)
            yield from plan_namespace(defaults_of(settings), world.cluster.namespaces)
            yield from self._plan_token(world)
        yield from self.converge(world)

    def _plan_token(self, world: World) -> Planned:
        secret = gateway.token_secret(defaults_of(world.inventory.settings))
        title = drift.title(secret)
        if tokens.TOKEN_KEY not in self.live(world).get(title, {}).get("data", {}):
            yield Change(
                "generate the gateway's token",
                diff(title, None, "(a random value, unless the Secret has one already)"),
                [tokens.ensure_token(secret)],
                previous_state={"objects": {title: None}},
            )

    def restart_harm(self, world: World) -> str:
        kernels = [
            f"{pod['metadata']['namespace']}/{pod['metadata']['name']}"
            for pod in world.pods()
            if "deletionTimestamp" not in pod["metadata"]
            for owner in pod["metadata"].get("ownerReferences", ())
            if owner["kind"] == "Pod" and owner["name"].startswith(f"{gateway.NAME}-")
        ]
        return f"Restarting the gateway stops its kernels: {harm.listed(kernels)}." if kernels else ""

    def describe_deletion(self, workloads: Sequence[KubeObject]) -> tuple[str, list[str]]:
        return self.title, ["Running kernels stop with the gateway that started them."]


def _render_note(settings: Settings) -> str:
    if not settings.gateway:
        return ""
    secret = f"{settings.namespace}/{gateway.NAME}"
    return f"The gateway also needs the Secret {secret}, with the key '{tokens.TOKEN_KEY}'."


GATEWAY = SharedGateway().step(
    StepDoc(
        "Roll out the Jupyter gateway",
        touches=[
            "The namespace `gpuwright_namespace`, if it does not exist",
            "The Deployment `gpuwright-gateway` there, with its Service, ConfigMap, token, account and role",
        ],
        disruption="An update stops the gateway's kernels. So it waits until none runs, unless you allow "
        "disruption.",
        undo="The objects are restored or deleted. The namespace is deleted only if it is empty.",
    ),
    render_note=_render_note,
    checks=("gateway",),
)
