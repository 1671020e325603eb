"""Hosts with roles and settings, whichever engine read them."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from gpuwright.controller.config.settings import Settings, for_hosts
from gpuwright.shared.errors import InputError
from gpuwright.shared.names import MIXED_MODE

GPU_GROUP = "gpu"
# Ours, then kubespray's new and old names, then rke2-ansible's.
CONTROL_PLANE_GROUPS = ("control_plane", "kube_control_plane", "kube-master", "kube_master", "rke2_servers")
WORKER_GROUPS = ("kube_node", "kube-node", "rke2_agents", "k3s_cluster")

BYTE_ORDER_MARK = "starts with a byte order mark, which Ansible misreads. Save it as UTF-8 without one."
NO_HOSTS = "The inventory has no host in the groups control_plane and gpu."

# Why a pool's machine is assumed to be off.
Sleep = Literal["parked", "new", "unknown"]


@dataclass(frozen=True)
class Target:
    """A host to work on. ``gpu`` is None if there is no gpu group; the survey then decides."""

    name: str
    control_plane: bool
    gpu: bool | None
    settings: Settings
    python: str = "python3"
    # Whether any GPU host of the inventory is mixed. A control plane's scheduler has to know that.
    cluster_is_mixed: bool = False

    @property
    def roles(self) -> list[str]:
        return ["control_plane"] * self.control_plane + ["gpu"] * bool(self.gpu)


@dataclass(frozen=True)
class Inventory:
    """Every host with a role, and the names of those that this run is limited to.

    An entry with gpuwright_node_selector is not a host to log in to, so it is in ``node_groups`` instead.
    """

    targets: Mapping[str, Target]
    selected: tuple[str, ...]
    node_groups: Mapping[str, Target] = field(default_factory=dict)
    selected_groups: tuple[str, ...] = ()
    # The pools' machines that are off, and those of them that would otherwise be selected.
    asleep: Mapping[str, Sleep] = field(default_factory=dict)
    skipped: tuple[str, ...] = ()

    @property
    def entries(self) -> dict[str, Target]:
        return {**self.targets, **self.node_groups}

    @property
    def selected_entries(self) -> tuple[str, ...]:
        return (*self.selected, *self.selected_groups)

    @property
    def settings(self) -> Settings:
        """The first entry's settings. Use them only for cluster-wide settings, which all hosts share."""
        return next(iter((self.targets or self.node_groups).values())).settings

    def with_settings(self, **values: Any) -> "Inventory":
        """Return a copy of the inventory with these settings on every host."""
        targets, node_groups = (
            {
                name: replace(one, settings=one.settings.as_given.model_copy(update=values).located())
                for name, one in entries.items()
            }
            for entries in (self.targets, self.node_groups)
        )
        return replace(self, targets=targets, node_groups=node_groups)

    @property
    def control_planes(self) -> list[str]:
        return [name for name, target in self.targets.items() if target.control_plane]

    @property
    def kubectl_hosts(self) -> list[str]:
        """The control planes to reach the cluster through, the selected ones first."""
        return sorted(self.control_planes, key=lambda name: name not in self.selected)

    @property
    def has_mixed_nodes(self) -> bool:
        return any(_is_mixed(target.gpu, target.settings) for target in self.entries.values())

    @property
    def builds_cluster(self) -> bool:
        return any(target.settings.cluster for target in self.targets.values())

    @property
    def limited(self) -> bool:
        return len(self.selected_entries) + len(self.skipped) < len(self.targets) + len(self.node_groups)

    @property
    def covers_cluster(self) -> bool:
        """Whether the run includes cluster-wide work: it has no --limit, or selects a control plane."""
        return not self.limited or any(name in self.selected for name in self.control_planes)


def members(groups: Mapping[str, Iterable[str]], names: Iterable[str]) -> set[str]:
    return {host for name in names for host in groups.get(name, ())}


def control_planes_in(groups: Mapping[str, Iterable[str]]) -> set[str]:
    """Return the control planes. k3s-ansible's group ``server`` counts only inside its ``k3s_cluster``."""
    k3s_servers = members(groups, ["server"]) & members(groups, ["k3s_cluster"])
    return members(groups, CONTROL_PLANE_GROUPS) | k3s_servers


def roles(groups: Mapping[str, Iterable[str]]) -> dict[str, tuple[bool, bool | None]]:
    """Return (is a control plane, is a GPU host) for each host. Others, such as a bastion, are left out."""
    control_planes, gpus = control_planes_in(groups), members(groups, [GPU_GROUP])
    if GPU_GROUP in groups:
        candidates = control_planes | gpus
    else:
        workers = members(groups, WORKER_GROUPS) or members(groups, ["all"]) - members(groups, ["bastion"])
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
    role_defaults: bool = False,
) -> Inventory:
    """Check the settings of every host with a role, and return the inventory.

    ``variables`` holds each host's variables, already templated.
    """
    for name in (*groups, *groups["all"]):
        if "\ufeff" in name or "\0" in name:
            raise InputError(f"The inventory {BYTE_ORDER_MARK}")
    by_host = roles(groups)
    if not by_host:
        raise InputError(NO_HOSTS)
    settings = for_hosts({name: variables[name] for name in by_host}, role_defaults)
    mixed = any(_is_mixed(gpu, settings[name]) for name, (_, gpu) in by_host.items())
    targets = {
        name: Target(name, control_plane, gpu, settings[name], python_of(variables[name]), mixed)
        for name, (control_plane, gpu) in by_host.items()
    }
    selected = tuple(name for name in targets if limit is None or name in limit)
    if not selected:
        raise InputError(f"--limit matches no GPU host or control plane. Those are: {_some(targets)}.")
    node_groups = {name: targets.pop(name) for name in by_host if settings[name].node_selector}
    for name, group in node_groups.items():
        if group.control_plane:
            raise InputError(f"{name}: gpuwright_node_selector is for GPU nodes, not for a control plane.")
    inventory = Inventory(
        targets,
        tuple(name for name in selected if name in targets),
        node_groups,
        tuple(name for name in selected if name in node_groups),
    )
    if node_groups and not (
        inventory.settings.image_registry and (inventory.settings.kubeconfig or inventory.control_planes)
    ):
        raise InputError(
            f"{next(iter(node_groups))} has gpuwright_node_selector, so gpuwright does not log in to it. "
            "That needs gpuwright_image_registry, and gpuwright_kubeconfig or a control plane."
        )
    return inventory


def _is_mixed(gpu: bool | None, settings: Settings) -> bool:
    return gpu is not False and settings.mode == MIXED_MODE


def python_of(variables: Mapping[str, Any]) -> str:
    named = str(variables.get("ansible_python_interpreter") or "auto").strip()
    return "python3" if named.startswith("auto") else named


def _some(names: Collection[str]) -> str:
    return ", ".join(list(names)[:8]) + (", …" if len(names) > 8 else "")
