"""A workspace's home: a volume claim that outlives it, and that no step owns."""

import hashlib

from gpuwright import names, pods
from gpuwright.cluster import Cluster, poll
from gpuwright.errors import GpuwrightError, InputError
from gpuwright.objects import users, workspace_pod
from gpuwright.objects.asking import GpuWish
from gpuwright.objects.common import KubeObject
from gpuwright.objects.workspace import HOME, Blueprint, object_name
from gpuwright.plan import drift, images, placing
from gpuwright.settings import Settings

_DEFAULT_CLASS = "storageclass.kubernetes.io/is-default-class"


def _volume_name(settings: Settings, name: str) -> str:
    return f"gpuwright-home.{settings.namespace}.{name}"


def find(cluster: Cluster, settings: Settings, name: str) -> tuple[KubeObject | None, KubeObject | None]:
    """Its claim, and its volume if that is a folder of our making."""
    claims, volumes = cluster.get_each(
        ("persistentvolumeclaim", object_name(name), "--namespace", settings.namespace),
        ("persistentvolume", _volume_name(settings, name)),
    )
    return next(iter(claims), None), next(iter(volumes), None)


def node_of(volume: KubeObject | None) -> str | None:
    return volume["metadata"].get("annotations", {}).get(names.HOME_NODE) if volume else None


def ensure(cluster: Cluster, blueprint: Blueprint) -> None:
    """Make the home unless it is there, once it is certain that the workspace could run where it lies."""
    settings = blueprint.settings
    claim, volume = find(cluster, settings, blueprint.name)
    if claim and "deletionTimestamp" in claim["metadata"]:
        raise GpuwrightError(
            f"{drift.title(claim)}, an earlier home, is being deleted. Try again after that."
        )
    node = placing.best_node(blueprint, *cluster.nodes_and_pods(), home_on=node_of(volume))
    if claim:
        return
    mode = "ReadWriteOnce"
    if volume is None and (storage_class := _storage_class(cluster, settings)):
        source = {"storageClassName": storage_class}
        mode = "ReadWriteMany" if settings.home_shared else mode
    else:
        source = {"storageClassName": "", "volumeName": _volume_name(settings, blueprint.name)}
        if volume:  # Its claim went with the namespace. The volume still names that one's uid.
            cluster.patch(volume, {"spec": {"claimRef": {"uid": None, "resourceVersion": None}}})
        else:
            cluster.create(_folder_volume(blueprint, node))
    size = volume["spec"]["capacity"]["storage"] if volume else blueprint.spec.home_size
    about = {"name": blueprint.object_name, "namespace": settings.namespace}
    cluster.create(
        {
            "apiVersion": "v1",
            "kind": "PersistentVolumeClaim",
            "metadata": {**about, "labels": {names.WORKSPACE_LABEL: blueprint.name}},
            "spec": {"accessModes": [mode], "resources": {"requests": {"storage": size}}, **source},
        }
    )


def _storage_class(cluster: Cluster, settings: Settings) -> str | None:
    found = {one["metadata"]["name"]: one["metadata"] for one in cluster.get("storageclasses")}
    if wanted := settings.home_storage_class:
        if wanted not in found:
            known = ", ".join(found) or "none"
            raise InputError(f"gpuwright_home_storage_class: there is no {wanted}. The cluster has {known}.")
        return wanted
    defaults = [
        name for name, one in found.items() if one.get("annotations", {}).get(_DEFAULT_CLASS) == "true"
    ]
    return max(defaults, key=lambda name: found[name]["creationTimestamp"], default=None)


def _folder_volume(blueprint: Blueprint, node: KubeObject) -> KubeObject:
    settings, about = blueprint.settings, node["metadata"]
    hostname = "kubernetes.io/hostname"
    there = {"key": hostname, "operator": "In", "values": [about["labels"][hostname]]}
    return {
        "apiVersion": "v1",
        "kind": "PersistentVolume",
        "metadata": {
            "name": _volume_name(settings, blueprint.name),
            "labels": {names.WORKSPACE_LABEL: blueprint.name},
            "annotations": {names.HOME_NODE: about["name"]},
        },
        "spec": {
            "capacity": {"storage": blueprint.spec.home_size},
            "accessModes": ["ReadWriteOnce"],
            "persistentVolumeReclaimPolicy": "Retain",
            "claimRef": {"namespace": settings.namespace, "name": blueprint.object_name},
            "hostPath": {
                "path": f"{settings.home_dir}/{settings.namespace}/{blueprint.name}",
                "type": "DirectoryOrCreate",
            },
            "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [there]}]}},
        },
    }


def erase(cluster: Cluster, settings: Settings, name: str) -> None:
    """Kubernetes would leave a folder's files on their node, so a pod empties it first."""
    claim, volume = find(cluster, settings, name)
    if volume and not claim:
        raise GpuwrightError(
            f"{drift.title(volume)} has lost its claim. Create the workspace again, and then delete it."
        )
    if volume:
        _wipe(cluster, settings, name, str(node_of(volume)))
    cluster.delete([drift.reference(item) for item in (claim, volume) if item])


def _wipe(cluster: Cluster, settings: Settings, name: str, node: str) -> None:
    if not any(map(pods.is_ready, cluster.get("node", node))):
        raise GpuwrightError(f"The home of {name} lies on {node}, which is not up. It was not deleted.")
    ours = {"image": images.reference(settings), "imagePullPolicy": images.pull_policy(settings)}
    pod_name = f"wipe-{hashlib.sha256(name.encode()).hexdigest()[:12]}"
    pod = {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": pod_name, "namespace": settings.namespace},
        "spec": {
            "nodeName": node,
            "restartPolicy": "Never",
            "automountServiceAccountToken": False,
            **GpuWish().placing(settings),
            "securityContext": users.IDENTITY,
            "containers": [
                workspace_pod.as_root(workspace_pod.helper("wipe", ours, ["wipe", HOME], {"home": HOME}))
            ],
            "volumes": [{"name": "home", "persistentVolumeClaim": {"claimName": object_name(name)}}],
        },
    }

    def ended() -> KubeObject | None:
        found = cluster.get("pod", pod_name, "--namespace", settings.namespace)
        if not found:
            raise GpuwrightError(f"The pod that empties the home of {name} was deleted. Its claim stays.")
        now = found[0]
        stuck = pods.container_state(now, "waiting").get("reason") in pods.IMAGE_FAULTS
        return now if stuck or now["status"]["phase"] in ("Succeeded", "Failed") else None

    cluster.delete([drift.reference(pod)])
    cluster.create(pod)
    try:
        end = poll(ended, settings.pod_timeout)
    finally:
        cluster.delete([drift.reference(pod)])
    if not end or end["status"]["phase"] != "Succeeded":
        cause = pods.why_not_running(end) if end else "it took too long"
        raise GpuwrightError(f"The home of {name} on {node} could not be emptied: {cause}. Its claim stays.")
