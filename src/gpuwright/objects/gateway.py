"""Jupyter Enterprise Gateway, with a TensorFlow kernel that asks for a share."""

import hashlib
import json
from importlib import resources

from gpuwright import names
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
from gpuwright.settings import Settings

NAME = "gpuwright-gateway"
KERNEL = "tensorflow"
PORT = 8888
TOKEN_KEY = "token"

_STEP = "gateway"
_FOLDER = "/etc/gpuwright"
_MODULE = "gpuwright_kernels"
# The user and group of the official images.
_IDENTITY = {
    "runAsNonRoot": True,
    "runAsUser": 1000,
    "runAsGroup": 100,
    "seccompProfile": {"type": "RuntimeDefault"},
}
_CONFINED = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}


def namespace(settings: Settings) -> KubeObject:
    """Whoever can create pods here could otherwise mount a node's disk."""
    own = metadata(settings.namespace, component=_STEP)
    own["labels"]["pod-security.kubernetes.io/enforce"] = "baseline"
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": own}


def token_secret(settings: Settings) -> KubeObject:
    """The Secret without its value, which is made once and never planned, shown or replaced."""
    return {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": metadata(NAME, settings.namespace, component=_STEP),
    }


def gateway_objects(settings: Settings) -> list[KubeObject]:
    space = settings.namespace
    account = service_account(NAME, space, component=_STEP)
    pods_only = role(NAME, [rule(["pods"], ["create", "list", "delete"])], space, component=_STEP)
    files = {
        f"{_MODULE}.py": (resources.files("gpuwright.gateway") / "kernels.py").read_text("utf-8"),
        "jupyter_enterprise_gateway_config.json": _json(_configuration(settings)),
        f"kernels/{KERNEL}/kernel.json": _json(_kernel_spec(settings)),
    }
    config_map = {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": metadata(NAME, space, component=_STEP),
        "data": {_key(path): text for path, text in files.items()},
    }
    service = {
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": metadata(NAME, space, component=_STEP),
        "spec": {"selector": {NAME_LABEL: NAME}, "ports": [{"name": "http", "port": PORT}]},
    }
    return [
        account,
        pods_only,
        role_binding(pods_only, account),
        config_map,
        service,
        _deployment(settings, files),
    ]


def _json(value: KubeObject) -> str:
    return json.dumps(value, indent=1) + "\n"


def _key(path: str) -> str:
    return path.replace("/", ".")


def _configuration(settings: Settings) -> KubeObject:
    return {"EnterpriseGatewayApp": {"kernel_spec_manager_class": f"{_MODULE}.OwnKernelSpecs"}}


def _kernel_spec(settings: Settings) -> KubeObject:
    pod = {
        "restartPolicy": "Never",
        # The gateway deletes the pod by force, which frees its share at once, so the process must not linger.
        "terminationGracePeriodSeconds": 1,
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "tolerations": [{"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}],
        "securityContext": _IDENTITY,
        "containers": [
            {
                "name": "kernel",
                "image": settings.kernel_image,
                # Without this, TensorFlow takes nearly the whole card at its first operation.
                "env": [
                    {"name": "TF_FORCE_GPU_ALLOW_GROWTH", "value": "true"},
                    {"name": "HOME", "value": "/work"},
                ],
                "workingDir": "/work",
                "resources": {
                    "requests": {"cpu": "100m", "memory": "512Mi"},
                    "limits": {names.GPU_MEM: str(settings.kernel_gpu_mem)},
                },
                "securityContext": _CONFINED,
                "volumeMounts": [{"name": "work", "mountPath": "/work"}],
            }
        ],
        "volumes": [{"name": "work", "emptyDir": {}}],
    }
    placeholders = ["{kernel_id}", "{port_range}", "{response_address}", "{public_key}"]
    return {
        "display_name": f"TensorFlow ({settings.kernel_gpu_mem} GiB of a GPU)",
        "language": "python",
        "argv": ["pod", *placeholders],
        "metadata": {
            "process_proxy": {
                "class_name": f"{_MODULE}.KernelPod",
                "config": {"image_name": settings.kernel_image, "pod": pod},
            }
        },
    }


def _deployment(settings: Settings, files: dict[str, str]) -> KubeObject:
    values = {
        "PYTHONPATH": _FOLDER,
        "JUPYTER_CONFIG_PATH": _FOLDER,
        "EG_NAMESPACE": settings.namespace,
        "EG_SHARED_NAMESPACE": "True",
        "EG_DEFAULT_KERNEL_NAME": KERNEL,
        "EG_KERNEL_LAUNCH_TIMEOUT": str(settings.pod_timeout),
        "EG_CULL_IDLE_TIMEOUT": str(settings.kernel_idle_timeout),
        "EG_CULL_INTERVAL": str(min(60, max(settings.kernel_idle_timeout // 4, 1))),
        "EG_CULL_CONNECTED": "True",
        # At DEBUG, the image's default, the gateway logs each kernel's connection key.
        "EG_LOG_LEVEL": "INFO",
    }
    references = {
        "EG_AUTH_TOKEN": {"secretKeyRef": {"name": NAME, "key": TOKEN_KEY}},
        "POD_NAME": {"fieldRef": {"fieldPath": "metadata.name"}},
        "POD_UID": {"fieldRef": {"fieldPath": "metadata.uid"}},
    }
    container = {
        "name": "gateway",
        "image": settings.gateway_image,
        "env": [{"name": name, "value": value} for name, value in values.items()]
        + [{"name": name, "valueFrom": source} for name, source in references.items()],
        "ports": [{"name": "http", "containerPort": PORT}],
        "resources": {"requests": {"cpu": "100m", "memory": "256Mi"}},
        "startupProbe": {"tcpSocket": {"port": PORT}, "periodSeconds": 2, "failureThreshold": 150},
        "readinessProbe": {"tcpSocket": {"port": PORT}, "periodSeconds": 5},
        "livenessProbe": {"tcpSocket": {"port": PORT}, "periodSeconds": 30, "failureThreshold": 6},
        "securityContext": _CONFINED,
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": [{"name": "files", "mountPath": _FOLDER, "readOnly": True}],
    }
    items = [{"key": _key(path), "path": path} for path in files]
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": metadata(NAME, settings.namespace, component=_STEP),
        "spec": {
            "replicas": 1,
            # A gateway's kernels are known to it alone, so two must not stand behind the Service.
            "strategy": {"type": "Recreate"},
            "selector": {"matchLabels": {NAME_LABEL: NAME}},
            "template": {
                "metadata": {
                    "labels": {NAME_LABEL: NAME, **labels(_STEP)},
                    "annotations": {
                        "gpuwright.io/files": hashlib.sha256(_json(files).encode()).hexdigest()[:16]
                    },
                },
                "spec": {
                    "serviceAccountName": NAME,
                    "enableServiceLinks": False,
                    # In a new cluster, no Node has been verified when the gateway starts.
                    "tolerations": [
                        {"key": key, "operator": "Exists", "effect": "NoSchedule"}
                        for key in ("nvidia.com/gpu", names.UNVERIFIED_TAINT)
                    ],
                    "securityContext": _IDENTITY,
                    "containers": [container],
                    "volumes": [{"name": "files", "configMap": {"name": NAME, "items": items}}],
                },
            },
        },
    }
