"""The state of workspaces, and the cause when one does not run."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from gpuwright.shared import names
from gpuwright.shared.errors import InputError
from gpuwright.shared.gpu.closed import why_closed
from gpuwright.shared.kube import owners, pods
from gpuwright.shared.kube.client import KubeClient, Query
from gpuwright.shared.kube.objects import NAME_LABEL, KubeObject
from gpuwright.shared.redact import redact
from gpuwright.shared.teams import notices
from gpuwright.shared.teams.ownership import team_of, user_of
from gpuwright.shared.workspaces import blueprint as workspace
from gpuwright.shared.workspaces import users
from gpuwright.shared.workspaces.blueprint import DECLARED, Blueprint
from gpuwright.shared.workspaces.defaults import WorkspaceDefaults
from gpuwright.shared.workspaces.home_state import node_of
from gpuwright.shared.workspaces.updates import Parts, is_started

KINDS = "configmaps,services,deployments,persistentvolumeclaims,persistentvolumes,pods"
# Returns the Node with a name, in a list that is empty if there is none.
FindNodes = Callable[[str], Sequence[KubeObject]]
_CRASHES = ("CrashLoopBackOff", "CreateContainerConfigError")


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
    user: str | None = None
    team: str | None = None
    # What its owner has been told, the oldest first.
    notices: tuple[str, ...] = ()


def nodes_in(cluster: KubeClient) -> FindNodes:
    return lambda name: cluster.find("nodes", name)


def query(settings: WorkspaceDefaults, kinds: str, name: str | None = None) -> Query:
    """Return the query for the objects of one workspace, or of all."""
    selector = f"{names.WORKSPACE_LABEL}={name}" if name else names.WORKSPACE_LABEL
    return Query(kinds, namespace=settings.namespace, labels=selector)


def find(
    cluster: KubeClient, settings: WorkspaceDefaults, kinds: str, name: str | None = None
) -> list[KubeObject]:
    """Return the objects of one workspace, or of all."""
    return cluster.find_each(query(settings, kinds, name))[0]


def namespace_of(item: KubeObject) -> str:
    """Return an object's namespace, or for a volume that of its claim."""
    holder = item["spec"].get("claimRef", {}) if item["kind"] == "PersistentVolume" else item["metadata"]
    return str(holder.get("namespace", ""))


def by_workspace(settings: WorkspaceDefaults, found: Sequence[KubeObject]) -> dict[str, list[KubeObject]]:
    groups: dict[str, list[KubeObject]] = {}
    for item in found:
        if namespace_of(item) == settings.namespace:
            groups.setdefault(str(workspace.name_of(item)), []).append(item)
    return dict(sorted(groups.items()))


def statuses(cluster: KubeClient, settings: WorkspaceDefaults, name: str | None = None) -> list[Status]:
    return with_notices(
        cluster, statuses_among(nodes_in(cluster), settings, find(cluster, settings, KINDS, name))
    )


def statuses_among(
    nodes: FindNodes, settings: WorkspaceDefaults, found: Sequence[KubeObject]
) -> list[Status]:
    """Return the state of each workspace that has objects among these, in the settings' namespace."""

    def owned(name: str, items: list[KubeObject]) -> Status:
        user = next(filter(None, map(user_of, items)), None)
        return replace(
            _status(nodes, settings, name, items), user=user, team=user and team_of(settings.namespace)
        )

    return [owned(name, items) for name, items in by_workspace(settings, found).items()]


def with_notices(cluster: KubeClient, found: Sequence[Status]) -> list[Status]:
    selector = f"{notices.LABEL}={found[0].name}" if len(found) == 1 else notices.LABEL
    maps = cluster.find("configmaps", labels=selector) if any(one.user for one in found) else []
    texts = {one["metadata"]["labels"][notices.LABEL]: tuple(notices.texts(one)) for one in maps}
    return [replace(one, notices=texts.get(one.name, ())) for one in found]


def servers(items: Sequence[KubeObject]) -> list[KubeObject]:
    """Return a workspace's own pods, without its kernels."""
    return [item for item in items if item["kind"] == "Pod" and NAME_LABEL in item["metadata"]["labels"]]


def current(found: Sequence[KubeObject]) -> KubeObject | None:
    """Return the newest pod that is neither terminating nor evicted."""
    staying = [
        pod
        for pod in found
        if "deletionTimestamp" not in pod["metadata"] and pod["status"]["phase"] != "Failed"
    ]
    return max(staying, key=lambda pod: pod["metadata"]["creationTimestamp"], default=None)


def fault(pod: KubeObject, reasons: Sequence[str] = (*_CRASHES, *pods.PULL_FAILURES)) -> str | None:
    """Say what keeps one of the pod's containers from running, if it waits for one of these reasons."""
    status = pod["status"]
    for one in (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())):
        waiting = one["state"].get("waiting", {})
        if waiting.get("reason") not in reasons:
            continue
        if waiting["reason"] == "ErrImageNeverPull":
            return f"{pod['spec']['nodeName']} lacks {one['image']}. Run gpuwright apply, which loads it."
        last = one.get("lastState", {}).get("terminated", {})
        cause = last.get("message") or last.get("reason") or waiting.get("message") or waiting["reason"]
        return redact(f"its container {one['name']}: {cause.strip()[-800:]}")
    return None


def crashes(pod: KubeObject) -> bool:
    return fault(pod, _CRASHES) is not None


def is_over_quota(deployment: KubeObject) -> bool:
    """Tell whether its pod was refused by a quota, which frees up when other pods end."""
    return "exceeded quota" in pods.condition(deployment, "ReplicaFailure").get("message", "")


def home_is_away(nodes: FindNodes, pod: KubeObject, home_on: str | None) -> str:
    """Say why the node that holds the home cannot take the pod at all. The answer is empty if it can."""
    if home_on is None:
        return ""
    tolerated = [one.get("key") for one in pod["spec"].get("tolerations", ())]
    found = nodes(home_on)
    closed = why_closed(found[0], tolerated) if found else "is no longer in the cluster"
    return closed and f"Its home is on {home_on}, which {closed}."


def state_of(nodes: FindNodes, parts: Parts, pod: KubeObject | None) -> tuple[str, str]:
    """Return the state of a started workspace, and the cause if it does not run."""
    if pod is None:
        if refusal := owners.refusal(parts["Deployment"]):
            return "waiting" if is_over_quota(parts["Deployment"]) else "failing", f"{refusal}."
        return "starting", "it has no pod yet"
    if pods.is_ready(pod):
        return "running", ""
    if cause := fault(pod):
        return "failing", cause
    cause, home_on = pods.why_not_running(pod), node_of(parts.get("PersistentVolume"))
    if pod["spec"].get("nodeName"):
        return "starting", cause
    tied = f"Its home is on {home_on}, so it must run there. " if home_on else ""
    return "waiting", home_is_away(nodes, pod, home_on) or f"{tied}{cause}"


def _status(nodes: FindNodes, settings: WorkspaceDefaults, name: str, items: list[KubeObject]) -> Status:
    parts = {item["kind"]: item for item in items}
    home_on = node_of(parts.get("PersistentVolume"))
    if not {"ConfigMap", "Deployment"} & parts.keys():
        return Status(name, "deleted", node=home_on, detail="its home is kept")
    pod = current(servers(items))
    node = (pod and pod["spec"].get("nodeName")) or home_on
    if missing := sorted({"ConfigMap", "Deployment", "Service", "PersistentVolumeClaim"} - parts.keys()):
        state, detail = "failing", incomplete(settings, name, missing)
    else:
        state, detail = state_of(nodes, parts, pod) if is_started(parts) else ("stopped", "")
    if "ConfigMap" in missing:
        return Status(name, state, node=node, detail=detail)
    try:
        blueprint = Blueprint.recorded_in(parts["ConfigMap"], settings)
        gpu = users.gpu_in_words(blueprint.gpu_user)
    except InputError as error:
        return Status(name, state, node=node, detail=str(error))
    kernels = sum(item["kind"] == "Pod" for item in items) - len(servers(items))
    address, declared = _address(parts.get("Service"), pod), blueprint.component == DECLARED
    return Status(name, state, blueprint.spec.kind, gpu, kernels, node, declared, address, detail)


def incomplete(settings: WorkspaceDefaults, name: str, missing: Sequence[str]) -> str:
    """Say which objects a workspace lacks, and how to get them back."""
    # For a workspace that the command made, only the ConfigMap has its settings.
    can_start = "ConfigMap" not in missing or name in settings.workspaces
    remedy = f"start {name}` makes what is missing" if can_start else f"create {name} ...` makes it again"
    return f"It has no {' and no '.join(missing)}. `gpuwright workspace {remedy}."


def _address(service: KubeObject | None, pod: KubeObject | None) -> str | None:
    """Return the address at which an exposed workspace is reached from outside."""
    if service is None or service["spec"]["type"] == "ClusterIP":
        return None
    port = service["spec"]["ports"][0]
    for entry in service["status"].get("loadBalancer", {}).get("ingress", ()):
        return f"{entry.get('hostname') or entry['ip']}:{port['port']}"
    return f"{(pod and pod['status'].get('hostIP')) or 'any node'}:{port.get('nodePort')}"
