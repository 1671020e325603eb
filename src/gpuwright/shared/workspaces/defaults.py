"""All that workspaces and kernels need to know about a site."""

from typing import Literal, Self

from pydantic import ConfigDict

from gpuwright.shared.kube.patches import Patch
from gpuwright.shared.teams.ownership import team_of
from gpuwright.shared.workspaces.kernel_settings import NotebookSettings
from gpuwright.shared.workspaces.portal_settings import PortalSettings
from gpuwright.shared.workspaces.team_settings import TeamSettings
from gpuwright.shared.workspaces.workspace_settings import WorkspaceSettings

# The key in the portal's ConfigMap that has these settings.
SETTINGS_KEY = "settings.json"


class WorkspaceDefaults(PortalSettings, TeamSettings, WorkspaceSettings, NotebookSettings):
    """The settings of workspaces and kernels, and the few others that their pods depend on.

    The controller makes this from the inventory. A service in the cluster can read it from JSON.
    """

    model_config = ConfigDict(frozen=True)

    format: Literal[1] = 1
    # gpuwright's own image, which holds the programs that every workspace runs.
    own_image: str
    own_image_pull_policy: str
    # Whether every node can pull that image. Otherwise only the GPU nodes have it.
    own_image_in_registry: bool
    # Whether the other images, too, are only on the GPU nodes, because they came from a bundle.
    images_preloaded: bool
    # These are the settings of the same names.
    image_pull_secrets: tuple[str, ...]
    patches: tuple[Patch, ...]
    pod_timeout: int
    second_scheduler: bool
    share_unit_mib: int

    def in_namespace(self, namespace: str) -> Self:
        return self if namespace == self.namespace else self.model_copy(update={"namespace": namespace})

    @property
    def team(self) -> str | None:
        """The team whose namespace these settings are for, if any."""
        return team if (team := team_of(self.namespace)) in self.teams else None

    @property
    def room_wait(self) -> int:
        """The seconds to wait for room. In a team, that includes the time for a borrower to give way."""
        return self.share_wait + self.job_grace * bool(self.team)

    def as_json(self) -> str:
        """Return the text that ``model_validate_json`` reads back. It matters which keys were left unset."""
        return self.model_dump_json(exclude_unset=True)
