"""Updating a workspace without stopping the programs that run in it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from gpuwright.shared.changes import WorkspaceState
from gpuwright.shared.errors import InputError
from gpuwright.shared.kube import pods
from gpuwright.shared.kube.objects import KubeObject
from gpuwright.shared.workspaces.blueprint import Blueprint, name_of

# A workspace's objects, by kind.
Parts = Mapping[str, KubeObject]


def is_started(parts: Parts) -> bool:
    return "Deployment" in parts and bool(parts["Deployment"]["spec"].get("replicas", 1))


def state_of(namespace: str, name: str, parts: Parts) -> WorkspaceState:
    uid = parts.get("Deployment", {}).get("metadata", {}).get("uid")
    return WorkspaceState(namespace, name, uid, is_started(parts))


def may_hold_work(parts: Parts, all_pods: Sequence[KubeObject]) -> bool:
    """Return False only if the workspace is stopped, or the cluster shows that nothing runs in it."""
    if not is_started(parts):
        return False
    deployment = parts["Deployment"]
    place = (deployment["metadata"]["namespace"], name_of(deployment))
    own = [pod for pod in all_pods if (pod["metadata"].get("namespace"), name_of(pod)) == place]
    if not own:
        return not pods.condition(deployment, "ReplicaFailure")
    return any(
        status["name"] == pod["spec"]["containers"][0]["name"] and "running" in status["state"]
        for pod in own
        for status in pod["status"].get("containerStatuses", ())
    )


def without_restart(blueprint: Blueprint, wanted: Sequence[KubeObject], parts: Parts) -> list[KubeObject]:
    """Return the part of ``wanted`` that is safe to apply while the old pod runs.

    The old pod keeps its template, its rights and its files. Who may reach it changes at once.
    """
    running = as_running(blueprint, parts)
    kept = {"Deployment", "Role", "ConfigMap"}
    if running.spec.kind != blueprint.spec.kind:
        kept.add("Service")  # Each kind listens on another port.
    safe = [item for item in wanted if item["kind"] not in kept & parts.keys()]
    data = parts.get("ConfigMap", {}).get("data", {})
    if running.kind.uses_ssh and data and data.get("authorized_keys") != running.authorized_keys:
        data = {**data, **running.record(), "authorized_keys": running.authorized_keys}
        safe.append(running.item("ConfigMap", data=data))
    return safe


def recorded(blueprint: Blueprint, parts: Parts) -> Blueprint | None:
    """Return the workspace as it was last applied, or None if its record is missing or damaged."""
    try:
        return Blueprint.recorded_in(parts["ConfigMap"], blueprint.settings)
    except (KeyError, InputError):
        return None


def as_running(blueprint: Blueprint, parts: Parts) -> Blueprint:
    """Return the workspace with the settings of its current pod, but with the keys of ``blueprint``."""
    before = recorded(blueprint, parts) or blueprint
    if not before.kind.uses_ssh:
        return before
    return replace(before, spec=before.spec.model_copy(update={"keys": blueprint.spec.keys}))


def should_run(blueprint: Blueprint, parts: Parts) -> bool:
    """Tell whether the workspace is to be started.

    The key ``stopped`` counts only when the workspace is created, and when that key changes. At other times
    `start`, `stop` and the idle limit decide.
    """
    before = recorded(blueprint, parts) or blueprint
    if "Deployment" not in parts or before.spec.stopped != blueprint.spec.stopped:
        return not blueprint.spec.stopped
    return is_started(parts)


def asks_for_another_place(blueprint: Blueprint, parts: Parts) -> bool:
    """Tell whether the workspace's GPU or node differs from what was last applied."""
    keys = {
        "kind",
        "gpu_mem",
        "gpu_count",
        "gpu_percent",
        "on_demand",
        "gpus",
        "gpu_model",
        "orion",
        "node",
        "kernels",
    }
    before = recorded(blueprint, parts)
    return before is None or before.spec.model_dump(include=keys) != blueprint.spec.model_dump(include=keys)
