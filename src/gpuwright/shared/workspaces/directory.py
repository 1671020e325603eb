"""Finds workspaces by name, in whichever team's namespace they are. A name is unique in the cluster."""

from collections.abc import Iterable

from gpuwright.shared import names
from gpuwright.shared.errors import InputError
from gpuwright.shared.kube.client import KubeClient
from gpuwright.shared.kube.objects import KubeObject
from gpuwright.shared.teams.ownership import team_of
from gpuwright.shared.workspaces import status
from gpuwright.shared.workspaces.blueprint import Blueprint
from gpuwright.shared.workspaces.defaults import WorkspaceDefaults
from gpuwright.shared.workspaces.manager import Manager
from gpuwright.shared.workspaces.workspace_settings import Workspace

_KINDS = "deployments,persistentvolumeclaims,persistentvolumes"


def namespaces_among(settings: WorkspaceDefaults, items: Iterable[KubeObject]) -> list[str]:
    """Return the namespaces of those of these objects that can be our workspaces' own."""
    found = {status.namespace_of(item) for item in items}
    return sorted(space for space in found if space == settings.namespace or team_of(space))


def require_free_name(blueprint: Blueprint, namespaces: Iterable[str]) -> None:
    """Raise InputError if a workspace of that name, or its home, is in another of these namespaces."""
    for space in sorted(set(namespaces) - {blueprint.settings.namespace}):
        raise InputError(
            f"The name {blueprint.name} is taken by a workspace, or by the home of one, in the namespace "
            f"{space}. Choose another name. `workspace backup` and `restore` carry a home's files over."
        )


class Directory:
    def __init__(self, cluster: KubeClient, settings: WorkspaceDefaults) -> None:
        self.cluster, self.settings = cluster, settings

    def namespaces_of(self, name: str) -> list[str]:
        found = self.cluster.find(_KINDS, labels=f"{names.WORKSPACE_LABEL}={name}")
        return namespaces_among(self.settings, found)

    def manager_of(self, name: str) -> Manager:
        spaces = self.namespaces_of(name)
        space = spaces[0] if spaces and self.settings.namespace not in spaces else self.settings.namespace
        return Manager(self.cluster, self.settings.in_namespace(space))

    def create(self, name: str, spec: Workspace, identities: tuple[str, ...], wait: bool) -> list[str]:
        """Create a workspace in its owner's team, and return what the user should know."""
        blueprint = Blueprint.of(name, spec, self.settings)

        def require_name() -> None:
            require_free_name(blueprint, self.namespaces_of(name))

        said = Manager(self.cluster, blueprint.settings).create(
            name, blueprint.spec, identities, wait, require_name
        )
        if self.settings.teams and not spec.user:
            said.append("It has no owner, so no quota holds it. --user gives a new workspace one.")
        return said

    def statuses(self) -> list[status.Status]:
        found = self.cluster.find(status.KINDS, labels=names.WORKSPACE_LABEL)
        every = [
            one
            for space in namespaces_among(self.settings, found)
            for one in status.statuses_among(
                status.nodes_in(self.cluster), self.settings.in_namespace(space), found
            )
        ]
        return sorted(status.with_notices(self.cluster, every), key=lambda one: one.name)
