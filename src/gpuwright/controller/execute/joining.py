"""Carrying out a join. Each wave of hosts gets credentials of its own, which are deleted when it ends.

They are made here and travel only on standard input, so no engine's log of commands or output has them.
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
_KUBEADMS_OWN = r"/etc/kubernetes/?((admin|controller-manager|scheduler)\.conf)?"


def invite(fleet: Fleet, plans: Mapping[str, Plan]) -> None:
    """Make the credentials for those of a wave's hosts that are to join."""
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
    recorded = _recorded(cluster) if key else ""
    invitation = fleet.join_credentials = JoinCredentials(
        _word(6), _word(16), public[0]["data"]["kubeconfig"], key, _mounted(recorded)
    )
    try:
        cluster.create(_token(invitation))
        if key:
            _share_certificates(fleet, recorded, key)
    except GpuwrightError as error:
        with contextlib.suppress(GpuwrightError):
            revoke(fleet)
        raise GpuwrightError(str(error).replace(invitation.secret, "<hidden>")) from None


def revoke(fleet: Fleet) -> None:
    invitation, fleet.join_credentials = fleet.join_credentials, None
    if invitation is None:
        return
    cluster, names = fleet.required_cluster(), [f"bootstrap-token-{invitation.name}"]
    if invitation.certificate_key:
        # kubeadm makes a token of its own to own the certificates.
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
        if (invitation := fleet.join_credentials) is None:
            raise GpuwrightError(f"{name}: its plan has changed since its turn began. Run gpuwright again.")
        arguments, discovery = ["join"], invitation.kubeconfig
        token = f"{invitation.name}.{invitation.secret}"
        private: KubeObject = {
            "discovery": {"file": {"kubeConfigPath": DISCOVERY}, "tlsBootstrapToken": token}
        }
        if action.control_plane:
            private["controlPlane"] = {"certificateKey": invitation.certificate_key}
            mounted = invitation.mounted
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
    """kubeadm would take over a Node that is down, with its pods and without our taint."""
    holders = {node["metadata"]["name"]: "a Node of the cluster" for node in nodes}
    for name, join in joins.items():
        if holders.setdefault(join.node, name) != name:
            raise InputError(
                f"{name}: it would join as {join.node}, and {holders[join.node]} has that name. Set "
                f"gpuwright_node_name, or if the host was reinstalled, run `kubectl delete node {join.node}`."
            )


def _word(length: int) -> str:
    return "".join(secrets.choice(string.ascii_lowercase + string.digits) for _ in range(length))


def _token(invitation: JoinCredentials) -> KubeObject:
    return {
        "apiVersion": "v1",
        "kind": "Secret",
        "type": "bootstrap.kubernetes.io/token",
        "metadata": {"name": f"bootstrap-token-{invitation.name}", "namespace": "kube-system"},
        "stringData": {
            "description": "For the hosts that gpuwright is joining.",
            "token-id": invitation.name,
            "token-secret": invitation.secret,
            "expiration": (datetime.now(UTC) + TOKEN_LIFETIME).strftime("%Y-%m-%dT%H:%M:%SZ"),
            "usage-bootstrap-authentication": "true",
            "auth-extra-groups": "system:bootstrappers:kubeadm:default-node-token",
        },
    }


def _recorded(cluster: Cluster) -> str:
    return cluster.must(
        "get", "configmap", KUBEADM_CONFIG, *_SYSTEM, "-o", "jsonpath={.data.ClusterConfiguration}"
    )


def _mounted(recorded: str) -> list[str]:
    """List the host paths that a control plane's pods need, apart from the files that kubeadm creates."""
    config = yaml.safe_load(recorded) or {}
    certificates = config.get("certificatesDir", "/etc/kubernetes/pki")
    return [
        volume["hostPath"]
        for component in ("apiServer", "controllerManager", "scheduler")
        for volume in (config.get(component) or {}).get("extraVolumes") or ()
        if volume.get("pathType") in ("File", "Directory")
        and not volume["hostPath"].startswith(certificates)
        and not re.fullmatch(_KUBEADMS_OWN, volume["hostPath"])
    ]


def _share_certificates(fleet: Fleet, recorded: str, key: str) -> None:
    """Upload them with the cluster's own configuration, which says where its certificates are."""
    init = {"apiVersion": yaml.safe_load(recorded)["apiVersion"], "kind": "InitConfiguration"}
    config = f"{recorded}\n---\n{json.dumps({**init, 'certificateKey': key})}\n"
    fleet.remote(fleet.ways_in[0]).call("share_certificates", {"config": config, "timeout": 120})
