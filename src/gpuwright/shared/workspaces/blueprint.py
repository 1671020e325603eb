"""The description of one workspace, from which its objects are made.

All but the home's volume have one name, and the ConfigMap records the workspace's settings.
"""

import json
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import Self

from pydantic import ValidationError

from gpuwright.shared import names
from gpuwright.shared.errors import InputError
from gpuwright.shared.kube.objects import COMPONENT_LABEL, KubeObject, metadata
from gpuwright.shared.teams import ownership
from gpuwright.shared.workspaces import data, gateway, users
from gpuwright.shared.workspaces.defaults import WorkspaceDefaults
from gpuwright.shared.workspaces.kernel_settings import Kernel
from gpuwright.shared.workspaces.kernels import Home
from gpuwright.shared.workspaces.kinds import KINDS, Kind
from gpuwright.shared.workspaces.pod_keys import FRAMEWORKS, PodKeys
from gpuwright.shared.workspaces.workspace_settings import Workspace

# The components of declared workspaces, and of those that the command made, which no step prunes.
DECLARED, BY_COMMAND = "workspaces", "workspace"
HOME = "/home/user"
_RECORD = "workspace.json"
_FORMAT = 1


def object_name(workspace: str) -> str:
    return f"workspace-{workspace}"


def name_of(item: KubeObject) -> str | None:
    """Return the name of the workspace that an object belongs to."""
    name: str | None = item["metadata"].get("labels", {}).get(names.WORKSPACE_LABEL)
    return name


class HomeAccess(Enum):
    """How a workspace's user gets to write in the home."""

    HAND_OVER = auto()  # An init container changes its owner, as root.
    FS_GROUP = auto()  # The kubelet gives it to the user's group.
    AS_IT_IS = auto()  # It belongs to the user already.


@dataclass(frozen=True)
class Steering:
    """The best node for a workspace now, and the nodes to avoid. ``strict`` makes avoiding them a rule."""

    best: str
    avoid: tuple[str, ...]
    strict: bool


@dataclass(frozen=True)
class Blueprint:
    """One workspace. ``identities`` are the paths of its creator's private keys, as a hint to `connect`."""

    name: str
    spec: Workspace
    settings: WorkspaceDefaults
    component: str = DECLARED
    identities: tuple[str, ...] = ()
    # These two follow from the cluster's state, and are not recorded.
    home_access: HomeAccess = HomeAccess.HAND_OVER
    steering: Steering | None = None
    # What messages call it, if it stands for something else than a workspace.
    subject: str = ""

    @classmethod
    def of(cls, name: str, spec: Workspace, settings: WorkspaceDefaults) -> Self:
        """Return a declared or new workspace. One with an owner is in the namespace of the owner's team."""
        if not spec.user:
            return cls(name, spec, settings)
        try:
            team = settings.team_for(spec.user, spec.team)
        except InputError as error:
            raise InputError(f"The workspace {name}: {error}") from None
        return cls(
            name, spec.model_copy(update={"team": team}), settings.in_namespace(ownership.namespace_of(team))
        )

    @classmethod
    def recorded_in(cls, config_map: KubeObject, settings: WorkspaceDefaults) -> Self:
        name, component = str(name_of(config_map)), config_map["metadata"]["labels"][COMPONENT_LABEL]
        try:
            record = json.loads(config_map["data"][_RECORD])
            if record["format"] != _FORMAT:
                raise InputError(f"The workspace {name} was made by a newer gpuwright. Upgrade gpuwright.")
            return cls(name, Workspace(**record["spec"]), settings, component, tuple(record["identities"]))
        except (KeyError, TypeError, ValidationError, ValueError):
            raise InputError(
                f"The workspace {name} has a damaged {_RECORD} in its ConfigMap. "
                f"`gpuwright workspace delete {name}` keeps its home."
            ) from None

    def record(self) -> dict[str, str]:
        spec = self.spec.model_dump(mode="json", exclude_unset=True)
        record = {"format": _FORMAT, "spec": spec, "identities": self.identities}
        return {_RECORD: json.dumps(record, indent=1, sort_keys=True) + "\n"}

    @property
    def title(self) -> str:
        return self.subject or f"The workspace {self.name}"

    @property
    def has_lost_owner(self) -> bool:
        return bool(self.spec.user and not self.settings.is_member(self.spec.user, self.spec.team))

    @property
    def object_name(self) -> str:
        return object_name(self.name)

    @property
    def kind(self) -> Kind:
        return KINDS[self.spec.kind]

    @property
    def image(self) -> str:
        """The image of its main container. With kernels, a framework's name chooses those instead."""
        choice, default = self.spec.image, str(getattr(self.settings, self.kind.image_setting))
        if not self.kind.has_kernels:
            return self.settings.image_for(choice, default)
        return choice if choice and choice not in FRAMEWORKS else default

    @property
    def copied_image(self) -> str | None:
        """The image that its server is copied from, if its kind has one."""
        return str(getattr(self.settings, self.kind.copies.image_setting)) if self.kind.copies else None

    @property
    def idle_timeout(self) -> int:
        own = self.spec.idle_timeout
        return self.settings.workspace_idle_timeout if own is None else own

    @property
    def authorized_keys(self) -> str:
        owner = self.settings.people.get(self.spec.user or "") if self.kind.uses_ssh else None
        keys = () if self.has_lost_owner else (*(owner.keys if owner else ()), *self.spec.keys)
        return "".join(f"{key}\n" for key in dict.fromkeys(keys))

    def item(self, kind: str, api: str = "v1", **fields: object) -> KubeObject:
        own = metadata(self.object_name, self.settings.namespace, component=self.component)
        own["labels"][names.WORKSPACE_LABEL] = self.name
        return {"apiVersion": api, "kind": kind, "metadata": ownership.marked(own, self.spec.user), **fields}

    @cached_property
    def kernels(self) -> dict[str, Kernel]:
        """The site's kernels, with the GPU, CPU, memory and variables that the workspace sets."""
        spec, known = self.spec, self.settings.all_kernels(self.spec.image)
        for name in (name for name in spec.kernels if name not in known):
            raise InputError(
                f"The workspace {self.name}: there is no kernel {name}, only {', '.join(known)}."
            )
        given: set[str] = {
            key
            for key in ("gpu_model", "gpu_percent", "on_demand", "cpu", "memory", "entrypoint")
            if key in spec.model_fields_set
        }
        given |= {
            f"{key}_limit" for key in ("cpu", "memory") if key in given or getattr(spec, f"{key}_limit")
        }
        given |= {key.removesuffix("_limit") for key in given}
        if spec.names_a_gpu:
            given |= {"gpu_mem", "gpu_count", "gpu_percent", "on_demand", "gpus", "orion"}
        own = {key: getattr(spec, key) for key in given}
        if spec.names_a_gpu or spec.gpu_percent or spec.on_demand:
            own["display_name"] = None  # The site's name may mention another GPU.
        return {
            name: known[name].model_copy(update={**own, "env": known[name].env | spec.env})
            for name in spec.kernels or known
        }

    @property
    def gpu_user(self) -> PodKeys:
        """The part that holds the GPU: the workspace itself, or its default kernel."""
        return next(iter(self.kernels.values())) if self.kind.has_kernels else self.spec

    def node_selector(self) -> dict[str, str]:
        """Return the labels of the nodes on which ``gpu_user`` can run."""
        user = self.gpu_user
        selector = users.placing(user, self.settings).get("nodeSelector", {})
        return {**selector, **({names.SHARE_LABEL: "true"} if user.gpu_mem else {})}

    @cached_property
    def gateway(self) -> gateway.Gateway | None:
        about = ownership.marked({"labels": {names.WORKSPACE_LABEL: self.name}}, self.spec.user)
        mounts = data.mounts(self.settings)
        home = Home(HOME, self.object_name, about["labels"], about.get("annotations", {}), mounts)
        wanted = self.kind.has_kernels
        return gateway.Gateway(self.object_name, self.settings, self.kernels, home) if wanted else None
