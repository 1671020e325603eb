"""Creates, starts, stops and deletes workspaces. The `workspace` command is one caller."""

import base64
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import replace

from gpuwright.shared import progress
from gpuwright.shared.changes import Change, Note
from gpuwright.shared.errors import GpuwrightError, InputError, if_interrupted
from gpuwright.shared.kube import owners, pods
from gpuwright.shared.kube.client import KubeClient, Query
from gpuwright.shared.kube.lease import new_run_id
from gpuwright.shared.kube.objects import COMPONENT_LABEL, KubeObject
from gpuwright.shared.kube.tokens import TOKEN_KEY
from gpuwright.shared.polling import poll
from gpuwright.shared.teams.ownership import user_of
from gpuwright.shared.workspaces import (
    actions,
    admission,
    homes,
    moving,
    placing,
    planning,
    status,
    telling,
    waiting,
)
from gpuwright.shared.workspaces.blueprint import BY_COMMAND, DECLARED, Blueprint, name_of, object_name
from gpuwright.shared.workspaces.defaults import WorkspaceDefaults
from gpuwright.shared.workspaces.home_state import node_of
from gpuwright.shared.workspaces.lease import WorkspaceLocks
from gpuwright.shared.workspaces.updates import Parts, is_started, may_hold_work
from gpuwright.shared.workspaces.workspace_settings import Workspace

_KINDS = "serviceaccounts,roles,rolebindings,configmaps,services,deployments,secrets,networkpolicies"
_ESSENTIAL = {"ConfigMap", "Deployment", "Service"}


class Manager:
    """Manages workspaces. A method that changes one takes its Lease first, and only then reads its state."""

    def __init__(self, cluster: KubeClient, settings: WorkspaceDefaults) -> None:
        self.cluster, self.settings = cluster, settings

    def _held(self, name: str) -> AbstractContextManager[Callable[[], None]]:
        # Each call is a holder of its own, so that a server's threads take turns too.
        locks = WorkspaceLocks(self.cluster, new_run_id(), self.settings)
        return locks.held(self.settings.namespace, name)

    def parts(self, name: str) -> dict[str, KubeObject]:
        return {item["kind"]: item for item in status.find(self.cluster, self.settings, _KINDS, name)}

    def find(self, name: str) -> tuple[Blueprint, Parts]:
        parts = self.parts(name)
        if not parts.keys() >= _ESSENTIAL:
            raise self._missing_error(name, parts)
        return Blueprint.recorded_in(parts["ConfigMap"], self.settings), parts

    def _missing_error(self, name: str, parts: Parts) -> InputError:
        if parts.keys() & _ESSENTIAL:
            cause = status.incomplete(self.settings, name, sorted(_ESSENTIAL - parts.keys()))
            return InputError(f"The workspace {name} is incomplete. {cause}")
        if name in self.settings.workspaces:
            return InputError(f"The workspace {name} is declared, but not there yet. Run gpuwright apply.")
        return InputError(f"There is no workspace {name}. `gpuwright workspace list` shows them all.")

    def _carry_out(self, planned: Iterable[Change | Note]) -> list[str]:
        changes = [change for change in planned if isinstance(change, Change)]
        for change in changes:
            for action in change.actions:
                actions.carry_out(self.cluster, action, self.settings.pod_timeout)
        return [warning for change in changes for warning in change.warnings]

    def _refuse_declared(self, name: str, advice: str) -> None:
        if name in self.settings.workspaces:
            raise InputError(f"The workspace {name} is declared in gpuwright_workspaces. {advice}")

    def _await(self, blueprint: Blueprint) -> None:
        """Wait without the Lease, so that `stop` and `delete` work meanwhile."""
        with if_interrupted(
            f"{blueprint.name} is still starting. `gpuwright workspace list` shows its state."
        ):
            waiting.until_running(self.cluster, blueprint)

    def create(
        self,
        name: str,
        spec: Workspace,
        identities: tuple[str, ...],
        wait: bool,
        require_name: Callable[[], None] = lambda: None,
    ) -> list[str]:
        """Create a workspace, and return what the user should know. ``require_name`` may refuse its name."""
        self._refuse_declared(name, "gpuwright apply creates it.")
        blueprint = Blueprint(name, spec, self.settings, BY_COMMAND, identities)
        if self.settings.team:  # Its Lease needs the namespace.
            planning.require_team(
                self.settings, bool(self.cluster.find("namespaces", self.settings.namespace))
            )
        with self._held(name):
            require_name()
            parts = self.parts(name)
            if parts.keys() >= {"Deployment", "ConfigMap"}:
                raise InputError(
                    f"There is a workspace {name} already. `gpuwright workspace update` changes it."
                )
            (nodes, residents), known = (
                self.cluster.nodes_and_pods(),
                homes.survey(self.cluster, self.settings),
            )
            planning.require_possible(blueprint, nodes)
            admission.require_room(blueprint, nodes, () if spec.stopped else residents)
            blueprint = planning.fitted(blueprint, known, placing.Room(nodes, lambda: residents))
            said = self._carry_out(
                planning.plan_namespace(self.settings, [self.settings.namespace] * known.has_namespace)
            )
            said += self._converge(blueprint, planning.objects(blueprint), parts, start=not spec.stopped)
        if blueprint.kind.uses_ssh and spec.user and not blueprint.authorized_keys:
            said.append(f"{spec.user} has no key in gpuwright_people, so `workspace connect` cannot log in.")
        if known.exists(name):
            said.append(f"It has the home of an earlier workspace {name}, with its files.")
        elif known.new_ones_are_folders:
            said.append(planning.FOLDER_WARNING)
        if wait and not spec.stopped:
            self._await(blueprint)
        return said

    def _converge(
        self, blueprint: Blueprint, wanted: list[KubeObject], parts: Parts, start: bool
    ) -> list[str]:
        return self._carry_out(
            planning.converge(blueprint, wanted, parts, wait=False, in_use=False, start=start)
        )

    def start(self, name: str, wait: bool) -> None:
        """Start a workspace, and make any part that it lacks.

        Unless it is running, it first gets the current settings and image.
        """
        with self._held(name):
            parts, known = self.parts(name), homes.survey(self.cluster, self.settings)
            blueprint = self._as_wanted(name, parts)
            nodes, residents = self.cluster.nodes_and_pods()
            if not is_started(parts):
                admission.require_room(blueprint, nodes, _others(name, residents))
            blueprint = planning.fitted(blueprint, known, placing.Room(nodes, lambda: residents))
            wanted = planning.objects(blueprint)
            if may_hold_work(parts, residents):
                wanted = [item for item in wanted if item["kind"] not in parts]
            if not known.claim(name):
                homes.ensure(self.cluster, blueprint)
            self._converge(blueprint, wanted, parts, start=True)
            if "Deployment" in parts and owners.refusal(parts["Deployment"]):
                waiting.touch(self.cluster, parts["Deployment"])  # Its next try can be many minutes away.
        if wait:
            self._await(blueprint)

    def _as_wanted(self, name: str, parts: Parts) -> Blueprint:
        """Return the workspace as the inventory declares it, or else as its ConfigMap records it."""
        if name in self.settings.workspaces and _components(parts) == {DECLARED}:
            declared = Blueprint.of(name, self.settings.workspaces[name], self.settings)
            if declared.settings.namespace == self.settings.namespace:
                return declared
        if "ConfigMap" not in parts:
            raise self._missing_error(name, parts)
        blueprint = Blueprint.recorded_in(parts["ConfigMap"], self.settings)
        if blueprint.has_lost_owner:
            spec = blueprint.spec
            raise InputError(f"The owner of {name}, {spec.user}, is no longer in the team {spec.team}.")
        return blueprint

    def _planned_update(self, name: str, spec: Workspace) -> tuple[Blueprint, Parts, bool]:
        """Return the workspace with new keys, its objects, and whether a restart would end its programs."""
        self._refuse_declared(name, "Change it there, and run gpuwright apply.")
        parts, known = self.find(name)[1], homes.survey(self.cluster, self.settings)
        nodes, residents = self.cluster.nodes_and_pods()
        blueprint = replace(self._as_wanted(name, parts), spec=spec)
        planning.require_possible(blueprint, nodes)
        admission.require_room(blueprint, nodes, _others(name, residents) if is_started(parts) else ())
        placing.best_node(blueprint, nodes, residents, node_of(known.folder(name)))
        blueprint = planning.fitted(blueprint, known, placing.Room(nodes, lambda: residents))
        restarts = planning.ends_pod(planning.objects(blueprint), parts, runs=True)
        return blueprint, parts, restarts and may_hold_work(parts, residents)

    def would_lose_work(self, name: str, spec: Workspace) -> bool:
        return self._planned_update(name, spec)[2]

    def update(self, name: str, spec: Workspace, wait: bool) -> bool:
        """Give a workspace new keys, and return whether it restarts for them."""
        with self._held(name):
            blueprint, parts, _ = self._planned_update(name, spec)
            known, wanted = homes.survey(self.cluster, self.settings), planning.objects(blueprint)
            claim, is_resized = (
                known.claim(name),
                spec.home_size != self._as_wanted(name, parts).spec.home_size,
            )
            if claim and is_resized and not known.folder(name):
                self.cluster.patch(claim, {"spec": {"resources": {"requests": {"storage": spec.home_size}}}})
            self._converge(blueprint, wanted, parts, start=False)
        if (restarts := planning.ends_pod(wanted, parts, runs=True)) and wait:
            self._await(blueprint)
        return restarts

    def require_still(self, name: str) -> None:
        """Raise an error unless the workspace is stopped, and no job needs its home."""
        if is_started(self.parts(name)):
            raise InputError(
                f"The workspace {name} is started. Stop it first, so that its files do not change."
            )
        self._until_gone(name)
        homes.require_unused(self.cluster, self.settings, name)

    def move(self, name: str, node: str) -> None:
        """Move a stopped workspace's home to another node."""
        with self._held(name) as renew:
            move = moving.Move(self.cluster, self.find(name)[0], node)
            move.check()
            self.require_still(name)
            move.run(renew)

    def stop(self, name: str, reason: str = "") -> None:
        """Stop a workspace. Its owner is told the ``reason``, if there is one."""
        with self._held(name):
            if "Deployment" not in (parts := self.parts(name)):
                raise self._missing_error(name, parts)
            if reason and user_of(parts["Deployment"]) and is_started(parts):
                telling.tell(self.cluster, parts["Deployment"], f"The workspace was stopped: {reason}")
            self.cluster.patch(parts["Deployment"], {"spec": {"replicas": 0}})
            self._until_gone(name)

    def _until_gone(self, name: str) -> None:
        """Wait until the workspace's pods and kernels have ended.

        Ignore pods on a node that is down: they never end, and hold nothing there.
        """

        def gone() -> bool | None:
            nodes, found = self.cluster.find_each(Query("nodes"), status.query(self.settings, "pods", name))
            down = {node["metadata"]["name"] for node in nodes if not pods.is_ready(node)}
            left = [
                pod["metadata"]["name"]
                for pod in found
                if pod["spec"].get("nodeName") not in down and pod["status"]["phase"] != "Failed"
            ]
            progress.waiting_for(f"{', '.join(left)} must end" if left else "")
            return not left or None

        if not poll(gone, self.settings.pod_timeout):
            raise GpuwrightError(f"The pods of the workspace {name} have not ended, so its GPU is not free.")

    def set_keys(self, name: str, keys: list[str], identities: tuple[str, ...]) -> None:
        self._refuse_declared(name, "Change its keys there, and run gpuwright apply.")
        with self._held(name):
            before, parts = self.find(name)
            if not before.kind.uses_ssh:
                raise InputError(f"{name} is a {before.spec.kind} workspace, which takes no keys.")
            spec = Workspace(**{**before.spec.model_dump(exclude_unset=True), "keys": keys})
            after = replace(before, spec=spec, identities=identities)
            self.cluster.apply([item for item in planning.objects(after) if item["kind"] == "ConfigMap"])
            if is_started(parts):
                waiting.until_keys_arrive(self.cluster, after)

    def require_deletable(self, name: str, data: bool) -> None:
        parts = self.parts(name)
        if data:
            homes.require_unused(self.cluster, self.settings, name)
        if BY_COMMAND not in _components(parts):
            self._refuse_declared(name, "Remove it there, and run gpuwright apply.")
        if not parts:
            if not homes.survey(self.cluster, self.settings).exists(name):
                raise InputError(f"There is no workspace {name}, and no home of one.")
            if not data:
                raise InputError(f"The workspace {name} is deleted already. --data deletes its home.")

    def delete(self, name: str, data: bool) -> None:
        with self._held(name) as renew:
            if parts := self.parts(name):
                self._carry_out([planning.deletion(name, parts)])
                renew()
            self._until_gone(name)
            if data:
                renew()
                homes.erase(self.cluster, self.settings, name)

    def token(self, name: str) -> str:
        data = self.cluster.secret_data(self.settings.namespace, object_name(name))
        return base64.b64decode(data[TOKEN_KEY]).decode()

    def statuses(self, name: str | None = None) -> list[status.Status]:
        return status.statuses(self.cluster, self.settings, name)


def _others(name: str, residents: Iterable[KubeObject]) -> list[KubeObject]:
    return [pod for pod in residents if name_of(pod) != name]


def _components(parts: Parts) -> set[str]:
    return {item["metadata"]["labels"][COMPONENT_LABEL] for item in parts.values()}
