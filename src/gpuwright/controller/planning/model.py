"""What a plan is made of: changes for the operator to read, each with actions for an engine to carry out."""

import json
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
    """A key that is downloaded when its file is written. It must have this fingerprint."""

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
    """A change to one file. None means no file. ``mode`` applies only if the file is new."""

    path: str
    before: bytes | None
    after: bytes | SigningKey | None
    mode: int = 0o644
    # Folders that were created for the file. They are deleted with it if they are then empty.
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
    """Edit files and check the daemon that reads them. ``daemon`` is for :mod:`gpuwright.host.daemons`."""

    files: Sequence[FileEdit]
    daemon: Mapping[str, Any]
    # The journal entries that this undoes. None makes it a change that can itself be undone.
    undoes: Sequence[int] | None = None


@dataclass(frozen=True)
class Record(Action):
    """Add a journal entry for a change that is not a file edit."""

    fields: Mapping[str, Any]


@dataclass(frozen=True)
class ForgetJournal(Action):
    """Delete a host's journal, after all its changes have been undone."""


@dataclass(frozen=True)
class Recover(Action):
    """Restore what an interrupted change left behind."""


@dataclass(frozen=True)
class RefreshSource(Action):
    source: str
    packages: Mapping[str, str]


@dataclass(frozen=True)
class InstallPackages(Action):
    """Install packages, given as versions by name. Each engine uses its own package operation."""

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
    """Wait for a ready pod with the workload's current template: on each of ``nodes``, or anywhere."""

    workload: KubeObject
    nodes: Sequence[str] | None = None


@dataclass(frozen=True)
class DropCapacity(Action):
    node: str
    resources: Sequence[str]


@dataclass(frozen=True)
class RequireIdle(Action):
    """If a pod on the Node holds one of the resources, apply the patch ``otherwise`` and fail."""

    node: str
    resources: Sequence[str]
    otherwise: PatchObject


@dataclass(frozen=True)
class RequireMountGrants(Action):
    """Fail if one of the ``plugins``, or with ``pods`` a booked pod, still needs NVIDIA_VISIBLE_DEVICES."""

    plugins: Sequence[str]
    pods: bool


@dataclass(frozen=True)
class DeleteLimits(Action):
    """Delete the folder from which limited containers load their library."""


@dataclass(frozen=True)
class ReleaseNamespace(Action):
    """Delete a namespace if it is empty. Otherwise only remove our labels from it."""

    namespace: KubeObject


@dataclass(frozen=True)
class RefreshSources(Action):
    """Update every package list, and check that the packages in ``names`` are available."""

    names: Sequence[str]


@dataclass(frozen=True)
class PrepareKernel(Action):
    modules: Sequence[str]
    sysctls: Mapping[str, str]
    swap_off: bool


@dataclass(frozen=True)
class EnterCluster(Action):
    """Run `kubeadm init` if ``founds`` is true, or else `kubeadm join`."""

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
    # The steps that wait for the next stage, either entirely or only for their cluster part.
    later: list[str] = field(default_factory=list)

    @property
    def ends_stage(self) -> bool:
        return any(change.ends_stage for change in self.changes)

    @property
    def has_changes_before_drain(self) -> bool:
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
    # Every unfinished pod. There are many and they are rarely needed, so they are surveyed on demand.
    pods: Callable[[], Sequence[KubeObject]] = list
    # The namespaces, claims, volumes and storage classes, and the queue's Jobs. Also surveyed on demand.
    homes: Callable[[], Sequence[KubeObject]] = list
    jobs: Callable[[], Sequence[KubeObject]] = list

    @property
    def may_disrupt(self) -> bool:
        """Whether the operator allows changes in the cluster that stop running work."""
        return consents(self.inventory, None)


def consents(inventory: Inventory, host: str | None) -> bool:
    """Tell whether disruption is allowed on a host. For the cluster (None), every host must allow it."""
    entries = inventory.entries.values() if host is None else [inventory.entries[host]]
    return all(one.settings.allow_disruption for one in entries)


def _text(content: bytes | None) -> str | None:
    if content is None:
        return None
    return content.decode(json.detect_encoding(content), "replace")
