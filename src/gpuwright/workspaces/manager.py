"""What the `workspace` command does to the cluster."""

import base64
import json
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import replace

from gpuwright import actions, owners, pods, progress
from gpuwright.cluster import poll
from gpuwright.errors import GpuwrightError, InputError, if_interrupted
from gpuwright.fleet import Fleet
from gpuwright.objects import workspace
from gpuwright.objects.common import COMPONENT_LABEL, KubeObject
from gpuwright.objects.gateway import TOKEN_KEY
from gpuwright.objects.workspace import BY_COMMAND, DECLARED, Blueprint
from gpuwright.plan import gateway
from gpuwright.plan import workspaces as planner
from gpuwright.plan.model import Change, Note
from gpuwright.plan.workspace_updates import Parts, is_started, may_hold_work
from gpuwright.settings.workspaces import Workspace
from gpuwright.workspaces import homes, lease, status, waiting

_KINDS = "serviceaccounts,roles,rolebindings,configmaps,services,deployments,secrets"
_ESSENTIAL = {"ConfigMap", "Deployment", "Service"}


class Manager:
    """Each method that changes a workspace holds its Lease, and reads its state only once it has that."""

    def __init__(self, fleet: Fleet) -> None:
        self.fleet, self.cluster, self.settings = fleet, fleet.required_cluster(), fleet.inventory.settings

    def _held(self, name: str) -> AbstractContextManager[Callable[[], None]]:
        return lease.held(self.fleet, self.settings.namespace, name)

    def _get(self, kinds: str, name: str) -> list[KubeObject]:
        return self.cluster.get(*status.query(self.settings, kinds, name))

    def parts(self, name: str) -> dict[str, KubeObject]:
        return {item["kind"]: item for item in self._get(_KINDS, name)}

    def find(self, name: str) -> tuple[Blueprint, Parts]:
        parts = self.parts(name)
        if not parts.keys() >= _ESSENTIAL:
            raise self._not_whole(name, parts)
        return Blueprint.recorded_in(parts["ConfigMap"], self.settings), parts

    def _not_whole(self, name: str, parts: Parts) -> InputError:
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
                actions.on_cluster(self.fleet, action)
        return [warning for change in changes for warning in change.warnings]

    def _refuse_declared(self, name: str, advice: str) -> None:
        if name in self.settings.workspaces:
            raise InputError(f"The workspace {name} is declared in gpuwright_workspaces. {advice}")

    def _await(self, blueprint: Blueprint) -> None:
        """Wait without the Lease, so that `stop` and `delete` work meanwhile."""
        with if_interrupted(
            f"{blueprint.name} goes on starting. `gpuwright workspace list` shows its state."
        ):
            waiting.until_running(self.cluster, blueprint)

    def create(self, name: str, spec: Workspace, identities: tuple[str, ...], wait: bool) -> list[str]:
        """Create a workspace, and return what the user should know."""
        self._refuse_declared(name, "gpuwright apply creates it.")
        blueprint = Blueprint(name, spec, self.settings, BY_COMMAND, identities)
        with self._held(name):
            parts = self.parts(name)
            if parts.keys() >= {"Deployment", "ConfigMap"}:
                raise InputError(
                    f"There is a workspace {name} already. To change it, delete it and create it again: "
                    "its home stays."
                )
            nodes, spaces = self.cluster.get_each(("nodes",), ("namespace", self.settings.namespace))
            planner.require_possible(blueprint, nodes)
            known = homes.survey(self.cluster, self.settings)
            blueprint = planner.fitted(blueprint, known, nodes, lambda: self.cluster.nodes_and_pods()[1])
            said = self._carry_out(
                gateway.plan_namespace(self.settings, [space["metadata"]["name"] for space in spaces])
            )
            said += self._converge(blueprint, planner.objects(blueprint), parts, start=not spec.stopped)
        if known.exists(name):
            said.append(f"It has the home of an earlier workspace {name}, with its files.")
        elif known.new_ones_are_folders:
            said.append(planner.FOLDER_WARNING)
        if wait and not spec.stopped:
            self._await(blueprint)
        return said

    def _converge(
        self, blueprint: Blueprint, wanted: list[KubeObject], parts: Parts, start: bool
    ) -> list[str]:
        return self._carry_out(
            planner.converge(blueprint, wanted, parts, wait=False, in_use=False, start=start)
        )

    def start(self, name: str, wait: bool) -> None:
        """Start a workspace, and make any part that it lacks.

        Unless it is running, it first takes up today's settings and image.
        """
        with self._held(name):
            parts, known = self.parts(name), homes.survey(self.cluster, self.settings)
            blueprint = self._as_wanted(name, parts)
            nodes, residents = self.cluster.nodes_and_pods()
            blueprint = planner.fitted(blueprint, known, nodes, lambda: residents)
            wanted = planner.objects(blueprint)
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
            return Blueprint(name, self.settings.workspaces[name], self.settings)
        if "ConfigMap" not in parts:
            raise self._not_whole(name, parts)
        return Blueprint.recorded_in(parts["ConfigMap"], self.settings)

    def stop(self, name: str) -> None:
        with self._held(name):
            if "Deployment" not in (parts := self.parts(name)):
                raise self._not_whole(name, parts)
            self.cluster.patch(parts["Deployment"], {"spec": {"replicas": 0}})
            self._until_gone(name)

    def _until_gone(self, name: str) -> None:
        """Wait for its kernels too. A pod on a node that is down never goes, and holds nothing there."""

        def gone() -> bool | None:
            nodes, found = self.cluster.get_each(("nodes",), status.query(self.settings, "pods", name))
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
            if before.spec.kind != "ssh":
                raise InputError(f"{name} is a {before.spec.kind} workspace, which takes no keys.")
            spec = Workspace(**{**before.spec.model_dump(exclude_unset=True), "keys": keys})
            after = replace(before, spec=spec, identities=identities)
            self.cluster.apply([item for item in planner.objects(after) if item["kind"] == "ConfigMap"])
            if is_started(parts):
                waiting.until_keys_hold(self.cluster, after)

    def require_deletable(self, name: str, data: bool) -> None:
        parts = self.parts(name)
        if BY_COMMAND not in _components(parts):
            self._refuse_declared(name, "Take it out there, and run gpuwright apply.")
        if not parts:
            if not homes.survey(self.cluster, self.settings).exists(name):
                raise InputError(f"There is no workspace {name}, and no home of one.")
            if not data:
                raise InputError(f"The workspace {name} is deleted already. --data deletes its home.")

    def delete(self, name: str, data: bool) -> None:
        with self._held(name) as renew:
            if parts := self.parts(name):
                self._carry_out([planner.deletion(name, parts)])
                renew()
            self._until_gone(name)
            if data:
                renew()
                homes.erase(self.cluster, self.settings, name)

    def token(self, name: str) -> str:
        where = (workspace.object_name(name), "--namespace", self.settings.namespace)
        secret = json.loads(self.cluster.must("get", "secret", *where, "-o", "json"))
        return base64.b64decode(secret["data"][TOKEN_KEY]).decode()

    def statuses(self, name: str | None = None) -> list[status.Status]:
        return status.statuses(self.cluster, self.settings, name)


def _components(parts: Parts) -> set[str]:
    return {item["metadata"]["labels"][COMPONENT_LABEL] for item in parts.values()}
