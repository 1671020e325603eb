"""The Deployment that runs a workspace, and the objects around it."""

import copy

from gpuwright.shared import guest, names
from gpuwright.shared.guest import ACCOUNT
from gpuwright.shared.kube.objects import NAME_LABEL, KubeObject, rule
from gpuwright.shared.teams import notices, ownership
from gpuwright.shared.workspaces import data, gateway, users
from gpuwright.shared.workspaces.blueprint import HOME, Blueprint, HomeAccess, Steering
from gpuwright.shared.workspaces.defaults import WorkspaceDefaults
from gpuwright.shared.workspaces.kinds import GATEWAY_PORT, CopiedFolder, ServerInput
from gpuwright.shared.workspaces.pod_keys import PodKeys

CONTAINER = "workspace"
# The name of the only port that a team's NetworkPolicy opens to others. It asks for a key or a token.
LOGIN_PORT = "login"
_RBAC = "rbac.authorization.k8s.io"
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
_FS_GROUP = {"fsGroup": users.GROUP, "fsGroupChangePolicy": "OnRootMismatch"}
_ACCOUNTS = {
    "passwd": f"root:x:0:0::/root:/bin/sh\nuser:x:{users.USER}:{users.GROUP}::{HOME}:/bin/sh\n",
    "group": f"root:x:0:\nusers:x:{users.GROUP}:\n",
}


def workspace_objects(plan: Blueprint) -> list[KubeObject]:
    """Return a workspace's objects, without its home and its Secret. The Deployment comes last."""
    name, own_gateway = plan.object_name, plan.gateway
    files = {**plan.record(), "authorized_keys": plan.authorized_keys, **_ACCOUNTS}
    port = {"name": "main", "port": 22 if plan.kind.uses_ssh else 80, "targetPort": plan.kind.port}
    exposure = "ClusterIP" if plan.spec.expose == "none" else plan.spec.expose
    own_scale = {**rule(["deployments/scale"], ["patch"], group="apps"), "resourceNames": [name]}
    account = {"kind": "ServiceAccount", "name": name, "namespace": plan.settings.namespace}
    return [
        plan.item("ServiceAccount"),
        plan.item("Role", f"{_RBAC}/v1", rules=[own_scale, *(gateway.RIGHTS if own_gateway else [])]),
        plan.item(
            "RoleBinding",
            f"{_RBAC}/v1",
            roleRef={"apiGroup": _RBAC, "kind": "Role", "name": name},
            subjects=[account],
        ),
        plan.item("ConfigMap", data=files | (own_gateway.data() if own_gateway else {})),
        plan.item("Service", spec={"type": exposure, "selector": {NAME_LABEL: name}, "ports": [port]}),
        *([_policy(plan, plan.spec.user)] if plan.spec.user else []),
        _deployment(plan),
    ]


def _policy(plan: Blueprint, user: str) -> KubeObject:
    """Let the owner's pods reach the workspace and its kernels. The team's policy shuts others out."""
    own = {"from": [{"podSelector": {"matchLabels": {names.USER: ownership.label_of(user)}}}]}
    pods = {"matchLabels": {names.WORKSPACE_LABEL: plan.name}}
    spec = {"podSelector": pods, "policyTypes": ["Ingress"], "ingress": [own]}
    return plan.item("NetworkPolicy", "networking.k8s.io/v1", spec=spec)


def helper(
    name: str, settings: WorkspaceDefaults, arguments: list[str], mounts: dict[str, str]
) -> KubeObject:
    """Return a container of our image that runs one part of :mod:`gpuwright.services.guest`."""
    return {
        "name": name,
        "image": settings.own_image,
        "imagePullPolicy": settings.own_image_pull_policy,
        "command": ["python3", "-m", "gpuwright.services.guest", *arguments],
        "resources": users.helper_resources(settings),
        "securityContext": users.CONFINED,
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": _mounts(mounts),
    }


def as_root(container: KubeObject) -> KubeObject:
    """Return the container set to run as root, with only the capabilities needed to change files."""
    rights = {"drop": ["ALL"], "add": ["CHOWN", "DAC_OVERRIDE", "FOWNER"]}
    return {**container, "securityContext": {**users.CONFINED, **users.ROOT, "capabilities": rights}}


def _mounts(paths: dict[str, str]) -> list[KubeObject]:
    return [{"name": name, "mountPath": path} for name, path in paths.items()]


def _deployment(plan: Blueprint) -> KubeObject:
    name, own_gateway = plan.object_name, plan.gateway
    first = _preparation(plan)
    containers = [_main(plan)]
    if plan.kind.copies:
        first.append(_copy_server(plan, plan.kind.copies))
    if own_gateway:
        containers.append(_gateway(own_gateway))
    if plan.idle_timeout:
        mounts = {"notes": guest.NOTES, "api": ACCOUNT}
        containers.append(helper("idle-stop", plan.settings, ["stop-when-idle", name], mounts))
    used = {mount["name"] for container in first + containers for mount in container["volumeMounts"]}
    pod = {
        "serviceAccountName": name,
        # Only the containers that run none of the user's code mount it.
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "hostname": plan.name,
        "terminationGracePeriodSeconds": 10,
        **placing(plan),
        "securityContext": identity(plan),
        "initContainers": first,
        "containers": containers,
        "volumes": [volume for volume in _volumes(plan) if volume["name"] in used],
    }
    about: KubeObject = {"labels": {NAME_LABEL: name, names.WORKSPACE_LABEL: plan.name}}
    about["labels"] |= users.wish(_server_keys(plan)).labels()
    about |= {"annotations": own_gateway.annotations()} if own_gateway else {}
    # No replicas: `start`, `stop` and the idle limit own those. Recreate, as the old pod holds the GPU.
    keeping = {"strategy": {"type": "Recreate"}, "revisionHistoryLimit": 1}
    template = {
        "selector": {"matchLabels": {NAME_LABEL: name}},
        "template": {"metadata": ownership.marked(about, plan.spec.user), "spec": pod},
    }
    return plan.item("Deployment", "apps/v1", spec=keeping | template)


def identity(plan: Blueprint) -> KubeObject:
    """Return the pod's ``securityContext``."""
    return users.IDENTITY | (_FS_GROUP if plan.home_access == HomeAccess.FS_GROUP else {})


def handing_over(plan: Blueprint, home: bool = True) -> list[KubeObject]:
    """Return the init containers that give the home and the team's folder to their user."""
    if plan.home_access != HomeAccess.HAND_OVER:
        return []
    settings, team_folders = plan.settings, [one for one in data.mounts(plan.settings) if one.is_ours]
    found = [hand_over("hand-over", settings, "home", HOME, plan.spec.root)] if home else []
    return found + [hand_over("hand-over-team", settings, one.name, one.path) for one in team_folders]


def hand_over(
    name: str, settings: WorkspaceDefaults, volume: str, path: str, to_root: bool = False
) -> KubeObject:
    """Return an init container that makes the user the owner of a volume."""
    owner = ("0", "0") if to_root else (str(users.USER), str(users.GROUP))
    return as_root(helper(name, settings, ["hand-over", "--home", path, "--owner", *owner], {volume: path}))


def _preparation(plan: Blueprint) -> list[KubeObject]:
    """Return the init containers that give the home to its user, check it, and copy our programs."""
    mounts = {"home": HOME, "runtime": guest.RUNTIME}
    install = helper("install", plan.settings, ["install", "--home", HOME], mounts)
    return [*handing_over(plan), as_root(install) if plan.spec.root else install]


def steered(deployment: KubeObject, steering: Steering) -> KubeObject:
    """Return a copy whose pod goes where ``steering`` says.

    That changes with the cluster's load, so it is not part of the wanted objects, and never counts as drift.
    """

    def names_are(operator: str, *nodes: str) -> list[KubeObject]:
        return [{"key": "metadata.name", "operator": operator, "values": [node]} for node in nodes]

    result, avoid = copy.deepcopy(deployment), names_are("NotIn", *steering.avoid)
    affinity = result["spec"]["template"]["spec"].setdefault("affinity", {}).setdefault("nodeAffinity", {})
    wishes = [names_are("In", steering.best)]
    if avoid and steering.strict:
        for term in affinity.setdefault(_REQUIRED, {"nodeSelectorTerms": [{}]})["nodeSelectorTerms"]:
            term["matchFields"] = avoid
    elif avoid:
        wishes.append(avoid)
    affinity[_PREFERRED] = [{"weight": 100, "preference": {"matchFields": wish}} for wish in wishes]
    return result


def _server_keys(plan: Blueprint) -> PodKeys:
    """Return the main container's options.

    Jupyter gets only the variables, because its kernels hold the GPU.
    """
    return PodKeys(env=plan.spec.env) if plan.gateway else plan.spec


def placing(plan: Blueprint) -> KubeObject:
    fields = users.placing(_server_keys(plan), plan.settings)
    term: KubeObject = {}
    if selector := plan.node_selector():
        fields["nodeSelector"] = selector
    if not (plan.settings.own_image_in_registry or plan.gpu_user.orion):  # Only GPU nodes have our image.
        term["matchExpressions"] = [{"key": names.MODEL_LABEL, "operator": "Exists"}]
    if plan.spec.node:
        term["matchFields"] = [{"key": "metadata.name", "operator": "In", "values": [plan.spec.node]}]
    required = {_REQUIRED: {"nodeSelectorTerms": [term]}}
    return fields | ({"affinity": {"nodeAffinity": required}} if term else {})


def _main(plan: Blueprint) -> KubeObject:
    spec, settings, keys = plan.spec, plan.settings, _server_keys(plan)
    home = "/root" if spec.root else HOME
    default_kernel = next(iter(plan.kernels)) if plan.kind.has_kernels else ""
    server = plan.kind.server(ServerInput(plan.kind.port, home, settings.pod_timeout, default_kernel))
    watching = [f"--idle={plan.idle_timeout}", "--whole-container"]
    runtime = {"name": "runtime", "mountPath": guest.RUNTIME, "readOnly": True}
    mounts = {"notes": guest.NOTES, "home": home, "shm": "/dev/shm"}
    if plan.kind.uses_ssh:  # Its server reports logins, so that a port scan does not count as use.
        mounts |= {"keys": guest.KEYS.rpartition("/")[0], "secret": guest.TOKEN.rpartition("/")[0]}
    else:
        watching += [f"--port={plan.kind.port}", *([f"--gateway={GATEWAY_PORT}"] if plan.gateway else [])]
    if plan.gateway:
        mounts |= gateway.SERVER_MOUNTS
    if plan.kind.uses_ssh and spec.user:
        mounts |= {"notices": guest.NOTICES, "portal": guest.PORTAL_KEYS}
    if plan.kind.copies:
        mounts[plan.kind.name] = plan.kind.copies.target
    accounts = [{"name": name, "mountPath": f"/etc/{name}", "subPath": name} for name in _ACCOUNTS]
    defaults = gateway.SERVER_VARIABLES if plan.gateway else {}
    values = {
        **defaults,
        **users.variables(keys),
        **server.variables,
        "HOME": home,
        "USER": "root" if spec.root else "user",
        **({guest.NAME_VARIABLE: plan.name} if spec.user else {}),
    }
    token_variables = [*server.token_variables, *([guest.TOKEN_VARIABLE] if spec.user else [])]
    references = [
        *users.references(keys),
        *(gateway.token_variable(one, plan.object_name) for one in token_variables),
    ]
    taken = {reference["name"] for reference in references}
    return {
        "name": CONTAINER,
        "image": plan.image,
        # Arguments alone leave the image's entry point in place, which runs them when it has done its work.
        "args" if keys.entrypoint else "command": guest.command(
            "supervise", *watching, "--", *server.command
        ),
        "workingDir": home,
        "env": users.as_env({name: value for name, value in values.items() if name not in taken})
        + references,
        "resources": users.resources(keys, settings),
        # Only at the start: a later probe would look like a user.
        "startupProbe": {"tcpSocket": {"port": plan.kind.port}, "periodSeconds": 1, "failureThreshold": 300},
        "securityContext": users.ROOT if spec.root else users.CONFINED,
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": [
            runtime,
            *_mounts(mounts),
            *([] if spec.root else accounts),
            *(mount.volume_mount() for mount in data.mounts(settings)),
        ],
        **({"ports": [{"name": LOGIN_PORT, "containerPort": plan.kind.port}]} if spec.user else {}),
    }


def _copy_server(plan: Blueprint, folder: CopiedFolder) -> KubeObject:
    """Return the init container that copies the server out of its own image."""
    return {
        "name": plan.kind.name,
        "image": plan.copied_image,
        "command": ["cp", "-Rf", f"{folder.source}/.", folder.target],
        "resources": users.helper_resources(plan.settings),
        "securityContext": users.CONFINED,
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": _mounts({plan.kind.name: folder.target}),
    }


def _gateway(own: gateway.Gateway) -> KubeObject:
    container = own.container()
    container["env"] += users.as_env({"EG_IP": "127.0.0.1", "EG_PORT": str(GATEWAY_PORT)})
    container["volumeMounts"] += _mounts({"api": ACCOUNT})
    listens = {"command": ["bash", "-c", f": </dev/tcp/127.0.0.1/{GATEWAY_PORT}"]}
    return {**container, "startupProbe": {"exec": listens, "periodSeconds": 1, "failureThreshold": 300}}


def _volumes(plan: Blueprint) -> list[KubeObject]:
    def file(volume: str, key: str) -> KubeObject:
        return {"name": volume, "configMap": {"name": plan.object_name, "items": [{"key": key, "path": key}]}}

    credentials = [
        {"serviceAccountToken": {"path": "token"}},
        {"configMap": {"name": "kube-root-ca.crt"}},
        {"downwardAPI": {"items": [{"path": "namespace", "fieldRef": {"fieldPath": "metadata.namespace"}}]}},
    ]
    return [
        {"name": "home", "persistentVolumeClaim": {"claimName": plan.object_name}},
        *({"name": name, "emptyDir": {}} for name in ("runtime", "notes", plan.kind.name)),
        users.SHARED_MEMORY,
        file("keys", "authorized_keys"),
        *(file(name, name) for name in _ACCOUNTS),
        {"name": "secret", "secret": {"secretName": plan.object_name}},
        {"name": "api", "projected": {"sources": credentials}},
        *([plan.gateway.volume()] if plan.gateway else []),
        {"name": "notices", "configMap": {"name": notices.object_name(plan.name), "optional": True}},
        {"name": "portal", "configMap": {"name": names.PORTAL, "optional": True}},
        *(mount.volume() for mount in data.mounts(plan.settings)),
    ]
