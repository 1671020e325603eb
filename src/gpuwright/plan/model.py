"""What a plan is made of: changes for the operator to read, each with actions for an engine to carry out."""

import difflib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from gpuwright.bundle.orders import BundleAction
from gpuwright.inventory.model import Inventory
from gpuwright.objects.common import KubeObject
from gpuwright.objects.workspace import Blueprint
from gpuwright.plan.driver.order import DriverAction
from gpuwright.plan.workspace_updates import Seen
from gpuwright.redact import redact
from gpuwright.survey import ClusterSurvey, Machine


class Disruption(StrEnum):
    NONE = "none"
    RELOAD = "reload"
    RESTART = "restart"
    DRAIN = "drain"
    REBOOT = "reboot"


@dataclass(frozen=True)
class SigningKey:
    """A file's content that is fetched when it is written, and must have this fingerprint."""

    url: str
    fingerprint: str
    # The setting that names the fingerprint.
    setting: str = "toolkit_key_fingerprint"
    # rpm takes a key only as text, and apt's .gpg files are binary.
    armoured: bool = False
    # Other addresses of the same key, for when the copy at ``url`` has expired.
    renewals: Sequence[str] = ()
    # What to write if no address has a copy that is still valid.
    otherwise: bytes | None = None


@dataclass(frozen=True)
class FileEdit:
    """None stands for no file. ``mode`` is for a new file; an existing one keeps its own."""

    path: str
    before: bytes | None
    after: bytes | SigningKey | None
    mode: int = 0o644
    # Folders that were made for the file, to go with it if they are then empty.
    prune: Sequence[str] = ()

    @property
    def diff(self) -> str:
        if isinstance(self.after, SigningKey):
            return f"+++ {self.path}\n+(the key {self.after.fingerprint}, from {redact(self.after.url)})\n"
        if self.after is None and (self.path.endswith(".gpg") or "RPM-GPG-KEY" in self.path):
            return f"--- {self.path}\n-(a key)\n"
        return diff(self.path, _text(self.before), _text(self.after))


@dataclass(frozen=True)
class GuardedEdit:
    """``daemon`` describes the files' reader to :mod:`gpuwright.host.daemons`."""

    files: Sequence[FileEdit]
    daemon: Mapping[str, Any]
    # The journal entries that this takes back. None makes it a change that can itself be undone.
    undoes: Sequence[int] | None = None


@dataclass(frozen=True)
class Record:
    """A journal entry for a change that is not to a file."""

    fields: Mapping[str, Any]


@dataclass(frozen=True)
class ForgetJournal:
    """Delete a host's journal, once nothing in it is in effect."""


@dataclass(frozen=True)
class Recover:
    """Restore what an interrupted change left behind."""


@dataclass(frozen=True)
class RefreshSource:
    source: str
    packages: Mapping[str, str]


@dataclass(frozen=True)
class InstallPackages:
    """Versions by name. Each engine does this with its own package step."""

    packages: Mapping[str, str]


@dataclass(frozen=True)
class LoadImage:
    reference: str
    architecture: str
    runtime: Mapping[str, str]


@dataclass(frozen=True)
class PurgePackages:
    names: Sequence[str]
    includes_runtime: bool


@dataclass(frozen=True)
class UnloadImages:
    references: Sequence[str]
    runtime: Mapping[str, str]
    ours: bool = True


@dataclass(frozen=True)
class PushImage:
    reference: str
    architectures: Sequence[str]


@dataclass(frozen=True)
class ApplyObjects:
    objects: Sequence[KubeObject]


@dataclass(frozen=True)
class DeleteObjects:
    objects: Sequence[KubeObject]


@dataclass(frozen=True)
class EnsureSecret:
    """Give the Secret a random value under ``key``, unless it has one."""

    secret: KubeObject
    key: str


@dataclass(frozen=True)
class AwaitPods:
    """Wait for a ready pod of the workload's present template: on each of ``nodes``, or anywhere."""

    workload: KubeObject
    nodes: Sequence[str] | None = None


@dataclass(frozen=True)
class AwaitNoPods:
    workload: KubeObject
    node: str | None = None


@dataclass(frozen=True)
class EnsureHome:
    """Give the workspace a volume claim, unless it has one."""

    workspace: Blueprint


@dataclass(frozen=True)
class AwaitWorkspaces:
    """Wait until each workspace runs, or waits in line for room."""

    workspaces: Sequence[Blueprint]


@dataclass(frozen=True)
class AwaitKeys:
    """Wait until the workspace's running server has its keys, and no others."""

    workspace: Blueprint


@dataclass(frozen=True)
class PatchObject:
    """A merge patch, for an object that is not ours."""

    target: KubeObject
    patch: KubeObject


@dataclass(frozen=True)
class DropCapacity:
    node: str
    resources: Sequence[str]


@dataclass(frozen=True)
class RequireIdle:
    """Fail, after ``otherwise``, if a pod on the Node holds one of the resources."""

    node: str
    resources: Sequence[str]
    otherwise: PatchObject


@dataclass(frozen=True)
class ReleaseNamespace:
    """Delete a namespace that is empty. One that is not only loses our labels."""

    namespace: KubeObject


@dataclass(frozen=True)
class RefreshSources:
    """Update every package list, and check that ``names`` are on offer."""

    names: Sequence[str]


@dataclass(frozen=True)
class PrepareKernel:
    modules: Sequence[str]
    sysctls: Mapping[str, str]
    swap_off: bool


@dataclass(frozen=True)
class EnterCluster:
    """Run `kubeadm init` if it ``founds`` the cluster, or else `kubeadm join`."""

    documents: Sequence[KubeObject]
    node: str
    founds: bool
    control_plane: bool


@dataclass(frozen=True)
class AwaitNodes:
    names: Sequence[str]


Action = (
    GuardedEdit
    | Record
    | ForgetJournal
    | PurgePackages
    | UnloadImages
    | AwaitNoPods
    | PatchObject
    | DropCapacity
    | RequireIdle
    | ReleaseNamespace
    | Recover
    | RefreshSource
    | InstallPackages
    | LoadImage
    | PushImage
    | ApplyObjects
    | DeleteObjects
    | EnsureSecret
    | EnsureHome
    | AwaitWorkspaces
    | AwaitKeys
    | AwaitPods
    | DriverAction
    | BundleAction
    | RefreshSources
    | PrepareKernel
    | EnterCluster
    | AwaitNodes
)


@dataclass(frozen=True)
class Change:
    summary: str
    diff: str
    actions: Sequence[Action]
    disruption: Disruption = Disruption.NONE
    warnings: Sequence[str] = ()
    # The host that it is about; None for the cluster as a whole.
    host: str | None = None
    step: str = ""
    # How it disturbs running work, if it does. It then needs the operator's consent.
    harm: str = ""
    # No other host may take its change meanwhile.
    alone: bool = False
    # The other hosts' changes build on it.
    first: bool = False
    # A reboot of a Node, which is drained first.
    on_node: bool = False
    # It disturbs nothing, and is made on every host before the first is drained.
    early: bool = False
    # What comes after it cannot be planned until it is made. The plan stops there, and goes on afterwards.
    ends_stage: bool = False
    # For the cluster's journal: what was there before, by kind of record and then by name.
    found: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    # The workspace that it changes. No command may change that one meanwhile.
    workspace: Seen | None = None

    @property
    def drains(self) -> bool:
        return self.disruption == Disruption.DRAIN or self.on_node

    @property
    def cautions(self) -> list[str]:
        return [*([f"Needs consent: {self.harm}"] if self.harm else []), *self.warnings]

    def as_json(self) -> dict[str, Any]:
        return {
            "step": self.step,
            "host": self.host,
            "summary": self.summary,
            "disruption": str(self.disruption),
            "diff": self.diff,
            "warnings": self.cautions,
            "needs_consent": bool(self.harm),
        }


@dataclass(frozen=True)
class Note:
    """Something that the operator should know, though nothing changes for it."""

    text: str
    host: str | None = None
    step: str = ""


Planned = Iterator[Change | Note]


@dataclass
class Plan:
    changes: list[Change] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    # The steps that wait for the next stage, in whole or with their part in the cluster.
    later: list[str] = field(default_factory=list)

    @property
    def ends_stage(self) -> bool:
        return any(change.ends_stage for change in self.changes)

    @property
    def has_early(self) -> bool:
        return any(change.early for change in self.changes)

    def extend(self, other: "Plan") -> None:
        self.changes += other.changes
        self.notes += other.notes

    def as_json(self) -> dict[str, Any]:
        return {
            "changes": [change.as_json() for change in self.changes],
            "notes": [{"step": note.step, "host": note.host, "text": note.text} for note in self.notes],
            "later": self.later,
        }


@dataclass(frozen=True)
class World:
    """What a cluster-wide step plans from. ``machines`` are the selected hosts."""

    inventory: Inventory
    machines: Sequence[Machine]
    cluster: ClusterSurvey
    # Every unfinished pod. They are many and seldom matter, so they are surveyed on demand.
    pods: Callable[[], Sequence[KubeObject]] = list
    # The workspaces' namespace, its claims, and the volumes and storage classes. Also surveyed on demand.
    homes: Callable[[], Sequence[KubeObject]] = list

    @property
    def may_disrupt(self) -> bool:
        """Whether the operator allows changes in the cluster that stop running work."""
        return consents(self.inventory, None)


def consents(inventory: Inventory, host: str | None) -> bool:
    """Whether disruption is allowed on a host. For the cluster (None), it must be allowed on every host."""
    entries = inventory.entries.values() if host is None else [inventory.entries[host]]
    return all(one.settings.allow_disruption for one in entries)


def diff(name: str, before: str | None, after: str | None) -> str:
    """A unified diff without secrets. None stands for something that does not exist."""
    lines = difflib.unified_diff(
        (before or "").splitlines(),
        (after or "").splitlines(),
        "/dev/null" if before is None else name,
        "/dev/null" if after is None else name,
        lineterm="",
    )
    return redact("".join(f"{line}\n" for line in lines))


def _text(content: bytes | None) -> str | None:
    if content is None:
        return None
    return content.decode("utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig", "replace")
