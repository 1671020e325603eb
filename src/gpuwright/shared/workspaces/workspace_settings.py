"""The settings of workspaces and their homes."""

import re
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, model_validator

from gpuwright.shared import pins, public_keys
from gpuwright.shared.setting import setting
from gpuwright.shared.values import Image, NodeName, Number, absolute_path, as_list
from gpuwright.shared.workspaces.kernel_settings import KernelName
from gpuwright.shared.workspaces.kinds import KINDS
from gpuwright.shared.workspaces.pod_keys import PodKeys, Size, as_word, by_name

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


def _keys(value: Any) -> Any:
    texts = [value] if isinstance(value, str) else value
    if not isinstance(texts, list | tuple) or not all(isinstance(text, str) for text in texts):
        raise ValueError("expected a list of public keys")
    return tuple(dict.fromkeys(public_keys.parse("\n".join(texts))))


def _exposure(value: Any) -> Any:
    return _EXPOSURES.get(as_word(value).replace("-", ""), value)


class Workspace(PodKeys):
    kind: Annotated[KindName, BeforeValidator(as_word)] = Field(
        description=f"One of {', '.join(f'`{name}`' for name in KINDS)}. Required."
    )
    keys: Annotated[tuple[str, ...], BeforeValidator(_keys)] = Field(
        (), description="The public keys that may log in. Required for `ssh`."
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
    stopped: bool = Field(
        False, description="Create it stopped. Changing this key later stops or starts the workspace once."
    )
    home_size: Size = Field("20Gi", description="What a new home asks of its storage class.")

    @model_validator(mode="after")
    def _fits_its_kind(self) -> Self:
        kind = KINDS[self.kind]
        if kind.uses_ssh and "keys" not in self.model_fields_set:
            raise ValueError("an ssh workspace needs keys, since there is no default key or password")
        takes = {"keys": kind.uses_ssh, "kernels": kind.has_kernels, "root": not kind.has_kernels}
        for key, allowed in takes.items():
            if getattr(self, key) and not allowed:
                raise ValueError(f"a {self.kind} workspace takes no {key}")
        if self.gpu_model and not kind.has_kernels and not (self.gpu_mem or self.gpus or self.orion):
            raise ValueError("a card model needs a share or whole cards")
        if (self.gpu_percent or self.on_demand) and not (self.gpu_mem or kind.has_kernels):
            raise ValueError("gpu_percent and on_demand are for a share, so give gpu_mem with them")
        return self


WorkspaceName = Annotated[str, AfterValidator(workspace_name)]


class WorkspaceSettings(BaseModel):
    workspaces: Annotated[dict[WorkspaceName, Workspace], BeforeValidator(by_name)] = setting(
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
