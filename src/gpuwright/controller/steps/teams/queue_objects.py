"""The objects that run the queue, and the ConfigMap with the quotas."""

from gpuwright.controller.planning.service_objects import (
    READ_QUOTAS,
    probes,
)
from gpuwright.controller.planning.single_service import DATA, single_service
from gpuwright.shared import names
from gpuwright.shared.kube.objects import (
    KubeObject,
    metadata,
    role,
    role_binding,
    rule,
    service_account,
)
from gpuwright.shared.teams import rules
from gpuwright.shared.workspaces import users
from gpuwright.shared.workspaces.defaults import WorkspaceDefaults

STEP = "teams"
NAMESPACE = "kube-system"
_FOLLOW = ["list", "watch"]
_IN_THE_CLUSTER = [
    rule(["nodes", "pods", "persistentvolumeclaims", "persistentvolumes"], _FOLLOW),
    rule(["jobs"], _FOLLOW, group="batch"),
    READ_QUOTAS,
    rule(["tokenreviews"], ["create"], group="authentication.k8s.io"),
]
_IN_A_TEAM = [
    rule(["jobs", "jobs/status"], ["patch"], group="batch"),
    rule(["pods"], ["patch", "delete"]),
    rule(["pods/status"], ["patch"]),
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


def _deployment(settings: WorkspaceDefaults) -> KubeObject:
    container = {
        "command": ["python3", "-m", "gpuwright.services.queue.server", f"--data={DATA}"],
        # SQLite sorts a large report in files.
        "env": users.as_env({"SQLITE_TMPDIR": DATA}),
        "resources": {"requests": {"cpu": "20m", "memory": "128Mi"}},
        **probes({"port": names.QUEUE_PROBE_PORT}),
    }
    return single_service(names.QUEUE, settings, container, component=STEP)
