"""A stock kube-scheduler with the extender as its sidecar, for control planes that cannot be edited."""

import hashlib
import json

from gpuwright.controller.formats.edits.scheduler_config import KIND, newest_version
from gpuwright.controller.planning import service_objects
from gpuwright.controller.steps.extender.objects import EVICTIONS
from gpuwright.shared import names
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

NAME = names.SECOND_SCHEDULER
_STEP = "extender"
_NAMESPACE = "kube-system"
_FOLDER, _FILE = "/etc/gpuwright", "scheduler.json"
_SECURE_PORT = 10259
# Kubernetes' own roles for a scheduler, by the suffix of our binding's name. The extender uses them too.
_STOCK_ROLES = {
    "core": ("system:kube-scheduler", None),
    "volumes": ("system:volume-scheduler", None),
    "authentication": ("extension-apiserver-authentication-reader", _NAMESPACE),
}


def configuration(version: tuple[int, int], port: int, whole_cards: bool = False) -> KubeObject:
    return {
        "apiVersion": newest_version(version),
        "kind": KIND,
        "enableProfiling": False,
        # Needed even with one replica: a pod on an unreachable node may keep running beside its replacement.
        "leaderElection": {"leaderElect": True, "resourceName": NAME, "resourceNamespace": _NAMESPACE},
        "profiles": [{"schedulerName": NAME}],
        "extenders": [service_objects.extender_entry(port, whole_cards)],
    }


def second_scheduler_objects(
    image: str,
    version: tuple[int, int],
    extender: KubeObject,
    port: int,
    anywhere: bool,
    mixed: bool,
    teams: bool = False,
) -> list[KubeObject]:
    """Return the second scheduler's objects, in apply order.

    ``anywhere`` means that every node can pull the ``extender`` container's image. Otherwise the pod runs
    only on nodes where that image is loaded.
    """
    account = service_account(NAME, _NAMESPACE, component=_STEP)
    own_lease = {**rule(["leases"], ["get", "update"], group="coordination.k8s.io"), "resourceNames": [NAME]}
    leader = role(NAME, [own_lease], _NAMESPACE, component=_STEP)
    bindings = [role_binding(leader, account)]
    if mixed:
        evicting = role(f"{NAME}-evictions", [EVICTIONS], component=_STEP)
        bindings += [evicting, role_binding(evicting, account)]
    if teams:
        reading = role(f"{NAME}-quotas", [service_objects.READ_QUOTAS], _NAMESPACE, component=_STEP)
        bindings += [reading, role_binding(reading, account)]
    for ending, (stock, namespace) in _STOCK_ROLES.items():
        bindings.append(role_binding(role(stock, [], namespace, component=_STEP), account))
        bindings[-1]["metadata"]["name"] = f"{NAME}-{ending}"
    text = json.dumps(configuration(version, port, mixed or teams), indent=1) + "\n"
    config_map = {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": metadata(NAME, _NAMESPACE, component=_STEP),
        "data": {_FILE: text},
    }
    pod = {
        "serviceAccountName": NAME,
        "enableServiceLinks": False,
        "priorityClassName": "system-cluster-critical",
        "nodeSelector": {"kubernetes.io/os": "linux"},
        **(
            {}
            if anywhere
            else {"affinity": on_any_of([*service_objects.CONTROL_PLANE_LABELS, names.MODEL_LABEL])}
        ),
        "tolerations": [
            {"key": key, "operator": "Exists", "effect": "NoSchedule"}
            for key in (*service_objects.CONTROL_PLANE_LABELS, names.WHOLE_GPU, names.UNVERIFIED_TAINT)
        ],
        "securityContext": service_objects.NOBODY,
        "containers": [_scheduler(image), extender | _probes_from_inside(port)],
        "volumes": [{"name": "config", "configMap": {"name": NAME}}],
    }
    deployment = {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": metadata(NAME, _NAMESPACE, component=_STEP),
        "spec": {
            "replicas": 1,
            "selector": {"matchLabels": {NAME_LABEL: NAME}},
            "template": {
                # The scheduler reads its file only at its start, so a new file has to make a new pod.
                "metadata": {
                    "labels": {NAME_LABEL: NAME, **labels(_STEP)},
                    "annotations": {"gpuwright.io/files": hashlib.sha256(text.encode()).hexdigest()[:16]},
                },
                "spec": pod,
            },
        },
    }
    return [account, leader, *bindings, config_map, deployment]


def _scheduler(image: str) -> KubeObject:
    health = {"httpGet": {"scheme": "HTTPS", "port": _SECURE_PORT, "path": "/healthz"}, "timeoutSeconds": 10}
    return {
        "name": "scheduler",
        "image": image,
        "command": ["kube-scheduler", f"--config={_FOLDER}/{_FILE}"],
        "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}},
        "readinessProbe": {**health, "periodSeconds": 5},
        "livenessProbe": {**health, "periodSeconds": 15, "failureThreshold": 8},
        "volumeMounts": [{"name": "config", "mountPath": _FOLDER, "readOnly": True}],
        **service_objects.confinement(),
    }


def _probes_from_inside(port: int) -> KubeObject:
    """Return exec probes for the extender, because the kubelet cannot reach a pod's loopback interface."""

    def ask(path: str) -> KubeObject:
        code = (
            f"import http.client as h; c = h.HTTPConnection('127.0.0.1', {port}); "
            f"c.request('GET', '{path}'); exit(c.getresponse().status != 200)"
        )
        return {"exec": {"command": ["python3", "-c", code]}, "timeoutSeconds": 10}

    return {
        "startupProbe": {**ask("/readyz"), "periodSeconds": 2, "failureThreshold": 150},
        "livenessProbe": {**ask("/healthz"), "periodSeconds": 30, "failureThreshold": 4},
    }
