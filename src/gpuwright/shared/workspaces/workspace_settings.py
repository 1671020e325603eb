"""The settings of workspaces and their homes."""

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Field,
    ValidationInfo,
    field_validator,
    model_validator,
)

from gpuwright.shared import pins
from gpuwright.shared.errors import InputError
from gpuwright.shared.setting import setting
from gpuwright.shared.values import Image, NodeName, Number, absolute_path, as_list
from gpuwright.shared.workspaces.kernel_settings import KernelName
from gpuwright.shared.workspaces.kinds import KINDS
from gpuwright.shared.workspaces.pod_keys import PodKeys, Size, as_word, by_name, overlaid
from gpuwright.shared.workspaces.team_settings import PersonName, PublicKeys, ShortName

if TYPE_CHECKING:
    KindName = str
else:
    KindName = Literal[tuple(KINDS)]

_STEP = "workspaces"
_EXPOSURES = {"none": "none", "false": "none", "nodeport": "NodePort", "loadbalancer": "LoadBalancer"}


def workspace_name(name: str) -> str:
    if not re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,48}[a-z0-9])?", name):
        raise ValueError("expected a name of up to 50 lower-case letters, digits and inner hyphens")
    return name


def _exposure(value: Any) -> Any:
    return _EXPOSURES.get(as_word(value).replace("-", ""), value)


class Profile(PodKeys):
    kind: Annotated[KindName, BeforeValidator(as_word)] | None = Field(
        None, description=f"One of {', '.join(f'`{name}`' for name in KINDS)}. A workspace needs one."
    )
    kernels: Annotated[tuple[KernelName, ...], BeforeValidator(as_list)] = Field(
        (), description="For `jupyter`: only these kernels, of which the first is the default."
    )
    idle_timeout: Number | None = Field(
        None, ge=0, description="Its own idle limit, in seconds. 0 means none."
    )
    expose: Annotated[Literal["none", "NodePort", "LoadBalancer"], BeforeValidator(_exposure)] = Field(
        "none", description="`NodePort` or `LoadBalancer` opens it to the outside."
    )
    root: bool = Field(False, description="Run as root, so that apt works. Not for `jupyter`.")
    node: NodeName | None = Field(None, description="Only this Node.")
    home_size: Size = Field("20Gi", description="What a new home asks of its storage class.")


class Workspace(Profile):
    kind: Annotated[KindName, BeforeValidator(as_word)]
    profile: ShortName | None = Field(
        None, description="The profile that gives the keys that are not set here."
    )
    user: PersonName | None = Field(None, description="Its owner, whose team's namespace and quota it gets.")
    team: ShortName | None = Field(None, description="Which team that is, if the owner is in several.")
    keys: PublicKeys = Field((), description="Public keys that may log in, besides the owner's. For `ssh`.")
    stopped: bool = Field(
        False, description="Create it stopped. Changing this key later stops or starts the workspace once."
    )

    @model_validator(mode="after")
    def _fits_its_kind(self) -> Self:
        kind = KINDS[self.kind]
        if kind.uses_ssh and "keys" not in self.model_fields_set and not self.user:
            raise ValueError("an ssh workspace needs keys, since there is no default key or password")
        if self.team and not self.user:
            raise ValueError("a team's workspace needs a user")
        takes = {"keys": kind.uses_ssh, "kernels": kind.has_kernels, "root": not kind.has_kernels}
        for key, allowed in takes.items():
            if getattr(self, key) and not allowed:
                raise ValueError(f"a {self.kind} workspace takes no {key}")
        if self.gpu_model and not kind.has_kernels and not (self.gpu_mem or self.gpus or self.orion):
            raise ValueError("a card model needs a share or whole cards")
        if (self.gpu_percent or self.on_demand) and not (self.gpu_mem or kind.has_kernels):
            raise ValueError("gpu_percent and on_demand are for a share, so give gpu_mem with them")
        return self

    def changed(self, keys: Mapping[str, Any]) -> Self:
        """Return the workspace with some keys changed. Its kind stays, whatever a profile says."""
        return type(self)(**overlaid(self.model_dump(exclude_unset=True), {**keys, "kind": self.kind}))


WorkspaceName = Annotated[str, AfterValidator(workspace_name)]


class NoProfileError(InputError, ValueError):
    """It is a ValueError too, so that a setting's error names its place."""


def with_profile(keys: Mapping[str, Any], profiles: Mapping[str, Profile]) -> dict[str, Any]:
    """Return the keys of a workspace or a job, with those of the profile that they name filled in."""
    if not (name := str(keys.get("profile") or "").strip()):
        return dict(keys)
    if name not in profiles:
        raise NoProfileError(
            f"there is no profile {name[:50]}. gpuwright_profiles has: {', '.join(profiles) or 'none'}"
        )
    return overlaid(profiles[name].model_dump(exclude_unset=True), keys)


class WorkspaceSettings(BaseModel):
    profiles: Annotated[dict[ShortName, Profile], BeforeValidator(by_name)] = setting(
        {}, "Sets of keys that workspaces and jobs can name as their `profile`.", _STEP, cluster=True
    )
    workspaces: dict[WorkspaceName, Workspace] = setting(
        {}, "The workspaces that apply keeps, by name.", _STEP, cluster=True
    )
    workspace_idle_timeout: Number = setting(
        14400,
        "Seconds without a connection or a GPU process, after which a workspace stops. 0 means never.",
        _STEP,
        cluster=True,
        ge=0,
    )
    workspace_image: Image = setting(
        pins.TENSORFLOW_IMAGE,
        "The image of an ssh or code-server workspace that names none.",
        _STEP,
        cluster=True,
    )
    jupyter_image: Image = setting(
        pins.JUPYTER_IMAGE, "The image of a jupyter workspace that names none.", _STEP, cluster=True
    )
    code_server_image: Image = setting(
        pins.CODE_SERVER_IMAGE,
        "The image whose /usr/lib/code-server is copied into a code-server workspace.",
        _STEP,
        cluster=True,
    )
    home_storage_class: NodeName | None = setting(
        None, "The storage class of new homes, instead of the cluster's default.", _STEP, cluster=True
    )
    home_shared: bool = setting(
        False,
        "That class offers ReadWriteMany, so a jupyter workspace's kernels may run on any node.",
        _STEP,
        cluster=True,
    )
    home_dir: Annotated[str, AfterValidator(absolute_path)] = setting(
        "/var/lib/gpuwright-homes",
        "The folder on a node for new homes, where the cluster has no storage class to use.",
        _STEP,
        cluster=True,
    )

    @field_validator("workspaces", mode="before")
    @classmethod
    def _fill_in_profiles(cls, given: Any, info: ValidationInfo) -> Any:
        # If the profiles are bad, their own error is enough.
        if (profiles := info.data.get("profiles")) is None:
            return {}
        return {
            name: with_profile(keys, profiles) if isinstance(keys, Mapping) else keys
            for name, keys in by_name(given).items()
        }
