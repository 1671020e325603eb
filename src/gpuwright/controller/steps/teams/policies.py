"""The NetworkPolicies of a team's namespace. A person's pods take connections only from each other."""

from gpuwright.shared import names
from gpuwright.shared.kube.objects import KubeObject, metadata
from gpuwright.shared.teams.ownership import label_of
from gpuwright.shared.workspaces.defaults import WorkspaceDefaults
from gpuwright.shared.workspaces.workspace_pod import LOGIN_PORT


def policies(settings: WorkspaceDefaults, component: str) -> list[KubeObject]:
    def policy(name: str, pods: KubeObject, allowed: KubeObject) -> KubeObject:
        return {
            "apiVersion": "networking.k8s.io/v1",
            "kind": "NetworkPolicy",
            "metadata": metadata(name, settings.namespace, component=component),
            "spec": {"podSelector": pods, "policyTypes": ["Ingress"], "ingress": [allowed]},
        }

    owned = {"matchExpressions": [{"key": names.USER, "operator": "Exists"}]}
    found = [policy("gpuwright-logins", owned, {"ports": [{"port": LOGIN_PORT, "protocol": "TCP"}]})]
    for label in sorted(set(map(label_of, settings.teams[str(settings.team)].members))):
        own = {"matchLabels": {names.USER: label}}
        found.append(policy(f"gpuwright-user-{label}", own, {"from": [{"podSelector": own}]}))
    return found
