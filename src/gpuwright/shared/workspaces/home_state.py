"""What the cluster says about workspaces' homes, and what follows from that for their pods."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from gpuwright.shared import names
from gpuwright.shared.errors import InputError
from gpuwright.shared.kube.objects import KubeObject
from gpuwright.shared.teams.ownership import user_of
from gpuwright.shared.workspaces.blueprint import Blueprint, HomeAccess, name_of, object_name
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
    """``items`` are namespaces, claims, volumes and storage classes. Other namespaces' are ignored."""

    settings: WorkspaceDefaults
    items: Sequence[KubeObject]

    @cached_property
    def _by_kind(self) -> defaultdict[str, dict[str, KubeObject]]:
        found: defaultdict[str, dict[str, KubeObject]] = defaultdict(dict)
        for item in self.items:
            if item["metadata"].get("namespace") in (None, self.settings.namespace):
                found[item["kind"]][item["metadata"]["name"]] = item
        return found

    def _all(self, kind: str) -> dict[str, KubeObject]:
        return self._by_kind[kind]

    @property
    def has_namespace(self) -> bool:
        return self.settings.namespace in self._all("Namespace")

    def has_claim(self, claim: str) -> bool:
        return claim in self._all("PersistentVolumeClaim")

    def owned_by(self, user: str) -> list[str]:
        """Return the names of a person's homes."""
        items = (*self._all("PersistentVolumeClaim").values(), *map(self.folder, self.folder_nodes()))
        return sorted({name for item in items if item and user_of(item) == user and (name := name_of(item))})

    def require_owner(self, blueprint: Blueprint) -> None:
        """Raise InputError if the workspace would get a home that is another person's."""
        home = self.claim(blueprint.name) or self.folder(blueprint.name)
        if home and user_of(home) not in (None, blueprint.spec.user):
            raise InputError(
                f"The name {blueprint.name} is taken: its home belongs to {user_of(home)}. Choose "
                "another name."
            )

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
        space = self._all("Namespace").get(self.settings.namespace, {"metadata": {}})
        return bool(space["metadata"].get("labels", {}).get(_ENFORCED) == "restricted")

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
