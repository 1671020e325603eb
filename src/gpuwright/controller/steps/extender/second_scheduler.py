"""gpuwright's own scheduler, which is used instead of patching the control plane's scheduler."""

import re

from gpuwright.controller.config.settings import Settings
from gpuwright.controller.formats.edits import scheduler_pod
from gpuwright.controller.formats.edits.scheduler_pod import kubernetes_of
from gpuwright.controller.planning import own_image
from gpuwright.controller.planning.model import World
from gpuwright.controller.steps.extender.objects import extender_container
from gpuwright.controller.steps.extender.second_scheduler_objects import second_scheduler_objects
from gpuwright.shared import names
from gpuwright.shared.errors import InputError
from gpuwright.shared.kube import drift
from gpuwright.shared.kube.objects import KubeObject

_VERSION = re.compile(r"v?(\d+)\.(\d+)(\.\d+)?")


def objects(settings: Settings, cluster_version: str | None, mixed: bool = False) -> list[KubeObject]:
    image, version = image_for(settings.scheduler_image, cluster_version)
    port = settings.extender_port
    extender = extender_container(
        own_image.reference(settings),
        own_image.pull_policy(settings),
        port,
        settings.placement,
        bool(settings.teams),
    )
    return second_scheduler_objects(
        image, version, extender, port, bool(settings.image_registry), mixed, bool(settings.teams)
    )


def image_for(image: str, cluster_version: str | None) -> tuple[str, tuple[int, int]]:
    """Return the scheduler's image and version. An image without a tag gets the cluster's version.

    A vendor's suffix on that version is dropped, because the stock image's tag has none.
    """
    name, pinned, _ = image.partition("@")
    tag = name.rpartition("/")[2].partition(":")[2]
    found = _VERSION.match(tag or ("" if pinned else cluster_version or ""))
    if not found:
        raise InputError(
            f"gpuwright_scheduler_image: {image} does not give the scheduler's version, which its "
            "configuration depends on. Add a tag such as v1.34.3."
        )
    version, served = kubernetes_of(int(found[1]), int(found[2])), _VERSION.match(cluster_version or "")
    if version < scheduler_pod.OLDEST:
        raise InputError(f"The second scheduler would be {found[0]}; gpuwright supports 1.21 and later.")
    if served and int(served[2]) - version[1] not in (0, 1):
        raise InputError(
            f"gpuwright_scheduler_image is {found[0]}, and the cluster {cluster_version}. A scheduler has "
            "the API server's minor version or the one before. Without a tag, it follows the cluster."
        )
    return (image if tag else f"{image}:{found[0]}"), version


def require_every_patched_host(world: World) -> None:
    """Raise InputError if the extender's DaemonSet exists and the run does not cover every control plane.

    The second scheduler replaces that DaemonSet, so no scheduler may keep calling it.
    """
    live = drift.owned_by("extender", world.cluster.objects).values()
    selected = set(world.inventory.control_planes) & set(world.inventory.selected)
    if any(item["kind"] == "DaemonSet" for item in live) and not (
        selected and len(selected) == len(world.inventory.control_planes)
    ):
        raise InputError(
            f"The control plane's schedulers are patched, and {names.SECOND_SCHEDULER} replaces that patch. "
            "Run apply once with every control plane in the inventory and within --limit."
        )
