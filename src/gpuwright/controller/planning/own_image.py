"""The name and pull policy of gpuwright's own image, and when pods cannot use it."""

import functools
import re
from collections.abc import Iterable, Sequence

from gpuwright.controller.config.settings import Settings
from gpuwright.controller.formats.oci.sources import image_tag
from gpuwright.controller.planning.model import World
from gpuwright.controller.planning.survey import LOCAL_REPOSITORY
from gpuwright.shared.errors import InputError
from gpuwright.shared.kube import drift
from gpuwright.shared.kube.objects import KubeObject

# Cached, because it reads every shipped file and is called for each host.
_tag = functools.cache(image_tag)


def reference(settings: Settings) -> str:
    repository = f"{settings.image_registry}/gpuwright" if settings.image_registry else LOCAL_REPOSITORY
    return f"{repository}:{_tag(settings.base_image)}"


def pull_policy(settings: Settings) -> str:
    return "IfNotPresent" if settings.image_registry else "Never"


def require_local_images(world: World, workloads: Sequence[KubeObject]) -> None:
    """Raise InputError if a workload runs an image loaded over SSH and the API server forces pulls."""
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


def refuse_partial_upgrade(world: World, live: Iterable[KubeObject], hosts: Sequence[str]) -> None:
    """Raise InputError if workloads would get a new image that --limit keeps from some of their ``hosts``."""
    settings = world.inventory.settings
    if settings.image_registry or set(hosts) <= {*world.inventory.selected, *world.inventory.asleep}:
        return
    for item in live:
        if template := item.get("spec", {}).get("template"):
            running = template["spec"]["containers"][-1]["image"]
            if running != reference(settings):
                raise InputError(
                    f"{drift.title(item)} runs {running}, which is not this gpuwright's image. "
                    "Every node needs the new one first: run apply once without --limit."
                )
