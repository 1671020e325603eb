"""The objects that run the node agent, in apply order, and the dashboard for its metrics."""

from pathlib import Path

from gpuwright.controller.config.settings import Settings
from gpuwright.controller.planning.service_objects import daemon_objects, probes
from gpuwright.controller.steps.device_plugin.objects import device_plugin_objects, mount_all_cards
from gpuwright.shared import names
from gpuwright.shared.kube.objects import KubeObject, rule

DASHBOARD = Path(__file__).with_name("dashboard.json")
METRICS_PORT = names.NODE_AGENT_PORT
# In the host's PID namespace, a process can signal its user's other processes and read their files. So the
# agent runs neither as root nor with an ID that images commonly use, such as nobody's.
_USER = 64271
# Copied from the device plugin, so that the agent sees the same cards with the same restrictions.
_COPIED_FROM_PLUGIN = ("image", "imagePullPolicy", "env", "securityContext", "terminationMessagePolicy")


def node_agent_objects(settings: Settings, image: str, pull_policy: str) -> list[KubeObject]:
    """Return the objects that run the node agent on every sharing node, or none if it is turned off."""
    if not settings.node_agent:
        return []
    rules = [rule(["nodes", "pods"], ["list", "watch"]), rule(["events"], ["create"])]
    arguments = [
        "--node=$(NODE_NAME)",
        f"--port={METRICS_PORT}",
        f"--tolerance-mib={settings.overuse_tolerance_mib}",
        *(f"--tolerate={taint}" for taint in settings.tolerations),
    ]
    if settings.evict_overuse:
        rules.append(rule(["pods/eviction"], ["create"]))
        arguments.append(f"--evict-after={settings.overuse_grace_seconds}")
    plugin = device_plugin_objects(image=image, pull_policy=pull_policy)[-1]["spec"]["template"]["spec"]
    container = {
        "name": "node-agent",
        **{key: plugin["containers"][0][key] for key in _COPIED_FROM_PLUGIN},
        "command": ["python3", "-m", "gpuwright.services.node_agent.agent"],
        "args": arguments,
        "ports": [{"name": "metrics", "containerPort": METRICS_PORT, "protocol": "TCP"}],
        "resources": {"requests": {"cpu": "10m", "memory": "64Mi"}},
        **probes({"port": METRICS_PORT}),
    }
    pod = {
        "nodeSelector": plugin["nodeSelector"],
        # The driver names processes by their PID on the host.
        "hostPID": True,
        # So that it finds room on a full node, where it matters most.
        "priorityClassName": "system-node-critical",
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": _USER,
            "runAsGroup": _USER,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "containers": [container],
    }
    if settings.require_booking:
        mount_all_cards(pod)
    objects = daemon_objects(
        names.NODE_AGENT, "kube-system", rules, pod, component="device_plugin", max_unavailable="100%"
    )
    scraping = {"prometheus.io/scrape": "true", "prometheus.io/port": str(METRICS_PORT)}
    objects[-1]["spec"]["template"]["metadata"]["annotations"] = scraping
    return objects
