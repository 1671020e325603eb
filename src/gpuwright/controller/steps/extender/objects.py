"""The objects that run the scheduler extender, in the order in which they are applied."""

from gpuwright.controller.planning.service_objects import (
    CONTROL_PLANE_LABELS,
    EXTENDER,
    NOBODY,
    READ_QUOTAS,
    confinement,
    daemon_objects,
    probes,
)
from gpuwright.shared.kube.objects import KubeObject, on_any_of, rule

# On mixed nodes the extender preempts pods itself.
EVICTIONS = rule(["pods/eviction"], ["create"])


def extender_objects(
    *,
    namespace: str = "kube-system",
    image: str,
    pull_policy: str,
    port: int,
    placement: str = "pack",
    mixed: bool = False,
    teams: bool = False,
) -> list[KubeObject]:
    """Return the objects that run the extender on the loopback interface of every control plane."""
    rules = [
        rule(["nodes"], ["list", "watch"]),
        rule(["pods"], ["get", "list", "watch"]),
        rule(["pods/binding", "events"], ["create"]),
        *([EVICTIONS] if mixed else []),
        *([READ_QUOTAS] if teams else []),
    ]
    container = extender_container(image, pull_policy, port, placement, teams)
    container |= probes({"host": "127.0.0.1", "port": port})
    pod = {
        "hostNetwork": True,
        "affinity": on_any_of(CONTROL_PLANE_LABELS),
        "priorityClassName": "system-cluster-critical",
        "securityContext": NOBODY,
        "containers": [container],
    }
    return daemon_objects(EXTENDER, namespace, rules, pod, component="extender", max_unavailable=1)


def extender_container(image: str, pull_policy: str, port: int, placement: str, teams: bool) -> KubeObject:
    return {
        "name": "extender",
        "image": image,
        "imagePullPolicy": pull_policy,
        "command": ["python3", "-m", "gpuwright.services.extender.server"],
        "args": [f"--port={port}", f"--placement={placement}", *["--teams"] * teams],
        # Enough for 5,000 nodes. docs/performance.md has the measurement.
        "resources": {"requests": {"cpu": "50m", "memory": "160Mi"}},
        **confinement(),
    }
