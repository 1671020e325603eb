"""Actions on Kubernetes objects, and carrying them out with any client."""

import base64
import secrets
from collections.abc import Sequence
from dataclasses import dataclass

from gpuwright.shared.changes import Action
from gpuwright.shared.errors import GpuwrightError
from gpuwright.shared.kube import drift, pods
from gpuwright.shared.kube.client import KubeClient
from gpuwright.shared.kube.objects import KubeObject
from gpuwright.shared.polling import poll


@dataclass(frozen=True)
class ApplyObjects(Action):
    objects: Sequence[KubeObject]


@dataclass(frozen=True)
class DeleteObjects(Action):
    objects: Sequence[KubeObject]


@dataclass(frozen=True)
class EnsureSecret(Action):
    """Give the Secret a random value under ``key``, unless it has one."""

    secret: KubeObject
    key: str


@dataclass(frozen=True)
class AwaitNoPods(Action):
    workload: KubeObject
    node: str | None = None


@dataclass(frozen=True)
class PatchObject(Action):
    """A merge patch, for an object that is not ours."""

    target: KubeObject
    patch: KubeObject


def carry_out(cluster: KubeClient, action: Action, timeout: float) -> None:
    """Carry out one of this module's actions. ``timeout`` limits a wait for pods."""
    match action:
        case ApplyObjects():
            cluster.apply(action.objects)
        case DeleteObjects():
            cluster.delete(action.objects)
        case PatchObject():
            cluster.patch(action.target, action.patch)
        case EnsureSecret():
            _ensure_secret(cluster, action)
        case AwaitNoPods():
            _wait_until_gone(cluster, action, timeout)
        case _:
            raise TypeError(f"{action} is not for the cluster")


def _ensure_secret(cluster: KubeClient, action: EnsureSecret) -> None:
    """Create the Secret with a random value. If it has a value already, keep that and only add our labels."""
    metadata = action.secret["metadata"]
    found = cluster.find("secrets", metadata["name"], metadata["namespace"])
    if any(action.key in secret["data"] for secret in found):
        cluster.patch(action.secret, {"metadata": {"labels": metadata["labels"]}})
        return
    value = base64.b64encode(secrets.token_urlsafe(32).encode()).decode()
    try:
        cluster.apply([{**action.secret, "data": {action.key: value}}])
    except GpuwrightError as error:
        raise GpuwrightError(f"{drift.title(action.secret)}: {str(error).replace(value, '')}") from None


def workload_pods(cluster: KubeClient, workload: KubeObject) -> list[KubeObject]:
    selector = ",".join(
        f"{key}={value}" for key, value in workload["spec"]["selector"]["matchLabels"].items()
    )
    return cluster.find("pods", namespace=workload["metadata"]["namespace"], labels=selector)


def _wait_until_gone(cluster: KubeClient, wanted: AwaitNoPods, timeout: float) -> None:
    """Wait until the workload has no pods.

    Ignore pods on a Node that is down: they never end, and do no harm.
    """

    def gone() -> bool | None:
        up = {node["metadata"]["name"] for node in cluster.find("nodes") if pods.is_ready(node)}
        places = {pod["spec"].get("nodeName") for pod in workload_pods(cluster, wanted.workload)} & up
        return None if (wanted.node in places if wanted.node else places) else True

    if not poll(gone, timeout):
        raise GpuwrightError(
            f"The pods of {drift.title(wanted.workload)} did not end within {timeout:.0f} s."
        )
