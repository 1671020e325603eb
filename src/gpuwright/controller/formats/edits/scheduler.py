"""Point the kube-scheduler static pod at our extender."""

import hashlib
import posixpath
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from gpuwright.controller.formats.edits.document import Document
from gpuwright.controller.formats.edits.scheduler_config import (
    Flags,
    carry_flags,
    carry_kubeconfig,
    set_version,
)
from gpuwright.controller.formats.edits.scheduler_extenders import (
    from_policy,
    merge_extender,
    other_extenders,
    to_policy,
)
from gpuwright.controller.formats.edits.scheduler_pod import SchedulerPod
from gpuwright.host import kubeadm
from gpuwright.shared import names

SCHEDULER_CONFIG = kubeadm.SCHEDULER_CONFIG
SCHEDULER_POLICY = "/etc/kubernetes/gpuwright-scheduler-policy.json"
STAMP_ANNOTATION = "gpuwright.io/scheduler-config"

_CONFIG = "config"
_POLICY = "policy-config-file"
_OLDEST_EDITABLE = (1, 16)
_FIRST_WITH_EXTENDERS = (1, 19)
_FIRST_WITHOUT_POLICY = (1, 23)
_FIRST_WITHOUT_PORT = (1, 24)
# The flags that we remove, and the first scheduler version that fails to start with each.
FATAL_FROM = {_POLICY: _FIRST_WITHOUT_POLICY, "port": _FIRST_WITHOUT_PORT, "address": _FIRST_WITHOUT_PORT}


@dataclass(frozen=True)
class SchedulerEdit:
    manifest: bytes
    config_path: str
    config: bytes
    version: tuple[int, int]
    stamp: str
    notes: tuple[str, ...]


def configuration_paths(path: str, manifest: bytes) -> list[str]:
    """Return the host paths of the configuration and the Policy that the manifest uses, in that order."""
    pod = SchedulerPod(path, manifest)
    return [_on_host(pod, inside) for flag in (_CONFIG, _POLICY) if (inside := _named_file(pod, flag))]


def edit_scheduler(
    path: str,
    manifest: bytes,
    files: Mapping[str, bytes],
    extender: Mapping[str, Any],
    version: tuple[int, int] | None = None,
) -> SchedulerEdit:
    """Return the scheduler's manifest and configuration with our extender added.

    ``files`` holds, by host path, those of ``configuration_paths`` and of our own files that exist.
    """
    pod = SchedulerPod(path, manifest)
    version = version or pod.version()
    if not _OLDEST_EDITABLE <= version < (2, 0):
        cause = f"kube-scheduler {version[0]}.{version[1]} is not supported"
        raise pod.error("", cause, "gpuwright knows the configuration of Kubernetes 1.16 and later.")
    if pod.flag("policy-configmap"):
        raise pod.error(
            "policy-configmap",
            "the scheduler reads its Policy from a ConfigMap",
            "Move the Policy into a file given by --policy-config-file.",
        )

    policy = _existing_policy(pod, files)
    rules = sorted(policy.data.keys() - {"apiVersion", "kind", "extenders"}) if policy else []
    if policy and rules and version >= _FIRST_WITHOUT_POLICY:
        raise policy.error(
            rules[:1],
            "schedulers from 1.23 read no Policy, and this one holds more than extenders",
            "Express its rules as a profile in a file given by --config, and remove --policy-config-file.",
        )
    if rules or version < _FIRST_WITH_EXTENDERS:
        config, notes = _edit_policy(pod, policy, extender, version)
    else:
        config, notes = _edit_configuration(pod, policy, files, extender, version)

    if version >= _FIRST_WITHOUT_PORT:
        for flag in ("port", "address"):
            if pod.flag(flag) is not None:
                pod.remove_flag(flag)
                notes.append(f"--{flag} is removed, because it stops schedulers from 1.24.")

    content = config.render()
    # The kubelet restarts a static pod when its manifest changes, and never for a mounted file.
    stamp = f"sha256-{hashlib.sha256(content).hexdigest()[:16]}"
    keys = ["metadata", "annotations", STAMP_ANNOTATION]
    # A manifest that kubeadm has rebuilt from its record has no stamp. That alone needs no restart.
    if config.changed or pod.document.changed or pod.document.get(keys, str):
        pod.document.set(keys, stamp)
    notes += config.notes() + pod.document.notes()
    return SchedulerEdit(pod.document.render(), config.source.path, content, version, stamp, tuple(notes))


def with_extender(
    config: Document, flags: Flags, extender: Mapping[str, Any], version: tuple[int, int], ours: bool
) -> list[str]:
    """Add our extender to the configuration of a scheduler that has no Policy, and return notes."""
    return _prepare(config, flags, version, ours) + merge_extender(config, extender)


def _prepare(config: Document, flags: Flags, version: tuple[int, int], ours: bool) -> list[str]:
    """Give the file a version that the scheduler reads, and the flags that the file would silence."""
    blank = not config.data
    notes = set_version(config, version, ours)
    return notes + (carry_flags(flags, config, version) if ours or blank else carry_kubeconfig(flags, config))


def without_extender(content: bytes) -> bytes:
    """Remove our extender from our configuration file, and keep everything else."""
    config = Document.yaml(SCHEDULER_CONFIG, content)
    extenders = config.get(["extenders"], list)
    extenders[:] = [one for one in extenders if names.EXTENDER_PATH not in one.get("urlPrefix", "")]
    if not extenders:
        config.data.pop("extenders", None)
    return config.render()


def _named_file(pod: SchedulerPod, flag: str) -> str | None:
    inside = pod.flag(flag)
    if inside and ("$" in inside or not posixpath.isabs(inside)):
        raise pod.error(flag, f"--{flag} is not a plain absolute path", "Write the path out in full.")
    return inside


def _on_host(pod: SchedulerPod, inside: str) -> str:
    """Return the host path of a file in the container. If it is not mounted, assume the same path."""
    return pod.host_path(inside) or posixpath.normpath(inside)


def _point_at(pod: SchedulerPod, flag: str, ours: str) -> str:
    """Make sure that the flag and a mount are there, and return the file's path on the host."""
    inside = _named_file(pod, flag)
    if not inside:
        pod.remove_flag(flag)
        pod.add_flag(flag, inside := ours)
    pod.mount(posixpath.normpath(inside))
    return _on_host(pod, inside)


def _existing_policy(pod: SchedulerPod, files: Mapping[str, bytes]) -> Document | None:
    inside = _named_file(pod, _POLICY)
    if not inside or (path := _on_host(pod, inside)) not in files:
        return None
    policy = Document.yaml(path, files[path])
    if policy.data and policy.data.get("kind", "Policy") != "Policy":
        raise policy.error(["kind"], "not a Policy", "Give a configuration with --config instead.")
    return policy


def _edit_policy(
    pod: SchedulerPod, policy: Document | None, extender: Mapping[str, Any], version: tuple[int, int]
) -> tuple[Document, list[str]]:
    if version < _FIRST_WITH_EXTENDERS and pod.flag(_CONFIG):
        raise pod.error(
            _CONFIG,
            "before 1.19, --config makes the scheduler ignore the Policy that names extenders",
            "Upgrade Kubernetes, or go back to flags.",
        )
    notes = []
    foreign = pod.flag(_POLICY) not in (None, SCHEDULER_POLICY)
    path = _point_at(pod, _POLICY, SCHEDULER_POLICY)
    if not policy and foreign:
        notes.append(f"{path} was not found, so it is written anew.")
    if not policy or not policy.data:
        policy = Document.json(path, b"")
        policy.data.update(kind="Policy", apiVersion="v1")
    if version >= _FIRST_WITH_EXTENDERS:
        notes.append(f"{path} has rules of its own and stays in use; schedulers from 1.23 read no Policy.")
    return policy, notes + merge_extender(policy, to_policy(extender))


def _edit_configuration(
    pod: SchedulerPod,
    policy: Document | None,
    files: Mapping[str, bytes],
    extender: Mapping[str, Any],
    version: tuple[int, int],
) -> tuple[Document, list[str]]:
    ours = (_named_file(pod, _CONFIG) or SCHEDULER_CONFIG) == SCHEDULER_CONFIG
    path = _point_at(pod, _CONFIG, SCHEDULER_CONFIG)
    if not ours and path not in files:
        raise pod.error(
            _CONFIG,
            f"the configuration {path}, which the extender has to be merged into, was not found",
            "Restore it or remove the flag. With `preview`, name a copy with --config FILE.",
        )
    config = Document.yaml(path, files.get(path, b""))
    notes = _prepare(config, pod, version, ours)
    if pod.flag(_POLICY) is not None:
        pod.remove_flag(_POLICY)
        for entry in map(from_policy, other_extenders(policy) if policy else []):
            if entry not in config.get(["extenders"], list):
                config.append(["extenders"], entry)
        fate = (
            f"Its extenders move to {path}."
            if policy
            else "Its file was not found, so nothing is carried over."
        )
        notes.append(f"--policy-config-file is removed, because it stops schedulers from 1.23. {fate}")
    return config, notes + merge_extender(config, extender)
