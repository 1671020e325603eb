"""The claims of the queue's data and of teams' folders. They are made once, and never deleted."""

from collections.abc import Sequence

from gpuwright.controller.planning.model import World
from gpuwright.controller.planning.service_objects import CONTROL_PLANE_LABELS
from gpuwright.shared import names
from gpuwright.shared.changes import Change, Note, Planned
from gpuwright.shared.errors import InputError
from gpuwright.shared.kube import drift, pods, volumes
from gpuwright.shared.kube.actions import ApplyObjects
from gpuwright.shared.kube.objects import KubeObject
from gpuwright.shared.kube.pod_facts import labels_of
from gpuwright.shared.workspaces import data
from gpuwright.shared.workspaces.defaults import WorkspaceDefaults
from gpuwright.shared.workspaces.home_state import Homes

_QUEUE_SIZE, _TEAM_SIZE = "20Gi", "100Gi"


def _creation(summary: str, objects: Sequence[KubeObject], warning: str = "") -> Change:
    text = "".join(drift.object_diff(item, None) for item in objects)
    return Change(summary, text, [ApplyObjects(objects)], warnings=[warning] * bool(warning))


def plan_queue_volume(world: World, settings: WorkspaceDefaults) -> Planned:
    known = Homes(settings.in_namespace("kube-system"), world.homes())
    if known.has_claim(names.QUEUE):
        return
    about, summary = (
        {"name": names.QUEUE, "namespace": "kube-system"},
        "create the volume for usage and job logs",
    )
    if storage_class := known.storage_class():
        yield _creation(
            summary, [volumes.claim(about, _QUEUE_SIZE, "ReadWriteOnce", storageClassName=storage_class)]
        )
        return
    node, path = _steadiest(world), f"{settings.home_dir}/kube-system/{names.QUEUE}"
    claim = volumes.claim(about, _QUEUE_SIZE, "ReadWriteOnce", storageClassName="", volumeName=names.QUEUE)
    warning = (
        f"With no storage class it is {path} on {node['metadata']['name']}. No job starts while that is down."
    )
    yield _creation(summary, [volumes.folder({"name": names.QUEUE}, claim, node, path), claim], warning)


def _steadiest(world: World) -> KubeObject:
    """Return a node that has our image and stays on: a control plane, or else a node in no pool."""

    def rank(node: KubeObject) -> tuple[bool, ...]:
        labels = labels_of(node)
        has_image = names.MODEL_LABEL in labels or bool(world.inventory.settings.image_registry)
        is_control_plane = any(key in labels for key in CONTROL_PLANE_LABELS)
        return pods.is_ready(node), is_control_plane, names.POOL_LABEL not in labels, has_image

    if not world.cluster.nodes:
        raise InputError("The cluster has no Node on which the queue could keep its data.")
    return max(world.cluster.nodes, key=rank)


def plan_folders(world: World, settings: WorkspaceDefaults) -> Planned:
    """Plan a team's folder on shared storage, and name the operator's own claims that are missing."""
    known = Homes(settings, world.homes())
    for mount in data.mounts(settings):
        if not mount.source.claim or known.has_claim(mount.source.claim):
            continue
        if not mount.is_ours:
            yield Note(
                f"Make the claim {mount.source.claim} in the namespace {settings.namespace}. Until then, no "
                f"new workspace or job starts there, because it would lack {mount.path}."
            )
        elif storage_class := known.storage_class():
            about = {"name": mount.source.claim, "namespace": settings.namespace}
            claim = volumes.claim(about, _TEAM_SIZE, "ReadWriteMany", storageClassName=storage_class)
            yield _creation(f"create the folder of the team {settings.team}", [claim])
        else:
            raise InputError("gpuwright_home_shared needs a storage class. Set gpuwright_home_storage_class.")
