"""Hosts with roles and settings, whichever engine read them."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from gpuwright.errors import InputError
from gpuwright.settings import Settings, share_cluster_settings

GPU_GROUP = "gpu"
# Ours, then kubespray's new and old names.
CONTROL_PLANE_GROUPS = ("control_plane", "kube_control_plane", "kube-master", "kube_master")
WORKER_GROUPS = ("kube_node", "kube-node")

BYTE_ORDER_MARK = "starts with a byte order mark, which Ansible misreads. Save it as UTF-8 without one."
NO_HOSTS = "The inventory has no host in the groups control_plane and gpu."

# Why a pool's machine is taken to be off.
Sleep = Literal["parked", "new", "unknown"]


@dataclass(frozen=True)
class Target:
    """A host to work on. ``gpu`` is None where there is no gpu group, and the survey decides."""

    name: str
    control_plane: bool
    gpu: bool | None
    settings: Settings
    python: str = "python3"

    @property
    def roles(self) -> list[str]:
        return ["control_plane"] * self.control_plane + ["gpu"] * bool(self.gpu)


@dataclass(frozen=True)
class Inventory:
    """Every host with a role, and the names of those that this run is limited to."""

    targets: Mapping[str, Target]
    selected: tuple[str, ...]
    # The pools' machines that are off, and those of them that would otherwise be selected.
    asleep: Mapping[str, Sleep] = field(default_factory=dict)
    skipped: tuple[str, ...] = ()

    @property
    def settings(self) -> Settings:
        """Good for the cluster-wide settings, which all hosts share."""
        return next(iter(self.targets.values())).settings

    def with_settings(self, **values: Any) -> "Inventory":
        """The same, with these settings on every host."""
        targets = {
            name: replace(one, settings=one.settings.model_copy(update=values))
            for name, one in self.targets.items()
        }
        return replace(self, targets=targets)

    @property
    def control_planes(self) -> list[str]:
        return [name for name, target in self.targets.items() if target.control_plane]

    @property
    def ways_in(self) -> list[str]:
        """The control planes to reach the cluster through, the selected ones first."""
        return sorted(self.control_planes, key=lambda name: name not in self.selected)

    @property
    def limited(self) -> bool:
        return len(self.selected) + len(self.skipped) < len(self.targets)

    @property
    def covers_cluster(self) -> bool:
        """Whether the run includes what belongs to no host, which goes with the control planes."""
        return not self.limited or any(name in self.selected for name in self.control_planes)


def roles(groups: Mapping[str, Iterable[str]]) -> dict[str, tuple[bool, bool | None]]:
    """Whether each host is a control plane and a GPU host. Others, such as a bastion, are left out."""

    def members(names: Iterable[str]) -> set[str]:
        return {host for name in names for host in groups.get(name, ())}

    control_planes, gpus = members(CONTROL_PLANE_GROUPS), members([GPU_GROUP])
    if GPU_GROUP in groups:
        candidates = control_planes | gpus
    else:
        workers = members(WORKER_GROUPS) or members(["all"]) - members(["bastion"])
        candidates = control_planes | workers
    return {
        host: (host in control_planes, host in gpus if GPU_GROUP in groups else None)
        for host in groups["all"]
        if host in candidates
    }


def build(
    groups: Mapping[str, Iterable[str]],
    variables: Mapping[str, Mapping[str, Any]],
    limit: Collection[str] | None = None,
) -> Inventory:
    """Check the settings of every host with a role. ``variables`` holds theirs, already templated."""
    for name in (*groups, *groups["all"]):
        if "\ufeff" in name or "\0" in name:
            raise InputError(f"The inventory {BYTE_ORDER_MARK}")
    by_host = roles(groups)
    if not by_host:
        raise InputError(NO_HOSTS)
    settings = share_cluster_settings(
        {name: Settings.from_variables(name, variables[name]) for name in by_host}
    )
    targets = {
        name: Target(name, control_plane, gpu, settings[name], python_of(variables[name]))
        for name, (control_plane, gpu) in by_host.items()
    }
    selected = tuple(name for name in targets if limit is None or name in limit)
    if not selected:
        raise InputError(f"--limit matches no GPU host or control plane. Those are: {_some(targets)}.")
    return Inventory(targets, selected)


def python_of(variables: Mapping[str, Any]) -> str:
    named = str(variables.get("ansible_python_interpreter") or "auto").strip()
    return "python3" if named.startswith("auto") else named


def _some(names: Collection[str]) -> str:
    return ", ".join(list(names)[:8]) + (", …" if len(names) > 8 else "")
