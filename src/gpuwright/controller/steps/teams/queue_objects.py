"""The objects that run the queue, and the ConfigMap with the quotas."""

from gpuwright.controller.planning.service_objects import (
    CONTROL_PLANE_LABELS,
    READ_QUOTAS,
    confinement,
    probes,
)
from gpuwright.shared import names
from gpuwright.shared.jobs.queue_client import CONTAINER
from gpuwright.shared.kube import volumes
from gpuwright.shared.kube.objects import (
    NAME_LABEL,
    KubeObject,
    labels,
    metadata,
    on_any_of,
    role,
    role_binding,
    rule,
    service_account,
)
from gpuwright.shared.teams import rules
from gpuwright.shared.workspaces import asking, users, workspace_pod
from gpuwright.shared.workspaces.defaults import WorkspaceDefaults

STEP = "teams"
NAMESPACE = "kube-system"
_DATA = "/data"
_FOLLOW = ["list", "watch"]
_IN_THE_CLUSTER = [
    rule(["nodes", "pods", "persistentvolumeclaims", "persistentvolumes"], _FOLLOW),
    rule(["jobs"], _FOLLOW, group="batch"),
    READ_QUOTAS,
]
_IN_A_TEAM = [
    rule(["jobs", "jobs/status"], ["patch"], group="batch"),
    rule(["pods"], ["patch", "delete"]),
    rule(["pods/log"], ["get"]),
    rule(["pods/eviction"], ["create"]),
    rule(["events"], ["create", "list"]),
    rule(["configmaps"], ["get", "create", "patch"]),
    rule(["deployments"], ["get"], group="apps"),
]


def account() -> KubeObject:
    return service_account(names.QUEUE, NAMESPACE, component=STEP)


def rights_in(namespace: str) -> list[KubeObject]:
    """Return the queue's role in a team's namespace. It can change nothing outside those."""
    own = role(names.QUEUE, _IN_A_TEAM, namespace, component=STEP)
    return [own, role_binding(own, account())]


def queue_objects(settings: WorkspaceDefaults) -> list[KubeObject]:
    reader = role(names.QUEUE, _IN_THE_CLUSTER, component=STEP)
    quotas = {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": metadata(names.TEAMS, NAMESPACE, component=STEP),
        "data": {rules.KEY: settings.rules().as_json() + "\n"},
    }
    return [quotas, account(), reader, role_binding(reader, account()), _deployment(settings)]


def service_pod(settings: WorkspaceDefaults, name: str, container: KubeObject) -> KubeObject:
    """Return the spec of a service's pod, which may run on a control plane or a GPU node."""
    taints = (*CONTROL_PLANE_LABELS, names.UNVERIFIED_TAINT)
    places = on_any_of([*CONTROL_PLANE_LABELS, names.MODEL_LABEL])
    image = {"image": settings.own_image, "imagePullPolicy": settings.own_image_pull_policy}
    return {
        "serviceAccountName": name,
        "enableServiceLinks": False,
        "priorityClassName": "system-cluster-critical",
        "tolerations": asking.tolerations(settings, *(f"{key}:NoSchedule" for key in taints)),
        **({} if settings.own_image_in_registry else {"affinity": places}),
        "securityContext": users.IDENTITY,
        "containers": [{**container, **image, **confinement()}],
    }


def single_pod(name: str, pod: KubeObject, component: str) -> KubeObject:
    """Return a Deployment that never has two pods."""
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": metadata(name, NAMESPACE, component=component),
        "spec": {
            "replicas": 1,
            "strategy": {"type": "Recreate"},
            "selector": {"matchLabels": {NAME_LABEL: name}},
            "template": {"metadata": {"labels": {NAME_LABEL: name, **labels(component)}}, "spec": pod},
        },
    }


def _deployment(settings: WorkspaceDefaults) -> KubeObject:
    container = {
        "name": CONTAINER,
        "command": ["python3", "-m", "gpuwright.services.queue.server", f"--data={_DATA}"],
        # SQLite sorts a large report in files.
        "env": users.as_env({"SQLITE_TMPDIR": _DATA}),
        "resources": {"requests": {"cpu": "20m", "memory": "128Mi"}},
        "volumeMounts": [{"name": "data", "mountPath": _DATA}],
        **probes({"port": names.QUEUE_PROBE_PORT}),
    }
    pod = service_pod(settings, names.QUEUE, container) | {
        "initContainers": [workspace_pod.hand_over("hand-over", settings, "data", _DATA)],
        "volumes": [{"name": "data", **volumes.by_claim(names.QUEUE)}],
    }
    return single_pod(names.QUEUE, pod, STEP)
