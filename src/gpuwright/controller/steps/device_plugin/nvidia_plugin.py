"""NVIDIA's device plugin, for the modes exclusive and time_slicing.

Its settings apply to a whole DaemonSet, so there is one DaemonSet for each number of pods per card.
"""

import json

from gpuwright.controller.steps.device_plugin.objects import mount_all_cards
from gpuwright.shared import names
from gpuwright.shared.kube.objects import NAME_LABEL, KubeObject, labels, metadata

PREFIX = "gpuwright-nvidia-"
_STEP = "device_plugin"
_NAMESPACE = "kube-system"
_SOCKETS = "/var/lib/kubelet/device-plugins"
_BY_MOUNTS = "volume-mounts"
_FOLDER, _FILE = "/etc/gpuwright", "config.json"


def name_for(pods_per_card: int) -> str:
    return PREFIX + ("exclusive" if pods_per_card == 1 else f"sliced-{pods_per_card}")


def configuration(pods_per_card: int, by_mounts: bool = False) -> KubeObject:
    # Device nodes in the allocation survive a systemd reload. The plugin finds them in its own /dev,
    # so it needs no privilege for that.
    config: KubeObject = {
        "version": "v1",
        "flags": {"migStrategy": "none", "failOnInitError": True, "plugin": {"passDeviceSpecs": True}},
    }
    if by_mounts:
        config["flags"]["plugin"]["deviceListStrategy"] = _BY_MOUNTS
    if pods_per_card > 1:
        resource = {"name": names.WHOLE_GPU, "replicas": pods_per_card}
        # Refuse requests for two slices: both may be on one card, and give no more time than one.
        config["sharing"] = {"timeSlicing": {"failRequestsGreaterThanOne": True, "resources": [resource]}}
    return config


def grants_by_mounts(config_map: KubeObject) -> bool:
    return _BY_MOUNTS in config_map["data"][_FILE]


def nvidia_plugin_objects(image: str, pods_per_card: int, by_mounts: bool = False) -> list[KubeObject]:
    name = name_for(pods_per_card)
    config_map = {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": metadata(name, _NAMESPACE, component=_STEP),
        "data": {_FILE: json.dumps(configuration(pods_per_card, by_mounts), indent=1) + "\n"},
    }
    container = {
        "name": "device-plugin",
        "image": image,
        "env": [{"name": "CONFIG_FILE", "value": f"{_FOLDER}/{_FILE}"}],
        "resources": {"requests": {"cpu": "20m", "memory": "64Mi"}},
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": [
            {"name": "device-plugins", "mountPath": _SOCKETS},
            {"name": "config", "mountPath": _FOLDER, "readOnly": True},
        ],
    }
    pod = {
        # The first label ensures that no node runs both this plugin and ours.
        "nodeSelector": {names.SHARE_LABEL: "false", names.SLICES_LABEL: str(pods_per_card)},
        "tolerations": [{"operator": "Exists"}],
        "priorityClassName": "system-node-critical",
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "containers": [container],
        "volumes": [
            {"name": "device-plugins", "hostPath": {"path": _SOCKETS, "type": "Directory"}},
            {"name": "config", "configMap": {"name": name}},
        ],
    }
    if by_mounts:
        mount_all_cards(pod)
    daemon_set = {
        "apiVersion": "apps/v1",
        "kind": "DaemonSet",
        "metadata": metadata(name, _NAMESPACE, component=_STEP),
        "spec": {
            "selector": {"matchLabels": {NAME_LABEL: name}},
            "updateStrategy": {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": "25%"}},
            "template": {"metadata": {"labels": {NAME_LABEL: name, **labels(_STEP)}}, "spec": pod},
        },
    }
    return [config_map, daemon_set]
