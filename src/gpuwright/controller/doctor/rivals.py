"""Findings about other software that hands out the same cards."""

import re
from dataclasses import replace

from gpuwright.controller.doctor.model import Finding, Findings, from_error
from gpuwright.controller.planning import gpu_operator
from gpuwright.controller.planning.model import World
from gpuwright.controller.planning.nodes import node_of
from gpuwright.controller.planning.survey import ClusterSurvey
from gpuwright.controller.steps.device_plugin import nvidia_plugin
from gpuwright.controller.steps.labels import plan as labels
from gpuwright.shared.errors import GpuwrightError

_GPUSHARE = "Alibaba's gpushare plugin"
_OPERATOR = "NVIDIA's GPU Operator"
# Patterns for a DaemonSet's name or images. The GPU Operator is first, as it includes NVIDIA's plugin.
_RIVALS = {
    _OPERATOR: gpu_operator.SIGNS,
    "HAMi": r"\b(project)?hami\b",
    "NVIDIA's device plugin": r"nvidia-device-plugin|nvidia/k8s-device-plugin",
    _GPUSHARE: r"gpushare-(device-)?plugin",
}
_KEEP_APART = "Keep it off the hosts of the gpu group with its node selector, or remove it."
_FIXES = {_GPUSHARE: "`gpuwright plan` shows how it is taken over.", _OPERATOR: gpu_operator.ADVICE}


def on_our_nodes(world: World) -> Findings:
    """Report hosts that match no Node, and nodes on which another plugin hands out the cards.

    The labels step is planned for one node at a time, because it stops at the first node that it refuses.
    """
    for machine in filter(lambda machine: machine.is_gpu_node, world.machines):
        check, fix = "unknown_node", "Set gpuwright_node_name for it."
        try:
            node_of(machine, world.cluster.nodes)
            check, fix = "rival_plugin", _KEEP_APART
            list(
                labels.plan(
                    replace(world, machines=[machine], inventory=replace(world.inventory, selected_groups=()))
                )
            )
        except GpuwrightError as error:
            yield from_error(check, machine.name, error, fix)


def in_cluster(cluster: ClusterSurvey) -> Findings:
    """Warn about other GPU plugins in the cluster.

    They may serve only other nodes, so it is only a warning.
    """
    found: dict[str, list[str]] = {}
    for daemon_set in cluster.daemon_sets:
        title = f"{daemon_set['namespace']}/{daemon_set['name']}"
        signs = " ".join([daemon_set["name"], *daemon_set["images"]])
        rival = next((name for name, pattern in _RIVALS.items() if re.search(pattern, signs)), None)
        if rival and daemon_set["pods"] and not daemon_set["name"].startswith(nvidia_plugin.PREFIX):
            found.setdefault(rival, []).append(f"{title} on {daemon_set['pods']} node(s)")
    for rival, daemon_sets in found.items():
        yield Finding(
            "rival_plugin",
            None,
            "warning",
            f"{rival} runs in the cluster: {', '.join(daemon_sets)}. "
            "On a node that gpuwright shares, both would hand out the same card.",
            _FIXES.get(rival, _KEEP_APART),
        )
