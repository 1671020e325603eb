"""A service with one pod and a volume, such as the queue or the portal. The volume is never deleted."""

from collections.abc import Sequence

from gpuwright.controller.planning.model import World
from gpuwright.controller.planning.service_objects import CONTROL_PLANE_LABELS, confinement
from gpuwright.controller.planning.workspace_defaults import defaults_of
from gpuwright.shared import names
from gpuwright.shared.changes import Change, Planned
from gpuwright.shared.errors import InputError
from gpuwright.shared.kube import drift, pods, volumes
from gpuwright.shared.kube.actions import ApplyObjects
from gpuwright.shared.kube.objects import NAME_LABEL, KubeObject, labels, metadata, on_any_of
from gpuwright.shared.kube.pod_facts import labels_of
from gpuwright.shared.workspaces import asking, users, workspace_pod
from gpuwright.shared.workspaces.defaults import WorkspaceDefaults
from gpuwright.shared.workspaces.home_state import Homes

DATA = "/data"
_NAMESPACE = "kube-system"


def single_service(
    name: str,
    settings: WorkspaceDefaults,
    container: KubeObject,
    more_volumes: Sequence[KubeObject] = (),
    *,
    component: str,
) -> KubeObject:
    """Return a Deployment that never has two pods, and may run on a control plane."""
    taints = (f"{key}:NoSchedule" for key in (*CONTROL_PLANE_LABELS, names.UNVERIFIED_TAINT))
    places = {"affinity": on_any_of([*CONTROL_PLANE_LABELS, names.MODEL_LABEL])}
    own = {
        "name": name.rpartition("-")[2],
        "image": settings.own_image,
        "imagePullPolicy": settings.own_image_pull_policy,
        "volumeMounts": [{"name": "data", "mountPath": DATA}, *container.get("volumeMounts", ())],
    }
    pod = {
        "serviceAccountName": name,
        "enableServiceLinks": False,
        "priorityClassName": "system-cluster-critical",
        "tolerations": asking.tolerations(settings, *taints),
        **({} if settings.own_image_in_registry else places),
        "securityContext": users.IDENTITY,
        "initContainers": [workspace_pod.hand_over("hand-over", settings, "data", DATA)],
        "containers": [{**container, **own, **confinement()}],
        "volumes": [{"name": "data", **volumes.by_claim(name)}, *more_volumes],
    }
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": metadata(name, _NAMESPACE, component=component),
        "spec": {
            "replicas": 1,
            "strategy": {"type": "Recreate"},
            "selector": {"matchLabels": {NAME_LABEL: name}},
            "template": {"metadata": {"labels": {NAME_LABEL: name, **labels(component)}}, "spec": pod},
        },
    }


def creation(summary: str, objects: Sequence[KubeObject]) -> Change:
    """Return the change that makes objects which hold data. They are not ours, so nothing deletes them."""
    return Change(
        summary, "".join(drift.object_diff(item, None) for item in objects), [ApplyObjects(objects)]
    )


def plan_volume(world: World, name: str, purpose: str, size: str) -> Planned:
    settings = defaults_of(world.inventory.settings)
    known, about = (
        Homes(settings.in_namespace(_NAMESPACE), world.homes()),
        {"name": name, "namespace": _NAMESPACE},
    )
    if known.has_claim(name):
        return
    if storage_class := known.storage_class():
        claim = volumes.claim(about, size, "ReadWriteOnce", storageClassName=storage_class)
        yield creation(f"create a volume for {purpose}", [claim])
        return
    if not world.cluster.nodes:
        raise InputError(f"The cluster has no Node that could store {purpose}.")
    node, path = max(world.cluster.nodes, key=_steadiness), f"{settings.home_dir}/{_NAMESPACE}/{name}"
    claim = volumes.claim(about, size, "ReadWriteOnce", storageClassName="", volumeName=name)
    summary = f"keep {purpose} in {path} on {node['metadata']['name']}"
    yield creation(summary, [volumes.folder({"name": name}, claim, node, path), claim])


def has_place(world: World) -> bool:
    """Tell whether any node is not parked. In a managed cluster, they all can be."""
    return any(names.PARKED not in labels_of(node) for node in world.cluster.nodes)


def _steadiness(node: KubeObject) -> tuple[bool, ...]:
    """Prefer a node that stays on and has our image: a control plane, or else a GPU node in no pool."""
    own = labels_of(node)
    is_control_plane = any(key in own for key in CONTROL_PLANE_LABELS)
    return pods.is_ready(node), is_control_plane, names.POOL_LABEL not in own, names.MODEL_LABEL in own
