"""Our own image: loaded onto each node that lacks it, or pushed to the operator's registry."""

import functools

from gpuwright.images import image_tag
from gpuwright.objects.common import KubeObject
from gpuwright.plan import support
from gpuwright.plan.model import Change, LoadImage, Planned, PushImage, Record, World, diff
from gpuwright.settings import Settings
from gpuwright.survey import LOCAL_REPOSITORY, Machine

# It reads every shipped file, and each host asks for it.
_tag = functools.cache(image_tag)


def reference(settings: Settings) -> str:
    repository = f"{settings.image_registry}/gpuwright" if settings.image_registry else LOCAL_REPOSITORY
    return f"{repository}:{_tag(settings.base_image)}"


def pull_policy(settings: Settings) -> str:
    return "IfNotPresent" if settings.image_registry else "Never"


def architectures(nodes: list[KubeObject]) -> list[str]:
    return sorted({node["status"]["nodeInfo"]["architecture"] for node in nodes} & {"amd64", "arm64"})


def plan(machine: Machine) -> Planned:
    runtime, wanted = machine.kubelet_runtime, reference(machine.settings)
    needed = machine.is_gpu or machine.target.control_plane
    if needed and runtime and not machine.settings.image_registry and wanted not in runtime.images:
        load = LoadImage(
            wanted, support.architecture(machine), runtime.model_dump(include={"kind", "address"})
        )
        yield Change(
            f"load gpuwright's image into {runtime.kind}",
            diff("images", "", wanted),
            [Record({"image": wanted}), load],
        )


def plan_push(world: World) -> Planned:
    if world.cluster.image_pushed is False:
        wanted = reference(world.inventory.settings)
        push = PushImage(wanted, architectures(world.cluster.nodes))
        yield Change("push gpuwright's image", diff("images", "", wanted), [push])
