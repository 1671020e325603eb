"""Building blocks for Kubernetes objects. ``component`` is the name of the step that owns an object."""

import re
from collections.abc import Sequence
from typing import Any, TypeAlias

from gpuwright.shared import names

KubeObject: TypeAlias = dict[str, Any]

COMPONENT_LABEL = "app.kubernetes.io/component"
NAME_LABEL = "app.kubernetes.io/name"
_RBAC = "rbac.authorization.k8s.io"


def labels(component: str) -> dict[str, str]:
    """Return the labels that mark an object as ours, and say which step made it."""
    return {names.OWNER_LABEL: names.OWNER, COMPONENT_LABEL: component}


def label_value(text: str) -> str:
    """Return the nearest valid label value: ``Tesla T4`` gives ``Tesla-T4``."""
    return re.sub(r"[^A-Za-z0-9_.]+", "-", text).strip("-_.")[:63].rstrip("-_.") or "unknown"


def metadata(name: str, namespace: str | None = None, *, component: str) -> KubeObject:
    """Return an object's ``metadata``. Without a namespace, the object is cluster-wide."""
    scope = {"namespace": namespace} if namespace else {}
    return {"name": name, **scope, "labels": labels(component)}


def service_account(name: str, namespace: str, *, component: str) -> KubeObject:
    return {
        "apiVersion": "v1",
        "kind": "ServiceAccount",
        "metadata": metadata(name, namespace, component=component),
    }


def rule(resources: Sequence[str], verbs: Sequence[str], *, group: str = "") -> KubeObject:
    """Return one rule of a role, by default on the core API group."""
    return {"apiGroups": [group], "resources": list(resources), "verbs": list(verbs)}


def role(
    name: str, rules: Sequence[KubeObject], namespace: str | None = None, *, component: str
) -> KubeObject:
    """Return a Role in ``namespace``, or a ClusterRole without one."""
    return {
        "apiVersion": f"{_RBAC}/v1",
        "kind": "Role" if namespace else "ClusterRole",
        "metadata": metadata(name, namespace, component=component),
        "rules": list(rules),
    }


def role_binding(granted: KubeObject, account: KubeObject) -> KubeObject:
    """Return a binding of a role to a service account, with the role's name, scope and component."""
    of_role, of_account = granted["metadata"], account["metadata"]
    return {
        "apiVersion": f"{_RBAC}/v1",
        "kind": f"{granted['kind']}Binding",
        "metadata": metadata(
            of_role["name"], of_role.get("namespace"), component=of_role["labels"][COMPONENT_LABEL]
        ),
        "roleRef": {"apiGroup": _RBAC, "kind": granted["kind"], "name": of_role["name"]},
        "subjects": [
            {"kind": "ServiceAccount", "name": of_account["name"], "namespace": of_account["namespace"]}
        ],
    }


def on_any_of(keys: Sequence[str]) -> KubeObject:
    """Return an affinity for the nodes that have one of these labels."""
    terms = [{"matchExpressions": [{"key": key, "operator": "Exists"}]} for key in keys]
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}


def pull_secrets(secrets: Sequence[str]) -> KubeObject:
    """Return what a pod's ``spec`` needs in order to pull images with the logins in these Secrets."""
    return {"imagePullSecrets": [{"name": name} for name in secrets]} if secrets else {}
