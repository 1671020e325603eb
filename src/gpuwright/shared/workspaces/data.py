"""The datasets and the team's folder, as the pods of one namespace mount them."""

import hashlib
from dataclasses import dataclass

from gpuwright.shared.errors import InputError
from gpuwright.shared.kube.objects import KubeObject, metadata
from gpuwright.shared.workspaces.defaults import WorkspaceDefaults
from gpuwright.shared.workspaces.team_settings import Source

TEAM_FOLDER, TEAM_VOLUME = "/team", "team"
# The claim of a team's folder on shared storage. It holds people's data, so no step owns it.
SHARED_CLAIM = "team-folder"
# No such class exists. The name keeps other claims from binding our volumes.
_CLASS = "gpuwright-data"


@dataclass(frozen=True)
class Mount:
    name: str
    path: str
    source: Source
    writable: bool
    # Whether gpuwright makes the folder, and so has to give it to the user.
    is_ours: bool = False

    @property
    def claim(self) -> str | None:
        """The name of its claim. That of a node's folder changes with the path, since no volume can."""
        if folder := self.source.host_path:
            return f"{self.name}-{hashlib.sha256(folder.encode()).hexdigest()[:6]}"
        return self.source.claim

    def volume(self) -> KubeObject:
        if self.claim:
            return {"name": self.name, "persistentVolumeClaim": {"claimName": self.claim}}
        server, _, path = str(self.source.nfs).partition(":/")
        return {"name": self.name, "nfs": {"server": server.strip("[]"), "path": f"/{path}"}}

    def volume_mount(self) -> KubeObject:
        return {"name": self.name, "mountPath": self.path, **({} if self.writable else {"readOnly": True})}


def mounts(settings: WorkspaceDefaults) -> list[Mount]:
    found = []
    for name, dataset in sorted(settings.datasets.items()):
        for team in sorted(set(dataset.teams or ()) - settings.teams.keys()):
            raise InputError(f"gpuwright_datasets.{name}.teams: there is no team {team} in gpuwright_teams.")
        if dataset.teams is None or settings.team in dataset.teams:
            found.append(Mount(f"data-{name}", f"/data/{name}", dataset, dataset.writable))
    if settings.team:
        given = settings.teams[settings.team].folder
        # No workspace's name has an underscore, so no home can be this folder.
        on_nodes = Source(host_path=f"{settings.home_dir}/{settings.namespace}/_team")
        ours = Source(claim=SHARED_CLAIM) if settings.home_shared else on_nodes
        found.append(Mount(TEAM_VOLUME, TEAM_FOLDER, given or ours, True, is_ours=not given))
    return found


def folder_objects(settings: WorkspaceDefaults, component: str) -> list[KubeObject]:
    """Return a volume and a claim for each mounted folder of the nodes. The namespace forbids hostPath."""
    objects: list[KubeObject] = []
    for mount in (one for one in mounts(settings) if one.source.host_path):
        name = f"gpuwright-data.{settings.namespace}.{mount.claim}"
        both = {"accessModes": ["ReadWriteMany"], "storageClassName": _CLASS}
        folder = {
            "path": mount.source.host_path,
            "type": "DirectoryOrCreate" if mount.is_ours else "Directory",
        }
        # Kubernetes needs a size, and enforces none for a folder.
        size = {"storage": "1Gi"}
        volume = {**both, "capacity": size, "persistentVolumeReclaimPolicy": "Retain", "hostPath": folder}
        claim = {**both, "resources": {"requests": size}, "volumeName": name}
        for kind, about, spec in (
            ("PersistentVolume", metadata(name, component=component), volume),
            (
                "PersistentVolumeClaim",
                metadata(str(mount.claim), settings.namespace, component=component),
                claim,
            ),
        ):
            objects.append({"apiVersion": "v1", "kind": kind, "metadata": about, "spec": spec})
    return objects
