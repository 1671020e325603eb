"""What the `workspace` command does to the cluster."""

import base64
import json
from collections.abc import Iterable
from dataclasses import dataclass, replace

from gpuwright import actions, names, pods
from gpuwright.cluster import poll
from gpuwright.errors import GpuwrightError, InputError
from gpuwright.fleet import Fleet
from gpuwright.objects import users, workspace
from gpuwright.objects.common import COMPONENT_LABEL, NAME_LABEL, KubeObject
from gpuwright.objects.gateway import TOKEN_KEY
from gpuwright.objects.workspace import BY_COMMAND, DECLARED, Blueprint
from gpuwright.plan import drift, gateway
from gpuwright.plan import workspaces as planner
from gpuwright.plan.model import Change, Note
from gpuwright.plan.workspace_updates import Parts, is_started, may_hold_work
from gpuwright.settings.workspaces import Workspace
from gpuwright.workspaces import homes, waiting

_KINDS = "serviceaccounts,roles,rolebindings,configmaps,services,deployments,secrets"


@dataclass(frozen=True)
class Status:
    """``state`` is running, starting, waiting, failing, stopped, or deleted for a home that is left."""

    name: str
    state: str
    kind: str | None = None
    gpu: str | None = None
    kernels: int = 0
    node: str | None = None
    declared: bool = False
    address: str | None = None
    detail: str = ""


class Manager:
    def __init__(self, fleet: Fleet) -> None:
        self.fleet, self.cluster, self.settings = fleet, fleet.required_cluster(), fleet.inventory.settings

    def _query(self, kinds: str, name: str | None) -> tuple[str, ...]:
        selector = f"{names.WORKSPACE_LABEL}={name}" if name else names.WORKSPACE_LABEL
        return kinds, "--namespace", self.settings.namespace, "--selector", selector

    def parts(self, name: str) -> dict[str, KubeObject]:
        return {item["kind"]: item for item in self.cluster.get(*self._query(_KINDS, name))}

    def find(self, name: str) -> tuple[Blueprint, Parts]:
        parts = self.parts(name)
        if not {"ConfigMap", "Deployment", "Service"} <= parts.keys():
            if name in self.settings.workspaces:
                raise InputError(f"The workspace {name} is declared, but not there yet. Run gpuwright apply.")
            raise InputError(f"There is no workspace {name}. `gpuwright workspace list` shows them all.")
        return Blueprint.recorded_in(parts["ConfigMap"], self.settings), parts

    def _carry_out(self, planned: Iterable[Change | Note]) -> list[str]:
        changes = [change for change in planned if isinstance(change, Change)]
        for change in changes:
            for action in change.actions:
                actions.on_cluster(self.fleet, action)
        return [warning for change in changes for warning in change.warnings]

    def _refuse_declared(self, name: str, advice: str) -> None:
        if name in self.settings.workspaces:
            raise InputError(f"The workspace {name} is declared in gpuwright_workspaces. {advice}")

    def create(self, name: str, spec: Workspace, identities: tuple[str, ...], wait: bool) -> list[str]:
        """Returns what the user should know."""
        self._refuse_declared(name, "gpuwright apply creates it.")
        blueprint, parts = Blueprint(name, spec, self.settings, BY_COMMAND, identities), self.parts(name)
        if "Deployment" in parts:
            raise InputError(
                f"There is a workspace {name} already. To change it, delete it and create it again: "
                "its home stays."
            )
        nodes, spaces = self.cluster.get_each(("nodes",), ("namespace", self.settings.namespace))
        planner.require_possible(blueprint, nodes)
        had_home = any(homes.find(self.cluster, self.settings, name))
        namespace = gateway.plan_namespace(self.settings, [space["metadata"]["name"] for space in spaces])
        said = self._carry_out(
            [*namespace, *planner.converge(blueprint, planner.objects(blueprint), parts, wait)]
        )
        return said + [f"It has the home of an earlier workspace {name}, with its files."] * had_home

    def start(self, name: str, wait: bool) -> None:
        """Start a workspace. Unless it is running, it first takes up today's settings and image."""
        blueprint, parts = self.find(name)
        deployment = parts["Deployment"]
        own_pods = self.cluster.get(*self._query("pods", name))
        if not may_hold_work(parts, own_pods):
            if blueprint.component == DECLARED and name in self.settings.workspaces:
                blueprint = Blueprint(name, self.settings.workspaces[name], self.settings)
            *_, deployment = wanted = planner.objects(blueprint)
            self._carry_out(planner.converge(blueprint, wanted, parts, wait=False, in_use=False))
        self.cluster.patch(deployment, {"spec": {"replicas": 1}})
        if wait:
            waiting.until_running(self.cluster, blueprint, drift.stamp_of(deployment["spec"]["template"]))

    def stop(self, name: str) -> None:
        self.cluster.patch(self.find(name)[1]["Deployment"], {"spec": {"replicas": 0}})
        self._until_gone(name)

    def _until_gone(self, name: str) -> None:
        """Its kernels too. A pod on a node that is down never goes, and holds nothing there."""

        def gone() -> bool | None:
            nodes, left = self.cluster.get_each(("nodes",), self._query("pods", name))
            down = {node["metadata"]["name"] for node in nodes if not pods.is_ready(node)}
            ended = [
                pod["spec"].get("nodeName") in down or pod["status"]["phase"] == "Failed" for pod in left
            ]
            return all(ended) or None

        if not poll(gone, self.settings.pod_timeout):
            raise GpuwrightError(f"The pods of the workspace {name} have not ended, so its GPU is not free.")

    def set_keys(self, name: str, keys: list[str], identities: tuple[str, ...]) -> None:
        self._refuse_declared(name, "Change its keys there, and run gpuwright apply.")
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
        if not any(item["metadata"]["labels"][COMPONENT_LABEL] == BY_COMMAND for item in parts.values()):
            self._refuse_declared(name, "Take it out there, and run gpuwright apply.")
        if not parts:
            if not any(homes.find(self.cluster, self.settings, name)):
                raise InputError(f"There is no workspace {name}, and no home of one.")
            if not data:
                raise InputError(f"The workspace {name} is deleted already. --data deletes its home.")

    def delete(self, name: str, data: bool) -> None:
        if parts := self.parts(name):
            self._carry_out([planner.deletion(name, parts)])
        self._until_gone(name)
        if data:
            homes.erase(self.cluster, self.settings, name)

    def token(self, name: str) -> str:
        where = (workspace.object_name(name), "--namespace", self.settings.namespace)
        secret = json.loads(self.cluster.must("get", "secret", *where, "-o", "json"))
        return base64.b64decode(secret["data"][TOKEN_KEY]).decode()

    def statuses(self, name: str | None = None) -> list[Status]:
        kinds = "configmaps,services,deployments,persistentvolumeclaims,persistentvolumes,pods"
        found, by_name = self.cluster.get(*self._query(kinds, name)), dict[str, list[KubeObject]]()
        for item in found:
            owner = (
                item["spec"].get("claimRef", {}) if item["kind"] == "PersistentVolume" else item["metadata"]
            )
            if owner.get("namespace") == self.settings.namespace:
                by_name.setdefault(str(workspace.name_of(item)), []).append(item)
        return [self._status(name, items) for name, items in sorted(by_name.items())]

    def _status(self, name: str, items: list[KubeObject]) -> Status:
        parts = {item["kind"]: item for item in items}
        home_on = homes.node_of(parts.get("PersistentVolume"))
        if not {"ConfigMap", "Deployment"} <= parts.keys():
            return Status(name, "deleted", node=home_on, detail="its home is kept")
        own = [item for item in items if item["kind"] == "Pod"]
        servers = [pod for pod in own if NAME_LABEL in pod["metadata"]["labels"]]
        pod = waiting.current(servers)
        state, detail = _state(pod) if is_started(parts) else ("stopped", "")
        node = (pod and pod["spec"].get("nodeName")) or home_on
        try:
            blueprint = Blueprint.recorded_in(parts["ConfigMap"], self.settings)
            gpu = users.gpu_in_words(blueprint.gpu_user)
        except InputError as error:
            return Status(name, state, node=node, detail=str(error))
        address = _address(parts.get("Service"), pod)
        declared = blueprint.component == DECLARED
        return Status(
            name, state, blueprint.spec.kind, gpu, len(own) - len(servers), node, declared, address, detail
        )


def _state(pod: KubeObject | None) -> tuple[str, str]:
    if pod is None:
        return "starting", "it has no pod yet"
    if pods.is_ready(pod):
        return "running", ""
    if fault := waiting.fault(pod):
        return "failing", fault
    return "starting" if pod["spec"].get("nodeName") else "waiting", pods.why_not_running(pod)


def _address(service: KubeObject | None, pod: KubeObject | None) -> str | None:
    """Where an exposed workspace is reached from outside."""
    if service is None or service["spec"]["type"] == "ClusterIP":
        return None
    port = service["spec"]["ports"][0]
    for entry in service["status"].get("loadBalancer", {}).get("ingress", ()):
        return f"{entry.get('hostname') or entry['ip']}:{port['port']}"
    return f"{(pod and pod['status'].get('hostIP')) or 'any node'}:{port.get('nodePort')}"
