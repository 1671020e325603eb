"""The test pods that `verify` runs, and their PriorityClass."""

from collections.abc import Mapping, Sequence

from gpuwright.shared import names
from gpuwright.shared.kube.objects import KubeObject, labels, metadata

NAME = "gpuwright-verify"
# It exists on every cluster, so that verifying leaves no namespace behind.
NAMESPACE = "kube-system"


def priority_class() -> KubeObject:
    """Return the PriorityClass of test pods, which stops them from preempting other pods."""
    return {
        "apiVersion": "scheduling.k8s.io/v1",
        "kind": "PriorityClass",
        "metadata": metadata(NAME, component="device_plugin"),
        "description": "gpuwright's test pods, which never preempt another pod.",
        "value": -1,
        "preemptionPolicy": "Never",
    }


def trial_pod(
    name: str,
    node: str,
    image: str,
    command: Sequence[str],
    *,
    limits: Mapping[str, int],
    deadline: int,
    has_class: bool,
    scheduler: str | None = None,
    pull_secrets: KubeObject | None = None,
    container_fields: KubeObject | None = None,
    cards: int = 1,
    on_demand: bool = False,
) -> KubeObject:
    """Return a test pod for one node. Its share is divided over ``cards``.

    It uses affinity, since nodeName would bypass the scheduler.
    """
    own_labels = labels("verify") | ({names.GPU_COUNT: str(cards)} if cards > 1 else {})
    own_labels |= {names.ON_DEMAND_LABEL: "true"} if on_demand else {}
    container = {
        "name": "test",
        "image": image,
        "command": list(command),
        # The device plugin's value wins over the image's, but not over one in the pod.
        **({"resources": {"limits": {key: str(value) for key, value in limits.items()}}} if limits else {}),
        **({} if limits else {"env": [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"}]}),
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
        **(container_fields or {}),
    }
    on_node = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": NAMESPACE, "labels": own_labels},
        "spec": {
            "affinity": {
                "nodeAffinity": {
                    "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [on_node]}
                }
            },
            "tolerations": [{"operator": "Exists", "effect": "NoSchedule"}],
            **({"priorityClassName": NAME} if has_class else {}),
            **({"schedulerName": scheduler} if scheduler and limits else {}),
            **(pull_secrets or {}),
            "restartPolicy": "Never",
            # The deadline frees the share even if the controller is killed.
            "activeDeadlineSeconds": deadline,
            "terminationGracePeriodSeconds": 1,
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "containers": [container],
        },
    }
