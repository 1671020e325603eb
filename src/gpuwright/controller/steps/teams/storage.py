"""The claims of teams' folders. They are made once, and never deleted."""

from gpuwright.controller.planning.model import World
from gpuwright.controller.planning.single_service import creation
from gpuwright.shared.changes import Note, Planned
from gpuwright.shared.errors import InputError
from gpuwright.shared.kube import volumes
from gpuwright.shared.workspaces import data
from gpuwright.shared.workspaces.defaults import WorkspaceDefaults
from gpuwright.shared.workspaces.home_state import Homes

_TEAM_SIZE = "100Gi"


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
            yield creation(f"create the folder of the team {settings.team}", [claim])
        else:
            raise InputError("gpuwright_home_shared needs a storage class. Set gpuwright_home_storage_class.")
