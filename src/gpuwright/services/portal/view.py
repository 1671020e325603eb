"""The portal's copy of the cluster's state. Pages are made from it, with no call to the API server."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial

from gpuwright.services.common.agents import ReadyPods
from gpuwright.services.common.kube import NODES, PODS, Kube
from gpuwright.services.common.mirror import Mirror
from gpuwright.services.portal.client import TYPES, collection
from gpuwright.shared import guest, names
from gpuwright.shared.gpu.ledger import Ledger
from gpuwright.shared.jobs.status import JobStatus, status_of
from gpuwright.shared.kube.objects import KubeObject
from gpuwright.shared.kube.pod_facts import labels_of
from gpuwright.shared.teams import notices
from gpuwright.shared.teams.ownership import namespace_of, team_of, user_of
from gpuwright.shared.workspaces import status
from gpuwright.shared.workspaces.defaults import WorkspaceDefaults

# A state also depends on the nodes and the settings, so none is kept for longer than this.
_FRESH_SECONDS = 10


class Groups:
    """Objects in teams' namespaces, grouped by the name of the workspace or job that they belong to."""

    def __init__(self, *labels: str) -> None:
        self._labels = labels
        self.items: dict[str, dict[str, KubeObject]] = {}
        self._name_of: dict[str, str] = {}
        self.of_user: defaultdict[str, set[str]] = defaultdict(set)
        self.changed: Callable[[str], object] = lambda name: None

    def see(self, item: KubeObject) -> None:
        own = labels_of(item)
        name = next((own[label] for label in self._labels if label in own), None)
        if name is None or not team_of(status.namespace_of(item)):
            return
        self._name_of[item["metadata"]["uid"]] = name
        self.items.setdefault(name, {})[item["metadata"]["uid"]] = item
        if user := user_of(item):
            self.of_user[user].add(name)
        self.changed(name)

    def forget(self, uid: str) -> None:
        if (name := self._name_of.pop(uid, None)) is None:
            return
        user = user_of(self.items[name].pop(uid))
        if user and user not in map(user_of, self.items[name].values()):
            self.of_user[user].discard(name)
        if not self.items[name]:
            del self.items[name]
        self.changed(name)

    def of_kind(self, name: str, kind: str) -> list[KubeObject]:
        return [item for item in self.items.get(name, {}).values() if item["kind"] == kind]


class View:
    def __init__(self, kube: Kube, settings: Callable[[], WorkspaceDefaults]) -> None:
        self._kube, self._settings = kube, settings
        self.ledger, self.nodes = Ledger(), dict[str, KubeObject]()
        self.agents, self.queues = ReadyPods(names.NODE_AGENT), ReadyPods(names.QUEUE)
        self.workspaces, self.jobs = Groups(names.WORKSPACE_LABEL, notices.LABEL), Groups(names.JOB_LABEL)
        self._statuses: dict[str, tuple[float, status.Status | None]] = {}
        self._job_statuses: dict[str, JobStatus] = {}
        self.workspaces.changed = lambda name: self._statuses.pop(name, None)
        self.jobs.changed = lambda name: self._job_statuses.pop(name, None)
        self._of_teams: dict[str, tuple[Mirror, asyncio.Task[None]]] = {}
        # By a ConfigMap's UID: a namespace, and the key of the portal that its workspaces accept.
        self.accepted_keys: dict[str, tuple[str, str]] = {}
        self._has_synced = False
        kinds = ("deployments", "services", "persistentvolumeclaims", "persistentvolumes")
        self.mirrors = [
            Mirror(kube, NODES, key="name", see=self._see_node, forget=self._forget_node),
            Mirror(kube, PODS, key="uid", see=self._see_pod, forget=self._forget_pod),
            *(self._mirror(self.workspaces, plural, labels=names.WORKSPACE_LABEL) for plural in kinds),
            self._mirror(self.jobs, "jobs", labels=names.JOB_LABEL),
        ]

    def _mirror(self, groups: Groups, plural: str, labels: str) -> Mirror:
        see, path = partial(self._see, groups, plural), collection(plural, "")
        return Mirror(self._kube, path, key="uid", see=see, forget=groups.forget, labels=labels)

    def follow_teams(self, teams: Collection[str]) -> None:
        """Watch each team's ConfigMaps. The portal may not read those of other namespaces."""
        for team in self._of_teams.keys() - set(teams):
            mirror, task = self._of_teams.pop(team)
            task.cancel()
            mirror.forget_all()
        for team in set(teams) - self._of_teams.keys():
            see, forget = self._see_config_map, self._forget_config_map
            mirror = Mirror(
                self._kube, collection("configmaps", namespace_of(team)), key="uid", see=see, forget=forget
            )
            self._of_teams[team] = mirror, asyncio.create_task(mirror.run())

    def problem(self) -> str:
        mirrors = (*self.mirrors, *(mirror for mirror, _ in self._of_teams.values()))
        return next((mirror.problem for mirror in mirrors if mirror.problem), "")

    def has_synced(self) -> bool:
        """Tell whether the copy is complete, or has been so at an earlier call."""
        self._has_synced = self._has_synced or not self.problem()
        return self._has_synced

    def _see(self, groups: Groups, plural: str, item: KubeObject) -> None:
        item["metadata"].pop("managedFields", None)
        if names.WORKSPACE_LABEL in labels_of(item) and "data" in item:  # A gateway's files are large.
            item["data"] = {key: text for key, text in item["data"].items() if key.startswith("workspace.")}
        groups.see(TYPES[plural] | item)

    def _see_config_map(self, item: KubeObject) -> None:
        if (about := item["metadata"])["name"] == names.PORTAL:
            key = item.get("data", {}).get(guest.PORTAL_KEY_FILE, "")
            self.accepted_keys[about["uid"]] = about["namespace"], key
        self._see(self.workspaces, "configmaps", item)

    def _forget_config_map(self, uid: str) -> None:
        self.accepted_keys.pop(uid, None)
        self.workspaces.forget(uid)

    def _see_node(self, node: KubeObject) -> None:
        node["metadata"].pop("managedFields", None)
        node.get("status", {}).pop("images", None)
        self.nodes[node["metadata"]["name"]] = node
        self.ledger.see_node(node)

    def _forget_node(self, name: str) -> None:
        self.nodes.pop(name, None)
        self.ledger.forget_node(name)

    def _see_pod(self, pod: KubeObject) -> None:
        self.ledger.see_pod(pod)
        self.agents.see(pod)
        self.queues.see(pod)
        for groups in (self.workspaces, self.jobs):
            self._see(groups, "pods", pod)

    def _forget_pod(self, uid: str) -> None:
        self.ledger.forget_pod(uid)
        for keeper in (self.agents, self.queues, self.workspaces, self.jobs):
            keeper.forget(uid)

    def _find_nodes(self, name: str) -> Sequence[KubeObject]:
        return [self.nodes[name]] if name in self.nodes else []

    def workspace(self, name: str) -> status.Status | None:
        """Return the state of a workspace that has an owner, or of its home."""
        made, found = self._statuses.get(name, (-_FRESH_SECONDS, None))
        if name in self.workspaces.items and time.monotonic() - made >= _FRESH_SECONDS:
            items = list(self.workspaces.items[name].values())
            own = [item for item in items if notices.LABEL not in labels_of(item) and user_of(item)]
            texts = tuple(
                text for item in items if notices.LABEL in labels_of(item) for text in notices.texts(item)
            )
            settings = self._settings().in_namespace(status.namespace_of((own or items)[0]))
            each = status.statuses_among(self._find_nodes, settings, own)
            found = replace(each[0], notices=texts) if each else None
            self._statuses[name] = time.monotonic(), found
        return found

    def workspaces_of(self, user: str | None) -> list[status.Status]:
        """Return one person's workspaces, or everybody's."""
        wanted = self.workspaces.items if user is None else self.workspaces.of_user.get(user, ())
        return [one for name in sorted(wanted) if (one := self.workspace(name)) and user in (None, one.user)]

    def server_of(self, name: str) -> KubeObject | None:
        """Return the pod that serves a workspace."""
        return status.current(status.servers(self.workspaces.of_kind(name, "Pod")))

    def job(self, name: str) -> JobStatus | None:
        if name not in self._job_statuses:
            for job in self.jobs.of_kind(name, "Job"):
                unit = self._settings().share_unit_mib
                self._job_statuses[name] = status_of(job, self.jobs.of_kind(name, "Pod"), unit)
        return self._job_statuses.get(name)

    def jobs_of(self, user: str | None) -> list[JobStatus]:
        """Return one person's jobs, or everybody's, the oldest first."""
        wanted = self.jobs.items if user is None else self.jobs.of_user.get(user, ())
        found = [one for name in wanted if (one := self.job(name)) and user in (None, one.user)]
        return sorted(found, key=lambda one: (one.submitted, one.name))

    async def until(self, holds: Callable[[], object], seconds: float = 3) -> None:
        """Wait a little for the watches to show a change that was just made."""
        deadline = time.monotonic() + seconds
        while not holds() and time.monotonic() < deadline:
            await asyncio.sleep(0.05)
