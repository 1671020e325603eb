"""The objects that run the device plugin and the scheduler extender, each list in apply order."""

from collections.abc import Sequence

from gpuwright import names, smi
from gpuwright.objects.common import (
    NAME_LABEL,
    KubeObject,
    labels,
    metadata,
    role,
    role_binding,
    rule,
    service_account,
)
from gpuwright.sharing.cards import UNIT_MIB

DEVICE_PLUGIN = "gpuwright-device-plugin"
EXTENDER = "gpuwright-extender"
UNIT_FLAG = "--unit-mib="

CONTROL_PLANE_LABELS = ("node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master")
NOBODY = {
    "runAsNonRoot": True,
    "runAsUser": 65534,
    "runAsGroup": 65534,
    "seccompProfile": {"type": "RuntimeDefault"},
}
_PLUGIN_PROBE_PORT = 8080
# The scheduler adds score * weight * 10 to its own plugins' scores, which are 0 to 100 times a weight of 1
# to 3. So one point of ours is 1,000, and all its spreading together is at most 400.
_SCORE_WEIGHT = 100


def device_plugin_objects(
    *,
    namespace: str = "kube-system",
    image: str,
    pull_policy: str,
    kubelet_dir: str = "/var/lib/kubelet",
    unit_mib: int = UNIT_MIB,
    excluded: Sequence[str] = (),
    smi_timeout: int = smi.TIMEOUT_SECONDS,
) -> list[KubeObject]:
    """The device plugin, on every node labelled for sharing. ``kubelet_dir`` is the kubelet's --root-dir."""
    rules = [
        rule(["nodes"], ["get"]),
        rule(["pods"], ["list", "watch"]),
        # Annotations can be written through the status, which gives no way to change an image or a taint.
        rule(["nodes/status", "pods/status"], ["patch"]),
    ]
    # Name: the path on the host, the path in the container, and whether it is read-only.
    volumes = {
        # The kubelet keeps this one here whatever its --root-dir is.
        "device-plugins": ("/var/lib/kubelet/device-plugins", "/kubelet/device-plugins", False),
        "pod-resources": (f"{kubelet_dir.rstrip('/')}/pod-resources", "/kubelet/pod-resources", True),
        # Only to see which device nodes exist: the container's cgroup does not let it open them.
        "dev": ("/dev", "/host/dev", True),
    }
    container = {
        "name": "device-plugin",
        "image": image,
        "imagePullPolicy": pull_policy,
        "command": ["python3", "-m", "gpuwright.sharing.plugin"],
        "args": [
            "--node=$(NODE_NAME)",
            "--kubelet-dir=/kubelet",
            "--host-dev=/host/dev",
            f"{UNIT_FLAG}{unit_mib}",
            f"--probe-port={_PLUGIN_PROBE_PORT}",
            f"--smi-timeout={smi_timeout}",
            *(f"--exclude={card}" for card in excluded),
        ],
        "env": [
            {
                "name": "NODE_NAME",
                "valueFrom": {"fieldRef": {"apiVersion": "v1", "fieldPath": "spec.nodeName"}},
            },
            {"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"},
            {"name": "NVIDIA_DRIVER_CAPABILITIES", "value": "utility"},
        ],
        "resources": {"requests": {"cpu": "20m", "memory": "96Mi"}},
        "volumeMounts": [
            {"name": name, "mountPath": path, **({"readOnly": True} if read_only else {})}
            for name, (_, path, read_only) in volumes.items()
        ],
        **probes({"port": _PLUGIN_PROBE_PORT}),
        **confinement(),
    }
    pod = {
        "nodeSelector": {names.SHARE_LABEL: "true"},
        "priorityClassName": "system-node-critical",
        # Root owns the kubelet's sockets. It needs no capability to use them.
        "securityContext": {"runAsUser": 0, "seccompProfile": {"type": "RuntimeDefault"}},
        "containers": [container],
        "volumes": [
            {"name": name, "hostPath": {"path": path, "type": "Directory"}}
            for name, (path, _, _) in volumes.items()
        ],
    }
    return daemon_objects(
        DEVICE_PLUGIN, namespace, rules, pod, component="device_plugin", max_unavailable="25%"
    )


def extender_objects(
    *, namespace: str = "kube-system", image: str, pull_policy: str, port: int, placement: str = "pack"
) -> list[KubeObject]:
    """The extender, on the loopback interface of every control plane."""
    rules = [
        rule(["nodes"], ["list", "watch"]),
        rule(["pods"], ["get", "list", "watch"]),
        rule(["pods/binding"], ["create"]),
    ]
    container = extender_container(image, pull_policy, port, placement)
    container |= probes({"host": "127.0.0.1", "port": port})
    pod = {
        "hostNetwork": True,
        "affinity": on_any_of(CONTROL_PLANE_LABELS),
        "priorityClassName": "system-cluster-critical",
        "securityContext": NOBODY,
        "containers": [container],
    }
    return daemon_objects(EXTENDER, namespace, rules, pod, component="extender", max_unavailable=1)


def extender_container(image: str, pull_policy: str, port: int, placement: str) -> KubeObject:
    return {
        "name": "extender",
        "image": image,
        "imagePullPolicy": pull_policy,
        "command": ["python3", "-m", "gpuwright.sharing.extender"],
        "args": [f"--port={port}", f"--placement={placement}"],
        "resources": {"requests": {"cpu": "50m", "memory": "96Mi"}},
        **confinement(),
    }


def extender_entry(port: int) -> KubeObject:
    """The item for ``extenders`` in a scheduler configuration, the same from v1beta1 to v1."""
    return {
        "urlPrefix": f"http://127.0.0.1:{port}{names.EXTENDER_PATH}",
        "filterVerb": "filter",
        "prioritizeVerb": "prioritize",
        "weight": _SCORE_WEIGHT,
        "preemptVerb": "preempt",
        "bindVerb": "bind",
        "nodeCacheCapable": True,
        # Without the extender a sharing pod has to wait. Other pods never reach it.
        "ignorable": False,
        "managedResources": [{"name": names.GPU_MEM, "ignoredByScheduler": False}],
        "httpTimeout": "30s",
    }


def on_any_of(keys: Sequence[str]) -> KubeObject:
    """An affinity for the nodes that have one of these labels."""
    terms = [{"matchExpressions": [{"key": key, "operator": "Exists"}]} for key in keys]
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}


def daemon_objects(
    name: str,
    namespace: str,
    rules: list[KubeObject],
    pod: KubeObject,
    *,
    component: str,
    max_unavailable: int | str,
) -> list[KubeObject]:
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
