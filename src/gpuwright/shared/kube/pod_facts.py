"""What kind of pod this is, and what it asks for."""

from gpuwright.shared import names
from gpuwright.shared.kube.objects import COMPONENT_LABEL, KubeObject


def name_of(item: KubeObject) -> str:
    return "/".join(filter(None, (item["metadata"].get("namespace"), item["metadata"]["name"])))


def labels_of(item: KubeObject) -> dict[str, str]:
    return item["metadata"].get("labels") or {}


def annotations_of(item: KubeObject) -> dict[str, str]:
    return item["metadata"].get("annotations") or {}


def controller_of(pod: KubeObject) -> str | None:
    owners = pod["metadata"].get("ownerReferences") or ()
    return next((owner["kind"] for owner in owners if owner.get("controller")), None)


def component_of(pod: KubeObject) -> str | None:
    """Return the step that made the pod, or None if the pod is not gpuwright's."""
    labels = labels_of(pod)
    return labels.get(COMPONENT_LABEL) if labels.get(names.OWNER_LABEL) == names.OWNER else None


def belongs_to_node(pod: KubeObject) -> bool:
    """Tell whether this is a DaemonSet pod or a static pod, which exists only because its node does."""
    return controller_of(pod) in ("DaemonSet", "Node") or "kubernetes.io/config.mirror" in annotations_of(pod)


def is_leaving(pod: KubeObject) -> bool:
    return "deletionTimestamp" in pod["metadata"]


def is_demand(pod: KubeObject) -> bool:
    """Tell whether a machine may be started for the pod. `verify` has a pod that is meant never to fit."""
    held_back = is_leaving(pod) or pod["spec"].get("schedulingGates")
    return not (held_back or belongs_to_node(pod) or component_of(pod) == "verify")


def containers_of(pod: KubeObject) -> list[KubeObject]:
    return [*(pod["spec"].get("initContainers") or ()), *pod["spec"]["containers"]]


def claims_of(pod: KubeObject) -> set[str]:
    """Return the names of the claims that a pod mounts."""
    sources = (volume.get("persistentVolumeClaim") for volume in pod["spec"].get("volumes") or ())
    return {source["claimName"] for source in sources if source}


def _asked(container: KubeObject) -> dict[str, str]:
    resources = container.get("resources") or {}
    return {**(resources.get("limits") or {}), **(resources.get("requests") or {})}


def devices_of(pod: KubeObject) -> set[str]:
    """Return the extended resources that the pod asks for."""
    asked = (item for container in containers_of(pod) for item in _asked(container).items())
    return {name for name, amount in asked if "/" in name and str(amount) != "0"}


def wants_gpu(pod: KubeObject) -> bool:
    return any(name == names.GPU_MEM or name.startswith("nvidia.com/") for name in devices_of(pod))
