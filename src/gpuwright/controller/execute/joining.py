"""Joins hosts to a cluster. Each wave of hosts gets its own credentials, which are deleted when it ends.

The credentials are created here and sent only on standard input, so they appear in no engine's log.
"""

import contextlib
import json
import re
import secrets
import string
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta

import yaml

from gpuwright.controller.clients.cluster import Cluster
from gpuwright.controller.clients.remote import Remote
from gpuwright.controller.distributions.kubeadm.bootstrap.configuration import merged
from gpuwright.controller.execute.fleet import Fleet
from gpuwright.controller.planning.membership import KUBERNETES_PACKAGES, JoinCredentials
from gpuwright.controller.planning.model import AwaitNodes, EnterCluster, Plan, RefreshSources
from gpuwright.controller.planning.survey import KUBEADM_CONFIG
from gpuwright.host.kubeadm import DISCOVERY
from gpuwright.shared.errors import GpuwrightError, InputError
from gpuwright.shared.kube import pods
from gpuwright.shared.kube.objects import KubeObject
from gpuwright.shared.polling import poll
from gpuwright.shared.redact import redact

TOKEN_LIFETIME = timedelta(minutes=15)
_SYSTEM = ("--namespace", "kube-system")
_CERTIFICATES = "kubeadm-certs"
_CREATED_BY_KUBEADM = r"/etc/kubernetes/?((admin|controller-manager|scheduler)\.conf)?"


def create_credentials(fleet: Fleet, plans: Mapping[str, Plan]) -> None:
    """Create join credentials, if any host of the wave is going to join."""
    joins = {
        name: action
        for name, plan in plans.items()
        for change in plan.changes
        for action in change.actions
        if isinstance(action, EnterCluster) and not action.founds
    }
    if not joins:
        return
    cluster = fleet.required_cluster()
    nodes, public = cluster.get_each(("nodes",), ("configmap", "cluster-info", "--namespace", "kube-public"))
    _refuse_taken_names(joins, nodes)
    if not public:
        raise InputError("The cluster has no ConfigMap kube-public/cluster-info, so kubeadm cannot join it.")
    key = secrets.token_hex(32) if any(join.control_plane for join in joins.values()) else None
    recorded = _cluster_configuration(cluster) if key else ""
    credentials = fleet.join_credentials = JoinCredentials(
        _random_text(6), _random_text(16), public[0]["data"]["kubeconfig"], key, _mounted_paths(recorded)
    )
    try:
        cluster.create(_token(credentials))
        if key:
            _share_certificates(fleet, recorded, key)
    except GpuwrightError as error:
        with contextlib.suppress(GpuwrightError):
            revoke_credentials(fleet)
        raise GpuwrightError(str(error).replace(credentials.secret, "<hidden>")) from None


def revoke_credentials(fleet: Fleet) -> None:
    """Delete the wave's bootstrap token, and any certificates that were uploaded for it."""
    credentials, fleet.join_credentials = fleet.join_credentials, None
    if credentials is None:
        return
    cluster, names = fleet.required_cluster(), [f"bootstrap-token-{credentials.name}"]
    if credentials.certificate_key:
        # kubeadm creates another token, as the owner of the certificates' Secret. Delete that too.
        for shared in cluster.get("secret", _CERTIFICATES, *_SYSTEM):
            names += [_CERTIFICATES, *(one["name"] for one in shared["metadata"].get("ownerReferences", ()))]
    cluster.must("delete", "secrets", "--ignore-not-found", *_SYSTEM, *names)
    fleet.forget(None)


def enter(fleet: Fleet, name: str, action: EnterCluster) -> None:
    """Run kubeadm on a host."""
    settings, documents = fleet.inventory.targets[name].settings, list(action.documents)
    arguments, discovery = ["init", "--skip-token-print"], None
    mounted: Sequence[str] = ()
    if not action.founds:
        if (credentials := fleet.join_credentials) is None:
            raise GpuwrightError(f"{name}: its plan has changed since its batch began. Run gpuwright again.")
        arguments, discovery = ["join"], credentials.kubeconfig
        token = f"{credentials.name}.{credentials.secret}"
        private: KubeObject = {
            "discovery": {"file": {"kubeConfigPath": DISCOVERY}, "tlsBootstrapToken": token}
        }
        if action.control_plane:
            private["controlPlane"] = {"certificateKey": credentials.certificate_key}
            mounted = credentials.mounted
        documents = [merged(documents[0], private)]
    request = {
        "arguments": arguments
        + [f"--ignore-preflight-errors={one}" for one in settings.ignore_preflight_errors],
        "config": yaml.safe_dump_all(documents),
        "discovery": discovery,
        "node": action.node,
        "mounted": mounted,
        "timeout": settings.pod_timeout,
    }
    fleet.remote(name).call("hold", {"names": KUBERNETES_PACKAGES, "held": True})
    fleet.remote(name).call("kubeadm", request)


def refresh_sources(remote: Remote, action: RefreshSources) -> None:
    offers = remote.call("offers", {"patterns": [], "names": action.names})
    for name in sorted(set(action.names) - set(offers["found"])):
        raise InputError(
            f"{remote.name}: none of its package sources offers {name}. Add one that does, or set "
            f"gpuwright_containerd_package. {redact(offers['trouble'])}".strip()
        )


def await_nodes(cluster: Cluster, action: AwaitNodes, timeout: float) -> None:
    late: list[KubeObject] = []

    def ready() -> bool | None:
        late[:] = [node for node in cluster.get("nodes", *action.names) if not pods.is_ready(node)]
        return None if late else True

    if not poll(ready, timeout):
        reasons = [
            f"{one['metadata']['name']}: {pods.condition(one, 'Ready').get('message')}" for one in late
        ]
        raise GpuwrightError("\n  ".join([f"These Nodes were not Ready in {timeout:.0f} s:", *reasons[:5]]))


def _refuse_taken_names(joins: Mapping[str, EnterCluster], nodes: list[KubeObject]) -> None:
    """Raise InputError if a host would join under a Node name that is already in use.

    kubeadm would take over a Node that is down, with its pods and without our taint.
    """
    holders = {node["metadata"]["name"]: "a Node of the cluster" for node in nodes}
    for name, join in joins.items():
        if holders.setdefault(join.node, name) != name:
            raise InputError(
                f"{name}: it would join as {join.node}, and {holders[join.node]} has that name. Set "
                f"gpuwright_node_name, or if the host was reinstalled, run `kubectl delete node {join.node}`."
            )


def _random_text(length: int) -> str:
    return "".join(secrets.choice(string.ascii_lowercase + string.digits) for _ in range(length))


def _token(credentials: JoinCredentials) -> KubeObject:
    return {
        "apiVersion": "v1",
        "kind": "Secret",
        "type": "bootstrap.kubernetes.io/token",
        "metadata": {"name": f"bootstrap-token-{credentials.name}", "namespace": "kube-system"},
        "stringData": {
            "description": "For the hosts that gpuwright is joining.",
            "token-id": credentials.name,
            "token-secret": credentials.secret,
            "expiration": (datetime.now(UTC) + TOKEN_LIFETIME).strftime("%Y-%m-%dT%H:%M:%SZ"),
            "usage-bootstrap-authentication": "true",
            "auth-extra-groups": "system:bootstrappers:kubeadm:default-node-token",
        },
    }


def _cluster_configuration(cluster: Cluster) -> str:
    return cluster.must(
        "get", "configmap", KUBEADM_CONFIG, *_SYSTEM, "-o", "jsonpath={.data.ClusterConfiguration}"
    )


def _mounted_paths(recorded: str) -> list[str]:
    """List the host paths that a control plane's pods need, apart from the files that kubeadm creates."""
    config = yaml.safe_load(recorded) or {}
    certificates = config.get("certificatesDir", "/etc/kubernetes/pki")
    return [
        volume["hostPath"]
        for component in ("apiServer", "controllerManager", "scheduler")
        for volume in (config.get(component) or {}).get("extraVolumes") or ()
        if volume.get("pathType") in ("File", "Directory")
        and not volume["hostPath"].startswith(certificates)
        and not re.fullmatch(_CREATED_BY_KUBEADM, volume["hostPath"])
    ]


def _share_certificates(fleet: Fleet, recorded: str, key: str) -> None:
    """Upload the cluster's certificates. Use its own configuration, which says where they are."""
    init = {"apiVersion": yaml.safe_load(recorded)["apiVersion"], "kind": "InitConfiguration"}
    config = f"{recorded}\n---\n{json.dumps({**init, 'certificateKey': key})}\n"
    fleet.remote(fleet.kubectl_hosts[0]).call("share_certificates", {"config": config, "timeout": 120})
