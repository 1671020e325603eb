"""A workspace's home: a volume claim that outlives it, and that no step owns."""

import hashlib
from collections.abc import Iterator, Sequence

from gpuwright.shared import names, progress
from gpuwright.shared.errors import GpuwrightError, InputError
from gpuwright.shared.kube import drift, pods
from gpuwright.shared.kube.client import KubeClient, Query
from gpuwright.shared.kube.objects import KubeObject
from gpuwright.shared.polling import poll
from gpuwright.shared.workspaces import placing, users, workspace_pod
from gpuwright.shared.workspaces.asking import GpuRequest
from gpuwright.shared.workspaces.blueprint import HOME, Blueprint, HomeAccess, name_of, object_name
from gpuwright.shared.workspaces.defaults import WorkspaceDefaults
from gpuwright.shared.workspaces.home_state import FS_GROUP, Homes, folder_volume_name, node_of


def survey(cluster: KubeClient, settings: WorkspaceDefaults) -> Homes:
    found = cluster.find_each(
        Query("namespaces", settings.namespace),
        Query("persistentvolumeclaims,persistentvolumes,storageclasses", namespace=settings.namespace),
    )
    return Homes(settings, [item for items in found for item in items])


def ensure(cluster: KubeClient, blueprint: Blueprint) -> None:
    """Create the home if it is missing. First check that the workspace could run on the home's node."""
    settings, known = blueprint.settings, survey(cluster, blueprint.settings)
    claim, volume = known.claim(blueprint.name), known.folder(blueprint.name)
    if claim and "deletionTimestamp" in claim["metadata"]:
        raise GpuwrightError(
            f"{drift.title(claim)}, an earlier home, is being deleted. Try again after that."
        )
    nodes, residents = cluster.nodes_and_pods()
    neighbours = list(_neighbours(cluster, known, residents))
    node = placing.best_node(blueprint, nodes, residents, node_of(volume), neighbours)
    if volume:  # A `delete --data` that was killed leaves its pod running.
        cluster.delete([_wiper(settings, blueprint.name)])
    if claim:
        return
    mode, about = "ReadWriteOnce", {"labels": {names.WORKSPACE_LABEL: blueprint.name}}
    if volume is None and (storage_class := known.storage_class()):
        source = {"storageClassName": storage_class}
        mode = "ReadWriteMany" if settings.home_shared else mode
        if known.access(blueprint) == HomeAccess.FS_GROUP:
            about["annotations"] = {FS_GROUP: "true"}
    else:
        source = {"storageClassName": "", "volumeName": folder_volume_name(settings, blueprint.name)}
        if volume:  # Its claim was deleted with the namespace, but the volume still has that claim's uid.
            cluster.patch(volume, {"spec": {"claimRef": {"uid": None, "resourceVersion": None}}})
        elif known.forbids_root:
            raise InputError(
                f"The workspace {blueprint.name} needs a storage class for its home: set "
                "gpuwright_home_storage_class. Only root can prepare a folder on a node, and the namespace "
                f"{settings.namespace} enforces the restricted Pod Security Standard."
            )
        else:
            cluster.create(_folder_volume(blueprint, node))
    size = volume["spec"]["capacity"]["storage"] if volume else blueprint.spec.home_size
    cluster.create(
        {
            "apiVersion": "v1",
            "kind": "PersistentVolumeClaim",
            "metadata": {"name": blueprint.object_name, "namespace": settings.namespace, **about},
            "spec": {"accessModes": [mode], "resources": {"requests": {"storage": size}}, **source},
        }
    )


def _neighbours(
    cluster: KubeClient, known: Homes, residents: Sequence[KubeObject]
) -> Iterator[placing.Neighbour]:
    """List the workspaces that are tied to a node. One that was just created holds nothing there yet."""
    space, nodes = known.settings.namespace, known.folder_nodes()
    placed = {
        name_of(pod)
        for pod in residents
        if pod["metadata"]["namespace"] == space and pod["spec"].get("nodeName")
    }
    for deployment in cluster.find("deployments", namespace=space, labels=names.WORKSPACE_LABEL):
        name, spec = str(name_of(deployment)), deployment["spec"]
        limits = spec["template"]["spec"]["containers"][0].get("resources", {}).get("limits", {})
        if name in nodes:
            yield placing.Neighbour(nodes[name], limits if spec["replicas"] and name not in placed else {})


def _folder_volume(blueprint: Blueprint, node: KubeObject) -> KubeObject:
    settings, about = blueprint.settings, node["metadata"]
    hostname = "kubernetes.io/hostname"
    there = {"key": hostname, "operator": "In", "values": [about["labels"][hostname]]}
    return {
        "apiVersion": "v1",
        "kind": "PersistentVolume",
        "metadata": {
            "name": folder_volume_name(settings, blueprint.name),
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


def erase(cluster: KubeClient, settings: WorkspaceDefaults, name: str) -> None:
    """Delete a home. If it is a folder, a pod empties it first, because Kubernetes would leave the files."""
    known = survey(cluster, settings)
    claim, volume = known.claim(name), known.folder(name)
    if volume and not claim:
        raise GpuwrightError(
            f"{drift.title(volume)} has lost its claim. Create the workspace again, and then delete it."
        )
    if volume:
        _wipe(cluster, settings, name, str(node_of(volume)), as_root=not known.forbids_root)
    cluster.delete([drift.reference(item) for item in (claim, volume) if item])


def _wiper(settings: WorkspaceDefaults, name: str) -> KubeObject:
    """Return a reference to the pod that empties a home."""
    about = {
        "name": f"wipe-{hashlib.sha256(name.encode()).hexdigest()[:12]}",
        "namespace": settings.namespace,
    }
    return {"apiVersion": "v1", "kind": "Pod", "metadata": about}


def _wipe(cluster: KubeClient, settings: WorkspaceDefaults, name: str, node: str, as_root: bool) -> None:
    if not any(map(pods.is_ready, cluster.find("nodes", node))):
        raise GpuwrightError(
            f"The home of {name} is stored on {node}, which is not up. It was not deleted. "
            "Try again when the node is ready."
        )
    container = workspace_pod.helper("wipe", settings, ["wipe", HOME], {"home": HOME})
    pod, pull = _wiper(settings, name), pods.PullWatch()
    spec = {
        "nodeName": node,
        "restartPolicy": "Never",
        "automountServiceAccountToken": False,
        **GpuRequest().placing(settings),
        "securityContext": users.IDENTITY,
        "containers": [workspace_pod.as_root(container) if as_root else container],
        "volumes": [{"name": "home", "persistentVolumeClaim": {"claimName": object_name(name)}}],
    }

    def ended() -> KubeObject | None:
        found = cluster.find("pods", pod["metadata"]["name"], settings.namespace)
        if not found:
            raise GpuwrightError(f"The pod that empties the home of {name} was deleted. Its claim stays.")
        pull.see(now := found[0])
        progress.waiting_for(f"its home on {node} is being emptied")
        return now if pull.given_up or now["status"]["phase"] in ("Succeeded", "Failed") else None

    cluster.delete([pod])
    cluster.create({**pod, "spec": spec})
    try:
        end = poll(ended, settings.pod_timeout)
    finally:
        cluster.delete([pod])
    if not end or end["status"]["phase"] != "Succeeded":
        cause = pods.why_not_running(end) if end else "it took too long"
        raise GpuwrightError(f"The home of {name} on {node} could not be emptied: {cause}. Its claim stays.")
