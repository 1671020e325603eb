"""A workspace's home: a volume claim that outlives it, and that no step owns."""

from collections.abc import Iterator, Sequence

from gpuwright.shared import names
from gpuwright.shared.errors import GpuwrightError, InputError, some
from gpuwright.shared.kube import drift, pods, volumes
from gpuwright.shared.kube.client import KubeClient, Query
from gpuwright.shared.kube.objects import KubeObject
from gpuwright.shared.kube.pod_facts import claims_of
from gpuwright.shared.teams.jobs import is_finished
from gpuwright.shared.teams.ownership import marked, team_of
from gpuwright.shared.workspaces import helpers, placing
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
    known.require_owner(blueprint)
    record = move_record(settings, blueprint.name)["metadata"]
    for found in cluster.find("configmaps", record["name"], record["namespace"]):
        raise unfinished_move(blueprint.name, found)
    if claim or volume or known.storage_class():  # No node is chosen, so the pods need not be listed.
        node = placing.best_node(blueprint, cluster.find("nodes"), (), node_of(volume))
    else:
        nodes, residents = cluster.nodes_and_pods()
        neighbours = list(_neighbours(cluster, known, residents))
        node = placing.best_node(blueprint, nodes, residents, None, neighbours)
    if volume:  # A `delete --data` that was killed leaves its pod running.
        cluster.delete([helpers.reference("wipe", blueprint.name, settings.namespace)])
    if claim:
        return
    if volume:  # Its claim was deleted with the namespace, but the volume still has that claim's uid.
        cluster.patch(volume, {"spec": {"claimRef": {"uid": None, "resourceVersion": None}}})
        wanted = folder_objects(blueprint, node, "", volume["spec"]["capacity"]["storage"])[1:]
    elif storage_class := known.storage_class():
        mode = "ReadWriteMany" if settings.home_shared else "ReadWriteOnce"
        wanted = [_claim(blueprint, blueprint.spec.home_size, mode, storageClassName=storage_class)]
        if known.access(blueprint) == HomeAccess.FS_GROUP:
            wanted[0]["metadata"].setdefault("annotations", {})[FS_GROUP] = "true"
    elif known.forbids_root:
        raise InputError(
            f"The workspace {blueprint.name} needs a storage class for its home: set "
            "gpuwright_home_storage_class. Only root can prepare a folder on a node, and the namespace "
            f"{settings.namespace} enforces the restricted Pod Security Standard."
        )
    else:
        path = f"{settings.home_dir}/{settings.namespace}/{blueprint.name}"
        wanted = folder_objects(blueprint, node, path, blueprint.spec.home_size)
    for item in wanted:
        cluster.create(item)


def move_record(settings: WorkspaceDefaults, name: str) -> KubeObject:
    """Return a reference to the ConfigMap that exists while a home changes its node."""
    return {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": f"move.{name}", "namespace": settings.namespace},
    }


def unfinished_move(name: str, record: KubeObject) -> InputError:
    target = record["data"]["to"]
    return InputError(
        f"The move of {name} is not finished. Run `gpuwright workspace move {name} --node {target}`."
    )


def require_unused(cluster: KubeClient, settings: WorkspaceDefaults, name: str) -> None:
    """Raise GpuwrightError if a job waits for the home, or runs in it."""
    using = [
        job["metadata"]["name"]
        for job in (cluster.find("jobs", namespace=settings.namespace) if team_of(settings.namespace) else ())
        if not is_finished(job) and object_name(name) in claims_of(job["spec"]["template"])
    ]
    if using:
        raise GpuwrightError(f"The home of {name} is needed by {some(using)}. Wait for that, or cancel it.")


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


def _marks(blueprint: Blueprint, **about: object) -> KubeObject:
    return marked({**about, "labels": {names.WORKSPACE_LABEL: blueprint.name}}, blueprint.spec.user)


def _claim(blueprint: Blueprint, size: str, mode: str, **source: str) -> KubeObject:
    about = _marks(blueprint, name=blueprint.object_name, namespace=blueprint.settings.namespace)
    return volumes.claim(about, size, mode, **source)


def folder_objects(blueprint: Blueprint, node: KubeObject, path: str, size: str) -> list[KubeObject]:
    """Return the volume and the claim of a home that is a folder on a node."""
    name = folder_volume_name(blueprint.settings, blueprint.name)
    claim = _claim(blueprint, size, "ReadWriteOnce", storageClassName="", volumeName=name)
    about = _marks(blueprint, name=name, annotations={names.HOME_NODE: node["metadata"]["name"]})
    return [volumes.folder(about, claim, node, path), claim]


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


def _wipe(cluster: KubeClient, settings: WorkspaceDefaults, name: str, node: str, as_root: bool) -> None:
    if not any(map(pods.is_ready, cluster.find("nodes", node))):
        raise GpuwrightError(
            f"The home of {name} is stored on {node}, which is not up. It was not deleted. "
            "Try again when the node is ready."
        )
    pod, volume = helpers.reference("wipe", name, settings.namespace), volumes.by_claim(object_name(name))
    try:
        helper = helpers.Helper(cluster, settings, pod, volume, node, as_root)
        helper.run(["wipe", HOME], f"its home on {node} is being emptied", settings.pod_timeout)
    except GpuwrightError as error:
        raise GpuwrightError(
            f"The home of {name} on {node} could not be emptied: {error}. Its claim stays."
        ) from None
