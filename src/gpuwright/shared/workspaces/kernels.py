"""Kernel specs, each holding the whole pod that gateway/kernel_pod.py starts for it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from gpuwright.shared.kube import pods
from gpuwright.shared.kube.objects import KubeObject
from gpuwright.shared.workspaces import users
from gpuwright.shared.workspaces.data import Mount
from gpuwright.shared.workspaces.defaults import WorkspaceDefaults
from gpuwright.shared.workspaces.kernel_settings import Kernel
from gpuwright.shared.workspaces.pod_keys import FRAMEWORKS

# What the package gpuwright.services.gateway is called in the gateway's pod.
PACKAGE = "gpuwright_gateway"


@dataclass(frozen=True)
class Home:
    """Where a gateway's kernels keep their files: a volume claim, or else an emptyDir."""

    path: str = "/work"
    claim: str | None = None
    labels: dict[str, str] = field(default_factory=dict)
    annotations: dict[str, str] = field(default_factory=dict)
    data: Sequence[Mount] = ()


def kernel_spec(name: str, kernel: Kernel, home: Home, settings: WorkspaceDefaults) -> KubeObject:
    volume = {"persistentVolumeClaim": {"claimName": home.claim}} if home.claim else {"emptyDir": {}}
    container: KubeObject = {
        "name": "kernel",
        "image": kernel.image,
        "env": users.references(kernel),
        "workingDir": home.path,
        "resources": users.resources(kernel, settings),
        "securityContext": users.CONFINED,
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": [{"name": "work", "mountPath": home.path}, {"name": "shm", "mountPath": "/dev/shm"}],
    }
    container["volumeMounts"] += [mount.volume_mount() for mount in home.data]
    pod = {
        "restartPolicy": "Never",
        # The share comes back only when the process has ended, and a restart waits for that.
        "terminationGracePeriodSeconds": 1,
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        **users.placing(kernel, settings),
        "securityContext": users.IDENTITY,
        "containers": [container],
        "volumes": [
            {"name": "work", **volume},
            users.SHARED_MEMORY,
            *(mount.volume() for mount in home.data),
        ],
    }
    config = {
        "image_name": kernel.image,
        "pod": pod,
        # A mapping, in which a diff can tell a secret by its name.
        "env": {
            # At its default level, Enterprise Gateway's launcher logs the connection key.
            "EG_LOG_LEVEL": "20",
            **users.variables(kernel),
            "HOME": home.path,
            "KERNEL_LANGUAGE": kernel.language,
        },
        "entrypoint": kernel.entrypoint is not False,
        "labels": home.labels | users.wish(kernel).labels(),
        **({"annotations": home.annotations} if home.annotations else {}),
        "own_home": bool(home.claim),
        "same_node": bool(home.claim) and not settings.home_shared,
        "asks": users.gpu_in_words(kernel) if users.gpu_limits(kernel, settings) else "a place",
        "patience": settings.room_wait,
        "hopeless_pull": pods.HOPELESS_PULL,
    }
    title = FRAMEWORKS.get(name, name)
    return {
        "display_name": kernel.display_name or f"{title} ({users.gpu_in_words(kernel)})",
        "language": kernel.language,
        "argv": ["pod", "{kernel_id}", "{port_range}", "{response_address}", "{public_key}"],
        "metadata": {"process_proxy": {"class_name": f"{PACKAGE}.kernel_pod.KernelPod", "config": config}},
    }
