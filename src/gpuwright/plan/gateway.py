"""The shared Jupyter gateway."""

from collections.abc import Iterable, Sequence

from gpuwright.errors import InputError
from gpuwright.objects import gateway, users
from gpuwright.objects.common import KubeObject
from gpuwright.plan import drift, parking, workloads
from gpuwright.plan.model import ApplyObjects, Change, Note, Planned, World, diff
from gpuwright.settings import Settings
from gpuwright.settings.pods import PodKeys


def plan(world: World) -> Planned:
    settings = world.inventory.settings
    if not world.inventory.covers_cluster:
        return
    if settings.gateway and parking.has_no_worker(world.inventory, world.cluster.nodes):
        yield Note("No worker is running, so the gateway is left for an apply when one is.")
        return
    if settings.gateway:
        for name, kernel in settings.kernels.items():
            require_orion(f"The kernel {name}", [kernel], world.cluster.nodes)
        yield from plan_namespace(settings, world.cluster.namespaces)
        yield from _token(world)
    yield from workloads.converge(world, "gateway", None)


def require_orion(about: str, askers: Iterable[PodKeys], nodes: Sequence[KubeObject]) -> None:
    offered = any(node["status"].get("allocatable", {}).get(users.ORION_GPU, "0") != "0" for node in nodes)
    if not offered and any(asker.orion for asker in askers):
        raise InputError(
            f"{about} asks OrionX for its GPU, but no node offers {users.ORION_GPU}. OrionX is a commercial "
            "product that gpuwright does not install. Ask for a share instead."
        )


def plan_namespace(settings: Settings, existing: Sequence[str]) -> Planned:
    if settings.namespace not in existing:
        namespace = gateway.namespace(settings)
        yield Change(
            f"create the namespace {settings.namespace}",
            drift.object_diff(namespace, None),
            [ApplyObjects([namespace])],
            found={"objects": {drift.title(namespace): None}},
        )


def _token(world: World) -> Planned:
    secret = gateway.token_secret(world.inventory.settings)
    live = drift.owned_by("gateway", world.cluster.objects).get(drift.title(secret), {})
    if gateway.TOKEN_KEY not in live.get("data", {}):
        yield Change(
            "generate the gateway's token",
            diff(drift.title(secret), None, "(a random value, unless the Secret has one already)"),
            [workloads.ensure_token(secret)],
            found={"objects": {drift.title(secret): None}},
        )
