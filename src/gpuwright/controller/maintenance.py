"""Takes a node out of service with notice to its people, and brings it back."""

import json
import time
from dataclasses import dataclass
from datetime import UTC, datetime

from gpuwright.controller.clients.cluster import Cluster
from gpuwright.host.system import tail
from gpuwright.shared import names, progress
from gpuwright.shared.errors import GpuwrightError, InputError, some
from gpuwright.shared.kube import pod_facts
from gpuwright.shared.kube.client import UNFINISHED_PODS, Query
from gpuwright.shared.kube.objects import KubeObject
from gpuwright.shared.polling import poll
from gpuwright.shared.teams import jobs
from gpuwright.shared.teams.ownership import user_of
from gpuwright.shared.workspaces import telling
from gpuwright.shared.workspaces.blueprint import name_of
from gpuwright.shared.workspaces.directory import Directory

# On the Node: whether it was cordoned before, and the workspaces that the drain has stopped.
RECORD = "gpuwright.io/drain"


@dataclass(frozen=True)
class Affected:
    """``kind`` is workspace, home, job or pod."""

    kind: str
    name: str
    user: str | None
    effect: str


class Maintenance:
    def __init__(self, cluster: Cluster, directory: Directory, node: str) -> None:
        self._cluster, self._directory, self._name = cluster, directory, node
        known = {one["metadata"]["name"]: one for one in cluster.find("nodes")}
        if node not in known:
            raise InputError(f"There is no Node {node[:80]}. There are {some(sorted(known))}.")
        self._node = known[node]
        self._is_drained = RECORD in pod_facts.annotations_of(self._node)
        new = {"was_cordoned": bool(self._node["spec"].get("unschedulable")), "stopped": []}
        self._record: KubeObject = (
            json.loads(pod_facts.annotations_of(self._node)[RECORD]) if self._is_drained else new
        )

    def _pods(self) -> list[KubeObject]:
        [found] = self._cluster.find_each(
            Query("pods", fields=f"{UNFINISHED_PODS.fields},spec.nodeName={self._name}")
        )
        return [pod for pod in found if not pod_facts.belongs_to_node(pod)]

    def affected(self) -> list[Affected]:
        found, here = [], self._pods()
        running = set(filter(None, map(name_of, here)))
        for one in self._directory.statuses():
            if one.name in running:
                found.append(Affected("workspace", one.name, one.user, "is stopped, which ends its programs"))
            elif one.node == self._name and one.state != "deleted":
                found.append(
                    Affected("home", one.name, one.user, "is stored here, so its workspace cannot start")
                )
        for pod in (one for one in here if not name_of(one)):
            if job := pod_facts.labels_of(pod).get(names.JOB_LABEL):
                found.append(Affected("job", job, user_of(pod), "may finish, or else goes back to the queue"))
            else:
                effect = (
                    "is evicted" if pod_facts.controller_of(pod) else "is deleted, and nothing makes it again"
                )
                found.append(Affected("pod", pod_facts.name_of(pod), user_of(pod), effect))
        return found

    def drain(self, deadline: int, warning: int, reason: str, timeout: int) -> list[str]:
        """Empty the node, and return the workspaces that were stopped.

        Jobs get up to ``deadline`` seconds to finish, and running workspaces at least ``warning`` seconds.
        """
        self._store(unschedulable=True)
        began, affected = time.time(), self.affected()
        warning = min(warning, deadline) * any(one.kind == "workspace" for one in affected)
        why = f"{self._name} is being taken out of service{f' ({reason})' * bool(reason)}"
        self._tell(affected, why, began + warning, began + deadline)

        def is_time() -> bool | None:
            left = [job for pod in self._pods() if (job := pod_facts.labels_of(pod).get(names.JOB_LABEL))]
            progress.waiting_for(
                f"{some(left)} may finish" if left else f"workspaces stop at {_clock(began + warning)}"
            )
            return (not left and time.time() >= began + warning) or None

        poll(is_time, deadline)
        for name in sorted(set(filter(None, map(name_of, self._pods())))):
            self._record["stopped"] = sorted({*self._record["stopped"], name})
            self._store(unschedulable=True)
            self._directory.manager_of(name).stop(name, f"{why}.")
        flags = ("--ignore-daemonsets", "--delete-emptydir-data", "--force", f"--timeout={timeout}s")
        output = self._cluster.run("drain", self._name, *flags, timeout=timeout + 60)
        if output.code:
            raise GpuwrightError(
                f"{self._name} is cordoned, but some pods have not left:\n{tail(output.err, 4)}"
            )
        return list(self._record["stopped"])

    def _tell(self, affected: list[Affected], why: str, earliest: float, latest: float) -> None:
        texts = {
            "workspace": f"{why}. Save your work: this workspace is stopped from {_clock(earliest)} on.",
            "home": f"{why}. This workspace's home is there, so it cannot start until the node is back.",
            "job": f"{why}. If the job still runs at {_clock(latest)}, it goes back to the queue.",
        }
        items = self._cluster.find("deployments", labels=names.WORKSPACE_LABEL)
        deployments = {name_of(item): item for item in items}
        queued = {
            item["metadata"]["name"]: item for item in self._cluster.find("jobs", labels=names.JOB_LABEL)
        }
        for one in affected:
            if one.kind == "job" and one.name in queued:
                self._cluster.patch(
                    queued[one.name], {"metadata": {"annotations": {jobs.NOTICE: texts["job"]}}}
                )
            elif one.kind in texts and one.user and one.name in deployments:
                telling.tell(self._cluster, deployments[one.name], texts[one.kind])

    def _store(self, unschedulable: bool, is_over: bool = False) -> None:
        record = None if is_over else json.dumps(self._record)
        patch = {
            "metadata": {"annotations": {RECORD: record}},
            "spec": {"unschedulable": unschedulable or None},
        }
        self._cluster.patch(self._node, patch)

    def resume(self) -> tuple[list[str], list[str]]:
        """Undo a drain. Return the workspaces that were started again, and what else there is to say."""
        if not self._is_drained:
            raise InputError(f"{self._name} was not drained by `gpuwright node drain`. Nothing was changed.")
        started, stays_shut = [], self._record["was_cordoned"]
        said = [f"{self._name} was cordoned before the drain, and stays so."] * stays_shut
        self._store(stays_shut)
        for name in self._record["stopped"]:
            try:
                self._directory.manager_of(name).start(name, wait=False)
                started.append(name)
            except GpuwrightError as error:
                said.append(f"{name} was not started: {error}")
        self._store(stays_shut, is_over=True)
        return started, said


def _clock(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%a %H:%M} UTC"
