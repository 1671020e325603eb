"""Findings about a control plane's scheduler: its manifest, and the files that it needs to start."""

import posixpath
from collections.abc import Sequence
from typing import Any

import yaml

from gpuwright.controller.distributions.kubeadm.scheduler import manifest_path
from gpuwright.controller.doctor.model import Finding, Findings, from_error
from gpuwright.controller.formats.edits.scheduler import SCHEDULER_CONFIG, configuration_paths
from gpuwright.controller.planning.survey import Machine
from gpuwright.shared.errors import GpuwrightError


def manifest(machine: Machine) -> Findings:
    """Report a second scheduler manifest, and files that the manifest names but the host lacks.

    Any other fault of the manifest shows when the scheduler step is planned.
    """
    try:
        path = manifest_path(machine)
    except GpuwrightError as error:
        if len(machine.survey.manifests) > 1:
            yield from_error("scheduler_backup", machine.name, error, "Keep one manifest in that folder.")
        return
    for named in _named_by_manifest(machine):
        if not _has(machine, named):
            yield Finding(
                "scheduler_config",
                machine.name,
                "problem",
                f"{path} names {named}, which the host lacks. The scheduler cannot start without it.",
                _restore(named),
            )


def recorded_path(cluster_configuration: str) -> str | None:
    """Return the host path of the scheduler's ``--config`` file in kubeadm's ClusterConfiguration, if any."""
    try:
        scheduler = yaml.safe_load(cluster_configuration)["scheduler"]
        arguments = scheduler["extraArgs"]
        if isinstance(arguments, list):  # From v1beta4.
            arguments = {argument["name"]: argument["value"] for argument in arguments}
        return _on_host(arguments["config"], scheduler.get("extraVolumes") or ())
    except (yaml.YAMLError, KeyError, TypeError):
        return None


def _on_host(inside: str, volumes: Sequence[dict[str, Any]]) -> str:
    for volume in sorted(volumes, key=lambda volume: -len(volume["mountPath"])):
        point = volume["mountPath"].rstrip("/")
        if f"{inside}/".startswith(f"{point}/"):
            return posixpath.normpath(f"{volume['hostPath']}/{inside[len(point) :]}")
    return inside


def recorded_file(machine: Machine, path: str) -> Findings:
    """Report a scheduler configuration file that kubeadm's record names, but that this host may lack.

    At the next upgrade, kubeadm writes the path into the manifest, whether the file exists or not.
    """
    if not machine.survey.manifests or _has(machine, path) or path in _named_by_manifest(machine):
        return
    record = f"kubeadm's record gives the scheduler {path}"
    if path == SCHEDULER_CONFIG:
        evidence = f"{record}, which the host lacks. After `kubeadm upgrade`, its scheduler will not start."
        yield Finding("scheduler_config", machine.name, "problem", evidence, _restore(path))
    else:  # The survey reads only our file and those that the manifest names.
        yield Finding(
            "scheduler_config",
            machine.name,
            "warning",
            f"{record}, which this host's manifest does not name. `kubeadm upgrade` will switch to it.",
            "Check that the file is there and names the extender, or correct the ConfigMap kubeadm-config.",
        )


def _named_by_manifest(machine: Machine) -> list[str]:
    try:
        path = manifest_path(machine)
        return configuration_paths(path, machine.file(path) or b"")
    except GpuwrightError:
        return []


def _has(machine: Machine, path: str) -> bool:
    return path in machine.survey.files or path in machine.survey.unreadable


def _restore(path: str) -> str:
    if path == SCHEDULER_CONFIG:
        return "Run `gpuwright apply --only scheduler`, which writes it."
    return "Copy it from another control plane or a backup, or take the flag out of the manifest."
