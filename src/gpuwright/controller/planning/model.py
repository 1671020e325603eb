"""What a plan is made of: changes for the operator to read, each with actions for an engine to carry out."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from gpuwright.controller.config.inventory.model import Inventory
from gpuwright.controller.planning.survey import ClusterSurvey, Machine
from gpuwright.shared.changes import Action, Change, Note, diff
from gpuwright.shared.kube.actions import PatchObject
from gpuwright.shared.kube.objects import KubeObject
from gpuwright.shared.redact import redact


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
class GuardedEdit(Action):
    """``daemon`` describes the files' reader to :mod:`gpuwright.host.daemons`."""

    files: Sequence[FileEdit]
    daemon: Mapping[str, Any]
    # The journal entries that this takes back. None makes it a change that can itself be undone.
    undoes: Sequence[int] | None = None


@dataclass(frozen=True)
class Record(Action):
    """A journal entry for a change that is not to a file."""

    fields: Mapping[str, Any]


@dataclass(frozen=True)
class ForgetJournal(Action):
    """Delete a host's journal, once nothing in it is in effect."""


@dataclass(frozen=True)
class Recover(Action):
    """Restore what an interrupted change left behind."""


@dataclass(frozen=True)
class RefreshSource(Action):
    source: str
    packages: Mapping[str, str]


@dataclass(frozen=True)
class InstallPackages(Action):
    """Versions by name. Each engine does this with its own package step."""

    packages: Mapping[str, str]


@dataclass(frozen=True)
class LoadImage(Action):
    reference: str
    architecture: str
    runtime: Mapping[str, str]


@dataclass(frozen=True)
class PurgePackages(Action):
    names: Sequence[str]
    includes_runtime: bool


@dataclass(frozen=True)
class UnloadImages(Action):
    references: Sequence[str]
    runtime: Mapping[str, str]
    ours: bool = True


@dataclass(frozen=True)
class PushImage(Action):
    reference: str
    architectures: Sequence[str]


@dataclass(frozen=True)
class AwaitPods(Action):
    """Wait for a ready pod of the workload's present template: on each of ``nodes``, or anywhere."""

    workload: KubeObject
    nodes: Sequence[str] | None = None


@dataclass(frozen=True)
class DropCapacity(Action):
    node: str
    resources: Sequence[str]


@dataclass(frozen=True)
class RequireIdle(Action):
    """Fail, after ``otherwise``, if a pod on the Node holds one of the resources."""

    node: str
    resources: Sequence[str]
    otherwise: PatchObject


@dataclass(frozen=True)
class ReleaseNamespace(Action):
    """Delete a namespace that is empty. One that is not only loses our labels."""

    namespace: KubeObject


@dataclass(frozen=True)
class RefreshSources(Action):
    """Update every package list, and check that ``names`` are on offer."""

    names: Sequence[str]


@dataclass(frozen=True)
class PrepareKernel(Action):
    modules: Sequence[str]
    sysctls: Mapping[str, str]
    swap_off: bool


@dataclass(frozen=True)
class EnterCluster(Action):
    """Run `kubeadm init` if it ``founds`` the cluster, or else `kubeadm join`."""

    documents: Sequence[KubeObject]
    node: str
    founds: bool
    control_plane: bool


@dataclass(frozen=True)
class AwaitNodes(Action):
    names: Sequence[str]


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
        return any(change.before_drain for change in self.changes)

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


def _text(content: bytes | None) -> str | None:
    if content is None:
        return None
    return content.decode("utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig", "replace")
