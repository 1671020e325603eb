"""Updating a workspace without stopping the programs that run in it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from gpuwright import pods
from gpuwright.errors import InputError
from gpuwright.objects.common import KubeObject
from gpuwright.objects.workspace import Blueprint, name_of
from gpuwright.plan import history

# A workspace's objects, by kind.
Parts = Mapping[str, KubeObject]


def is_started(parts: Parts) -> bool:
    return "Deployment" in parts and bool(parts["Deployment"]["spec"].get("replicas", 1))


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
    if running.spec.kind == "ssh" and (config_map := history.restorable(parts.get("ConfigMap"))):
        data = config_map.setdefault("data", {})
        if data.get("authorized_keys") != running.authorized_keys:
            data |= {**running.record(), "authorized_keys": running.authorized_keys}
            safe.append(config_map)
    return safe


def as_running(blueprint: Blueprint, parts: Parts) -> Blueprint:
    """Return the workspace as its present pod was asked for, with the keys of ``blueprint``."""
    try:
        before = Blueprint.recorded_in(parts["ConfigMap"], blueprint.settings)
    except (KeyError, InputError):  # The record is missing or damaged.
        return blueprint
    if before.spec.kind != "ssh":
        return before
    return replace(before, spec=before.spec.model_copy(update={"keys": blueprint.spec.keys}))
