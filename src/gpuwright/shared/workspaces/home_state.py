"""What the cluster says about workspaces' homes, and what follows from that for their pods."""

from collections.abc import Sequence
from dataclasses import dataclass

from gpuwright.shared import names
from gpuwright.shared.errors import InputError
from gpuwright.shared.kube.objects import KubeObject
from gpuwright.shared.workspaces.blueprint import Blueprint, HomeAccess, object_name
from gpuwright.shared.workspaces.defaults import WorkspaceDefaults

# On the claim of a home that has used fsGroup for access since it was created.
FS_GROUP = "gpuwright.io/fs-group"
_DEFAULT_CLASS = "storageclass.kubernetes.io/is-default-class"
_ENFORCED = "pod-security.kubernetes.io/enforce"


def folder_volume_name(settings: WorkspaceDefaults, name: str) -> str:
    return f"gpuwright-home.{settings.namespace}.{name}"


def node_of(volume: KubeObject | None) -> str | None:
    """Return the node that holds a home, if the home is a folder."""
    return volume["metadata"].get("annotations", {}).get(names.HOME_NODE) if volume else None


@dataclass(frozen=True)
class Homes:
    """``items`` are the workspaces' namespace, its claims, and the cluster's volumes and storage classes."""

    settings: WorkspaceDefaults
    items: Sequence[KubeObject]

    def _all(self, kind: str) -> dict[str, KubeObject]:
        return {item["metadata"]["name"]: item for item in self.items if item["kind"] == kind}

    def claim(self, name: str) -> KubeObject | None:
        return self._all("PersistentVolumeClaim").get(object_name(name))

    def folder(self, name: str) -> KubeObject | None:
        """Return the home's volume, if that is a folder that gpuwright made."""
        return self._all("PersistentVolume").get(folder_volume_name(self.settings, name))

    def folder_nodes(self) -> dict[str, str]:
        """Return the node of each home that is a folder, by workspace."""
        prefix = folder_volume_name(self.settings, "")
        volumes = self._all("PersistentVolume").items()
        return {key.removeprefix(prefix): str(node_of(one)) for key, one in volumes if key.startswith(prefix)}

    def exists(self, name: str) -> bool:
        return bool(self.claim(name) or self.folder(name))

    def is_tied_to_nodes(self, name: str) -> bool:
        """Tell whether the home has a volume that only some nodes can mount."""
        claim = self.claim(name)
        volume = self._all("PersistentVolume").get(claim["spec"].get("volumeName", "")) if claim else None
        return bool(volume and volume["spec"].get("nodeAffinity"))

    @property
    def new_ones_are_folders(self) -> bool:
        return not (self.settings.home_storage_class or self._default_class())

    def storage_class(self) -> str | None:
        """Return the storage class of new homes, or None if they are folders."""
        wanted, known = self.settings.home_storage_class, self._all("StorageClass")
        if wanted and wanted not in known:
            raise InputError(
                f"gpuwright_home_storage_class: there is no {wanted}. "
                f"The cluster has {', '.join(known) or 'none'}."
            )
        return wanted or self._default_class()

    def _default_class(self) -> str | None:
        defaults = [
            (one["metadata"]["creationTimestamp"], name)
            for name, one in self._all("StorageClass").items()
            if one["metadata"].get("annotations", {}).get(_DEFAULT_CLASS) == "true"
        ]
        return max(defaults)[1] if defaults else None

    @property
    def forbids_root(self) -> bool:
        """Whether the namespace enforces the restricted Pod Security Standard."""
        spaces = self._all("Namespace").values()
        return any(one["metadata"].get("labels", {}).get(_ENFORCED) == "restricted" for one in spaces)

    def access(self, blueprint: Blueprint) -> HomeAccess:
        """Choose how the workspace's user gets to write in the home.

        fsGroup does nothing on folders and on many NFS volumes. On a home that is in use, it would make every
        file writable by the group, private SSH keys too. So it is only for new homes where root is forbidden.
        """
        claim = self.claim(blueprint.name)
        if claim and FS_GROUP in claim["metadata"].get("annotations", {}):
            return HomeAccess.FS_GROUP
        if not self.forbids_root:
            return HomeAccess.HAND_OVER
        return HomeAccess.AS_IT_IS if self.exists(blueprint.name) else HomeAccess.FS_GROUP
