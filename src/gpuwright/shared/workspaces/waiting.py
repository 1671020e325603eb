"""Waiting for workspaces to run, and for new keys to reach one."""

import time
from collections.abc import Sequence
from dataclasses import replace
from enum import Enum, auto

from gpuwright.shared import guest, progress
from gpuwright.shared.errors import GpuwrightError
from gpuwright.shared.kube import drift, owners, pods
from gpuwright.shared.kube.client import KubeClient
from gpuwright.shared.kube.objects import KubeObject
from gpuwright.shared.polling import poll
from gpuwright.shared.workspaces import status
from gpuwright.shared.workspaces.blueprint import Blueprint
from gpuwright.shared.workspaces.home_state import node_of
from gpuwright.shared.workspaces.updates import Parts, is_started
from gpuwright.shared.workspaces.workspace_pod import CONTAINER

# Time for a pod to be created. With the Recreate strategy, the old pod must end first.
_CREATION_SECONDS = 60
# A refusal stays in the Deployment's status until the next try, and a quota notices an ended pod late.
_REFUSAL_SECONDS = 4
# Time for a home to be provisioned and bound, and a scheduler to answer.
_BINDING_SECONDS = 180
_KEYS_SECONDS = 150


class _Stage(Enum):
    NO_POD = auto()
    REFUSED = auto()
    OVER_QUOTA = auto()
    UNBOUND = auto()
    NO_ROOM = auto()
    HOME_AWAY = auto()
    STARTING = auto()
    FAILED = auto()
    RUNNING = auto()


# In these stages, the workspace starts by itself once something else has changed.
_IN_LINE = (_Stage.OVER_QUOTA, _Stage.NO_ROOM, _Stage.HOME_AWAY)


class _Start:
    """Follows one workspace's start from poll to poll."""

    def __init__(self, cluster: KubeClient, blueprint: Blueprint, wait_for_home: bool) -> None:
        self.name, self.stage, self.cause = blueprint.name, _Stage.NO_POD, ""
        self._nodes, self._since, self._pull = status.nodes_in(cluster), time.monotonic(), pods.PullWatch()
        settings = blueprint.settings
        self._timeouts = {
            _Stage.NO_POD: _CREATION_SECONDS,
            _Stage.REFUSED: _REFUSAL_SECONDS,
            _Stage.OVER_QUOTA: _REFUSAL_SECONDS,
            _Stage.UNBOUND: _BINDING_SECONDS,
            _Stage.NO_ROOM: settings.room_wait,
            # An autoscaler may be bringing the home's node back.
            _Stage.HOME_AWAY: settings.pod_timeout if wait_for_home else settings.share_wait,
            _Stage.STARTING: settings.pod_timeout,
        }

    def is_over(self, items: Sequence[KubeObject]) -> bool:
        """Look at the workspace's objects, and tell whether to stop waiting."""
        parts = {item["kind"]: item for item in items}
        if is_started(parts):
            stamp = drift.stamp_of(parts["Deployment"]["spec"]["template"])
            pod = status.current([pod for pod in status.servers(items) if drift.stamp_of(pod) == stamp])
            stage, self.cause = self._stage(parts, pod), status.state_of(self._nodes, parts, pod)[1]
        else:
            stage, self.cause = _Stage.FAILED, "it was stopped or deleted meanwhile."
        if stage != self.stage:
            self.stage, self._since = stage, time.monotonic()
        return time.monotonic() - self._since >= self._timeouts.get(stage, 0)

    def _stage(self, parts: Parts, pod: KubeObject | None) -> _Stage:
        if pod is None:
            if not owners.refusal(parts["Deployment"]):
                return _Stage.NO_POD
            return _Stage.OVER_QUOTA if status.is_over_quota(parts["Deployment"]) else _Stage.REFUSED
        if pods.is_ready(pod):
            return _Stage.RUNNING
        if pod["spec"].get("nodeName"):
            self._pull.see(pod)
            return _Stage.FAILED if self._pull.given_up or status.crashes(pod) else _Stage.STARTING
        verdict = pods.condition(pod, "PodScheduled")
        if verdict.get("status") != "False" or "persistentvolumeclaim" in verdict.get("message", "").lower():
            return _Stage.UNBOUND
        away = status.home_is_away(self._nodes, pod, node_of(parts.get("PersistentVolume")))
        return _Stage.HOME_AWAY if away else _Stage.NO_ROOM

    def __str__(self) -> str:
        text = f"The workspace {self.name} is not running: {self.cause}"
        if self.stage not in _IN_LINE:
            return text
        return f"{text} It stays in line, and starts when there is room. `workspace stop` takes it out."


def _follow(cluster: KubeClient, blueprints: Sequence[Blueprint], wait_for_home: bool) -> list[_Start]:
    """Wait for all the workspaces at once. Return those that do not run in the end."""
    spaces = {blueprint.settings.namespace: blueprint.settings for blueprint in blueprints}
    only = blueprints[0].name if len(blueprints) == 1 else None
    starts = [_Start(cluster, blueprint, wait_for_home) for blueprint in blueprints]
    pending = list(starts)

    def done() -> bool | None:
        query = status.query(blueprints[0].settings, "deployments,persistentvolumes,pods", only)
        [found] = cluster.find_each(query if len(spaces) == 1 else replace(query, namespace=""))
        groups = {
            name: own for one in spaces.values() for name, own in status.by_workspace(one, found).items()
        }
        pending[:] = [start for start in pending if not start.is_over(groups.get(start.name, ()))]
        progress.waiting_for("; ".join(one.cause if only else f"{one.name}: {one.cause}" for one in pending))
        return not pending or None

    poll(done, blueprints[0].settings.pod_timeout)
    return [start for start in starts if start.stage != _Stage.RUNNING]


def until_running(cluster: KubeClient, blueprint: Blueprint) -> None:
    for start in _follow(cluster, [blueprint], wait_for_home=True):
        raise GpuwrightError(str(start))


def until_running_or_in_line(cluster: KubeClient, blueprints: Sequence[Blueprint]) -> list[str]:
    """Return a note for each workspace that waits for room. Raise an error if any fails for another cause."""
    left = _follow(cluster, blueprints, wait_for_home=False)
    if any(start.stage not in _IN_LINE for start in left):
        raise GpuwrightError("\n".join(map(str, left)))
    return list(map(str, left))


def touch(cluster: KubeClient, item: KubeObject) -> None:
    """Change an annotation, so that the object's controller or kubelet syncs it now."""
    cluster.patch(item, {"metadata": {"annotations": {"gpuwright.io/touched": str(time.time())}}})


def until_keys_arrive(cluster: KubeClient, blueprint: Blueprint) -> None:
    """Wait until the running workspace has its new keys.

    The kubelet updates a mounted file within about a minute, or at once when the pod is touched.
    """

    def holds() -> bool | None:
        found = status.find(cluster, blueprint.settings, "pods", blueprint.name)
        pod = status.current(status.servers(found))
        if pod is None or not pod["spec"].get("nodeName") or status.fault(pod):
            return True  # It reads them when it starts.
        progress.waiting_for(f"the keys have not reached {blueprint.name} yet")
        touch(cluster, pod)
        return cluster.output_of(pod, CONTAINER, guest.command("keys")) == blueprint.authorized_keys or None

    if not poll(holds, _KEYS_SECONDS):
        raise GpuwrightError(
            f"The workspace {blueprint.name} does not have its new keys yet, so an old one may still work. "
            f"`gpuwright workspace stop {blueprint.name}` shuts everybody out."
        )
