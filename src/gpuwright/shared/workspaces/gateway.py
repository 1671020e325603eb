"""Jupyter Enterprise Gateway: the shared one, and the parts from which a workspace makes its own."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from importlib import resources

from gpuwright.shared import names
from gpuwright.shared.kube.objects import (
    NAME_LABEL,
    KubeObject,
    labels,
    metadata,
    role,
    role_binding,
    rule,
    service_account,
)
from gpuwright.shared.kube.tokens import TOKEN_KEY
from gpuwright.shared.workspaces import users
from gpuwright.shared.workspaces.asking import tolerations
from gpuwright.shared.workspaces.defaults import WorkspaceDefaults
from gpuwright.shared.workspaces.kernel_settings import Kernel
from gpuwright.shared.workspaces.kernels import PACKAGE, Home, kernel_spec

NAME = "gpuwright-gateway"
PORT = 8888
# Each kernel's connection key is a Secret, which is deleted with the kernel's pod.
RIGHTS = [rule(["pods"], ["create", "list", "delete"]), rule(["secrets"], ["create"])]

_STEP = "gateway"
_FOLDER = "/etc/gpuwright"
_SOURCES = ("kernels.py", "kernel_pod.py", "startup.py", "cluster.py", "start.sh", "launcher.py")
_SERVER, _SERVER_CONFIG = "server", "jupyter_server_config.py"
# What a notebook server beside a gateway needs, to show the gateway's refusals in full.
SERVER_VARIABLES = {"JUPYTER_CONFIG_PATH": f"{_FOLDER}/{_SERVER}"}
SERVER_MOUNTS = {"files": _FOLDER}


def namespace(settings: WorkspaceDefaults) -> KubeObject:
    """Return the Namespace.

    It enforces the baseline Pod Security Standard, since anyone who can create pods there could otherwise
    mount a node's disk.
    """
    own = metadata(settings.namespace, component="teams" if settings.team else _STEP)
    own["labels"]["pod-security.kubernetes.io/enforce"] = "baseline"
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": own}


def token_secret(settings: WorkspaceDefaults) -> KubeObject:
    """Return the Secret without its value, which is made once and never planned, shown or replaced."""
    return {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": metadata(NAME, settings.namespace, component=_STEP),
    }


def token_variable(variable: str, secret: str) -> KubeObject:
    return {"name": variable, "valueFrom": {"secretKeyRef": {"name": secret, "key": TOKEN_KEY}}}


@dataclass(frozen=True)
class Gateway:
    """``name`` is that of its ConfigMap and its Secret. The first kernel is the default."""

    name: str
    settings: WorkspaceDefaults
    kernels: Mapping[str, Kernel]
    home: Home

    @cached_property
    def _files(self) -> dict[str, str]:
        classes = {"kernel_spec_manager_class": "OwnKernelSpecs", "kernel_manager_class": "Kernels"}
        configuration = {
            "EnterpriseGatewayApp": {key: f"{PACKAGE}.kernels.{name}" for key, name in classes.items()}
        }
        return {
            **{f"{PACKAGE}/{name}": _source(name) for name in _SOURCES},
            f"{_SERVER}/{_SERVER_CONFIG}": _source(_SERVER_CONFIG),
            "jupyter_enterprise_gateway_config.json": _json(configuration),
            **{
                f"kernels/{name}/kernel.json": _json(kernel_spec(name, kernel, self.home, self.settings))
                for name, kernel in self.kernels.items()
            },
        }

    def data(self) -> dict[str, str]:
        """Return the ConfigMap's data."""
        return {_key(path): text for path, text in self._files.items()}

    def annotations(self) -> dict[str, str]:
        """Return the pod's annotations, which make it restart when a file changes."""
        return {"gpuwright.io/files": hashlib.sha256(_json(self._files).encode()).hexdigest()[:16]}

    def volume(self) -> KubeObject:
        items = [{"key": _key(path), "path": path} for path in self._files]
        return {"name": "files", "configMap": {"name": self.name, "items": items}}

    def container(self) -> KubeObject:
        """Return the gateway's container, without ports or probes."""
        settings = self.settings
        values = {
            "PYTHONPATH": _FOLDER,
            "JUPYTER_CONFIG_PATH": _FOLDER,
            "EG_NAMESPACE": settings.namespace,
            "EG_SHARED_NAMESPACE": "True",
            "EG_DEFAULT_KERNEL_NAME": next(iter(self.kernels)),
            "EG_KERNEL_LAUNCH_TIMEOUT": str(settings.pod_timeout),
            "EG_CULL_IDLE_TIMEOUT": str(settings.kernel_idle_timeout),
            "EG_CULL_INTERVAL": str(min(60, max(settings.kernel_idle_timeout // 4, 1))),
            "EG_CULL_CONNECTED": "True",
            # At DEBUG, the image's default, the gateway logs each kernel's connection key.
            "EG_LOG_LEVEL": "INFO",
        }
        fields = {"POD_NAME": "metadata.name", "POD_UID": "metadata.uid", "NODE_NAME": "spec.nodeName"}
        return {
            "name": "gateway",
            "image": settings.gateway_image,
            "env": [
                *users.as_env(values),
                token_variable("EG_AUTH_TOKEN", self.name),
                *(users.field_variable(name, path) for name, path in fields.items()),
            ],
            "resources": users.helper_resources(settings, "100m", "256Mi", memory_limit="1Gi"),
            "securityContext": users.CONFINED,
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "volumeMounts": [{"name": "files", "mountPath": _FOLDER, "readOnly": True}],
        }


def gateway_objects(settings: WorkspaceDefaults) -> list[KubeObject]:
    space, shared = settings.namespace, Gateway(NAME, settings, settings.all_kernels(), Home())
    account = service_account(NAME, space, component=_STEP)
    own_role = role(NAME, RIGHTS, space, component=_STEP)
    config_map = {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": metadata(NAME, space, component=_STEP),
        "data": shared.data(),
    }
    service = {
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": metadata(NAME, space, component=_STEP),
        "spec": {"selector": {NAME_LABEL: NAME}, "ports": [{"name": "http", "port": PORT}]},
    }
    return [account, own_role, role_binding(own_role, account), config_map, service, _deployment(shared)]


def _source(name: str) -> str:
    return (resources.files("gpuwright.services.gateway") / name).read_text("utf-8")


def _json(value: KubeObject) -> str:
    return json.dumps(value, indent=1) + "\n"


def _key(path: str) -> str:
    return path.replace("/", ".")


def _deployment(shared: Gateway) -> KubeObject:
    container = {
        **shared.container(),
        "ports": [{"name": "http", "containerPort": PORT}],
        "startupProbe": {"tcpSocket": {"port": PORT}, "periodSeconds": 2, "failureThreshold": 150},
        "readinessProbe": {"tcpSocket": {"port": PORT}, "periodSeconds": 5},
        "livenessProbe": {"tcpSocket": {"port": PORT}, "periodSeconds": 30, "failureThreshold": 6},
    }
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": metadata(NAME, shared.settings.namespace, component=_STEP),
        "spec": {
            "replicas": 1,
            # A gateway knows only its own kernels, so the Service must never have two gateways.
            "strategy": {"type": "Recreate"},
            "selector": {"matchLabels": {NAME_LABEL: NAME}},
            "template": {
                "metadata": {
                    "labels": {NAME_LABEL: NAME, **labels(_STEP)},
                    "annotations": shared.annotations(),
                },
                "spec": {
                    "serviceAccountName": NAME,
                    "enableServiceLinks": False,
                    # In a new cluster, no Node has been verified when the gateway starts.
                    "tolerations": tolerations(shared.settings, f"{names.UNVERIFIED_TAINT}:NoSchedule"),
                    **users.near_images(shared.settings),
                    "securityContext": users.IDENTITY,
                    "containers": [container],
                    "volumes": [shared.volume()],
                },
            },
        },
    }
