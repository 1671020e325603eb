"""What the portal may do. It writes only in the teams' namespaces, apart from the volumes of homes."""

from gpuwright.shared import names
from gpuwright.shared.kube.objects import KubeObject, role, role_binding, rule, service_account
from gpuwright.shared.teams.ownership import namespace_of
from gpuwright.shared.workspaces.defaults import WorkspaceDefaults

STEP = "portal"
_FOLLOW, _MANAGE = ["list", "watch"], ["get", "list", "create", "patch", "delete"]
_IN_A_TEAM = [
    rule(["configmaps"], [*_MANAGE, "watch"]),
    rule(["pods", "persistentvolumeclaims", "secrets", "serviceaccounts", "services"], _MANAGE),
    rule(["deployments"], _MANAGE, group="apps"),
    # It never scales itself, but can give a workspace only the rights that it has.
    rule(["deployments/scale"], ["patch"], group="apps"),
    rule(["roles", "rolebindings"], _MANAGE, group="rbac.authorization.k8s.io"),
    rule(["networkpolicies"], _MANAGE, group="networking.k8s.io"),
    rule(["jobs"], ["create", "patch"], group="batch"),
    rule(["leases"], ["get", "list", "create", "update", "delete"], group="coordination.k8s.io"),
]


def rights(settings: WorkspaceDefaults) -> list[KubeObject]:
    account = service_account(names.PORTAL, "kube-system", component=STEP)
    makes_folders = settings.teams and not settings.home_storage_class
    everywhere = [
        rule(["nodes", "pods", "services", "persistentvolumeclaims", "persistentvolumes"], _FOLLOW),
        rule(["deployments"], _FOLLOW, group="apps"),
        rule(["jobs"], _FOLLOW, group="batch"),
        rule(["namespaces"], ["list"]),
        rule(["storageclasses"], ["list"], group="storage.k8s.io"),
        *([rule(["persistentvolumes"], ["get", "create", "patch", "delete"])] if makes_folders else []),
    ]
    own_settings = {**rule(["configmaps"], ["get", *_FOLLOW]), "resourceNames": [names.PORTAL]}
    roles = [
        role(names.PORTAL, everywhere, component=STEP),
        role(names.PORTAL, [own_settings], "kube-system", component=STEP),
        *(
            role(names.PORTAL, _IN_A_TEAM, namespace_of(team), component=STEP)
            for team in sorted(settings.teams)
        ),
    ]
    return [account, *(item for one in roles for item in (one, role_binding(one, account)))]
