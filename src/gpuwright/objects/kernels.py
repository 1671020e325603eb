"""Kernel specs, each holding the whole pod that gateway/kernels.py starts for it."""

from dataclasses import dataclass, field

from gpuwright.objects import users
from gpuwright.objects.common import KubeObject
from gpuwright.settings import Settings
from gpuwright.settings.notebooks import Kernel

MODULE = "gpuwright_kernels"


@dataclass(frozen=True)
class Home:
    """Where a gateway's kernels keep their files: a volume claim, or nothing that lasts."""

    path: str = "/work"
    claim: str | None = None
    labels: dict[str, str] = field(default_factory=dict)


def kernel_spec(name: str, kernel: Kernel, home: Home, settings: Settings) -> KubeObject:
    volume = {"persistentVolumeClaim": {"claimName": home.claim}} if home.claim else {"emptyDir": {}}
    container = {
        "name": "kernel",
        "image": kernel.image,
        "env": users.references(kernel),
        "workingDir": home.path,
        "resources": users.resources(kernel, settings),
        "securityContext": users.CONFINED,
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": [{"name": "work", "mountPath": home.path}],
    }
    pod = {
        "restartPolicy": "Never",
        # The gateway deletes the pod by force, which frees its share at once, so the process must not linger.
        "terminationGracePeriodSeconds": 1,
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        **users.placing(kernel, settings),
        "securityContext": users.IDENTITY,
        "containers": [container],
        "volumes": [{"name": "work", **volume}],
    }
    config = {
        "image_name": kernel.image,
        "pod": pod,
        # A mapping, in which a diff can tell a secret by its name.
        "env": {**users.variables(kernel), "HOME": home.path, "KERNEL_LANGUAGE": kernel.language},
        "labels": home.labels,
        "own_home": bool(home.claim),
        "same_node": bool(home.claim) and not settings.home_shared,
        "asks": users.gpu_in_words(kernel) if users.gpu_limits(kernel, settings) else "a place",
        "patience": settings.share_wait,
    }
    title = "TensorFlow" if name == "tensorflow" else name
    return {
        "display_name": kernel.display_name or f"{title} ({users.gpu_in_words(kernel)})",
        "language": kernel.language,
        "argv": ["pod", "{kernel_id}", "{port_range}", "{response_address}", "{public_key}"],
        "metadata": {"process_proxy": {"class_name": f"{MODULE}.KernelPod", "config": config}},
    }
