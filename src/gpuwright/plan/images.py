"""Our own image: loaded onto each node that lacks it, or pushed to the operator's registry."""

import functools
import re
from collections.abc import Sequence

from gpuwright.errors import InputError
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


def require_local_images(world: World, workloads: Sequence[KubeObject]) -> None:
    """Refuse workloads that run an image loaded over SSH, if the API server makes every pod pull."""
    containers = [one for item in workloads for one in item["spec"]["template"]["spec"]["containers"]]
    if not any(one.get("imagePullPolicy") == "Never" for one in containers):
        return
    for pod in world.pods():
        if "AlwaysPullImages" in _admission_plugins(pod):
            raise InputError(
                f"{pod['metadata']['name']} has the admission plugin AlwaysPullImages, so no pod can run an "
                "image that was loaded onto its node. Set gpuwright_image_registry to a registry that the "
                "controller can push to and the nodes can pull from."
            )


def _admission_plugins(pod: KubeObject) -> list[str]:
    """Return the plugins that a kube-apiserver's pod turns on. Any other pod has none."""
    about = pod["metadata"]
    if (about.get("namespace"), about.get("labels", {}).get("component")) != (
        "kube-system",
        "kube-apiserver",
    ):
        return []
    server = pod["spec"]["containers"][0]
    line = " ".join([*server.get("command", ()), *server.get("args", ())])
    return ",".join(re.findall(r"--enable-admission-plugins[= ](\S+)", line)).split(",")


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
