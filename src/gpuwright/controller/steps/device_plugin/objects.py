"""The objects that run the device plugin, in the order in which they are applied."""

from collections.abc import Sequence

from gpuwright.controller.config.settings import Settings
from gpuwright.controller.planning.service_objects import (
    DEVICE_PLUGIN,
    UNIT_FLAG,
    confinement,
    daemon_objects,
    probes,
)
from gpuwright.shared import names
from gpuwright.shared.gpu import limits, smi
from gpuwright.shared.gpu.cards import UNIT_MIB
from gpuwright.shared.kube.objects import KubeObject, rule

_PLUGIN_PROBE_PORT = 8080


def device_plugin_objects(
    *,
    namespace: str = "kube-system",
    image: str,
    pull_policy: str,
    kubelet_dir: str = "/var/lib/kubelet",
    unit_mib: int = UNIT_MIB,
    excluded: Sequence[str] = (),
    smi_timeout: int = smi.TIMEOUT_SECONDS,
    by_mounts: bool = False,
    library: Settings | None = None,
) -> list[KubeObject]:
    """Return the objects for the plugin on sharing nodes. ``kubelet_dir`` is the kubelet's --root-dir.

    ``by_mounts`` is for gpuwright_require_booking. ``library`` has the limit library's settings, if any.
    """
    rules = [
        rule(["nodes"], ["get"]),
        rule(["pods"], ["list", "watch"]),
        {**rule(["configmaps"], ["get"]), "resourceNames": [names.WHOLE_CARDS_READY]},
        # Annotations can be written through the status, which gives no way to change an image or a taint.
        rule(["nodes/status", "pods/status"], ["patch"]),
    ]
    # Name: the path on the host, the path in the container, and whether it is read-only.
    volumes = {
        # The kubelet keeps this folder here, whatever its --root-dir is.
        "device-plugins": ("/var/lib/kubelet/device-plugins", "/kubelet/device-plugins", False),
        "pod-resources": (f"{kubelet_dir.rstrip('/')}/pod-resources", "/kubelet/pod-resources", True),
        # Only to see which device nodes exist: the container's cgroup does not let it open them.
        "dev": ("/dev", "/host/dev", True),
    }
    container: KubeObject = {
        "name": "device-plugin",
        "image": image,
        "imagePullPolicy": pull_policy,
        "command": ["python3", "-m", "gpuwright.services.device_plugin.plugin"],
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
    if by_mounts:
        container["args"].append("--device-mounts")
        mount_all_cards(pod)
    if library:
        rules.append(rule(["events"], ["create"]))
        container["args"] += [
            "--limits=/limits",
            f"--context-mib={library.context_mib}",
            f"--oversubscription={library.oversubscription}",
            f"--lease-wait={library.lease_wait_seconds}",
        ]
        _mount(pod, "limits", {"path": limits.HOST_FOLDER, "type": "DirectoryOrCreate"}, "/limits")
    return daemon_objects(
        DEVICE_PLUGIN, namespace, rules, pod, component="device_plugin", max_unavailable="25%"
    )


def mount_all_cards(pod: KubeObject) -> None:
    """Ask for every card in the way that works where NVIDIA_VISIBLE_DEVICES is ignored."""
    _mount(pod, "all-cards", {"path": "/dev/null", "type": "CharDevice"}, f"{limits.DEVICE_REQUESTS}/all")


def _mount(pod: KubeObject, name: str, host_path: KubeObject, path: str) -> None:
    pod.setdefault("volumes", []).append({"name": name, "hostPath": host_path})
    pod["containers"][0].setdefault("volumeMounts", []).append({"name": name, "mountPath": path})
