"""Names and building blocks that the objects of the device plugin, node agent and extender share."""

from gpuwright.controller.planning.survey import Machine
from gpuwright.shared import names
from gpuwright.shared.kube.objects import (
    NAME_LABEL,
    KubeObject,
    labels,
    metadata,
    role,
    role_binding,
    rule,
    service_account,
)

DEVICE_PLUGIN = names.DEVICE_PLUGIN
EXTENDER = names.EXTENDER
UNIT_FLAG = "--unit-mib="
READ_QUOTAS = {**rule(["configmaps"], ["list", "watch"]), "resourceNames": [names.TEAMS]}

CONTROL_PLANE_LABELS = ("node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master")
NOBODY = {
    "runAsNonRoot": True,
    "runAsUser": 65534,
    "runAsGroup": 65534,
    "seccompProfile": {"type": "RuntimeDefault"},
}


def extender_ready_url(machine: Machine) -> str:
    return f"http://127.0.0.1:{machine.settings.extender_port}/readyz"


def extender_entry_for(machine: Machine) -> KubeObject:
    """Return the entry for a control plane's own scheduler."""
    settings = machine.settings
    return extender_entry(settings.extender_port, machine.target.cluster_is_mixed or bool(settings.teams))


def extender_entry(port: int, whole_cards: bool = False) -> KubeObject:
    """Return the item for ``extenders`` in a scheduler configuration. It is the same from v1beta1 to v1.

    With ``whole_cards``, pods that ask for nvidia.com/gpu depend on it too. Mixed nodes and quotas need that.
    """
    resources = [names.GPU_MEM, names.WHOLE_GPU] if whole_cards else [names.GPU_MEM]
    return {
        "urlPrefix": f"http://127.0.0.1:{port}{names.EXTENDER_PATH}",
        # An older extender ignores the query, and keeps every node that fits.
        "filterVerb": "filter?best",
        "preemptVerb": "preempt",
        "bindVerb": "bind",
        "nodeCacheCapable": True,
        # Without the extender a pod that asks for one of these has to wait. Other pods never reach it.
        "ignorable": False,
        "managedResources": [{"name": name, "ignoredByScheduler": False} for name in resources],
        "httpTimeout": "30s",
    }


def daemon_objects(
    name: str,
    namespace: str,
    rules: list[KubeObject],
    pod: KubeObject,
    *,
    component: str,
    max_unavailable: int | str,
) -> list[KubeObject]:
    """Return a DaemonSet with its ServiceAccount and RBAC objects, in apply order."""
    account = service_account(name, namespace, component=component)
    cluster_role = role(name, rules, component=component)
    daemon_set = {
        "apiVersion": "apps/v1",
        "kind": "DaemonSet",
        "metadata": metadata(name, namespace, component=component),
        "spec": {
            "selector": {"matchLabels": {NAME_LABEL: name}},
            "updateStrategy": {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": max_unavailable}},
            "template": {
                "metadata": {"labels": {NAME_LABEL: name, **labels(component)}},
                "spec": {
                    "serviceAccountName": name,
                    "enableServiceLinks": False,
                    "tolerations": [{"operator": "Exists"}],
                    **pod,
                },
            },
        },
    }
    return [account, cluster_role, role_binding(cluster_role, account), daemon_set]


def probes(address: KubeObject) -> KubeObject:
    return {
        "livenessProbe": {
            "httpGet": {**address, "path": "/healthz"},
            "periodSeconds": 15,
            "timeoutSeconds": 10,
            "failureThreshold": 8,
        },
        "readinessProbe": {
            "httpGet": {**address, "path": "/readyz"},
            "periodSeconds": 2,
            "timeoutSeconds": 5,
        },
    }


def confinement() -> KubeObject:
    return {
        "securityContext": {
            # A pointer in the API's types, so the server keeps this false.
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
            "readOnlyRootFilesystem": True,
        },
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
