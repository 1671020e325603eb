"""Checks that our own device plugin offers a node's cards, and that a pod gets the cards that it booked."""

from collections.abc import Callable

from gpuwright.controller.config.settings import Settings
from gpuwright.controller.planning import service_objects, trial_objects
from gpuwright.controller.planning.survey import ClusterSurvey
from gpuwright.controller.verify.hosts import expect_only
from gpuwright.controller.verify.model import Failed
from gpuwright.controller.verify.trials import Finished, Trials, require_booking
from gpuwright.shared import names
from gpuwright.shared.gpu import smi
from gpuwright.shared.gpu.amounts import allocatable
from gpuwright.shared.gpu.usage import NodeUsage, cluster_usage
from gpuwright.shared.kube import pods
from gpuwright.shared.kube.objects import NAME_LABEL, KubeObject
from gpuwright.shared.polling import poll

_PLUGIN_SECONDS = 90


def await_offer(
    trials: Trials,
    node: str,
    settings: Settings,
    survey: ClusterSurvey,
    judge_node: Callable[[KubeObject], None],
    resource: str,
) -> NodeUsage:
    """Return who holds the node's cards, once a plugin that has just started offers the resource."""
    on_node = f"--field-selector=spec.nodeName={node}"
    needed = {names.SHARE_LABEL: "true"}
    if resource == names.WHOLE_GPU or settings.mode == names.ON_DEMAND_MODE:
        needed[names.MODE_LABEL] = settings.mode
    if settings.enforcement != "off":
        needed[names.ENFORCEMENT_LABEL] = settings.enforcement

    def offered() -> NodeUsage | None:
        nodes, residents = trials.cluster.get_each(("node", node), ("pods", "--all-namespaces", on_node))
        judge_node(nodes[0])
        for key, value in needed.items() - nodes[0]["metadata"]["labels"].items():
            raise Failed("labels", f"the Node lacks the label {key}={value}. Run gpuwright apply.")
        if not any(item["metadata"]["name"] == service_objects.DEVICE_PLUGIN for item in survey.objects):
            raise Failed("device_plugin", "the device plugin is not rolled out. Run gpuwright apply.")
        usage = next((one for one in cluster_usage(nodes, residents) if one.cards), None)
        if usage is None or usage.unit_mib != settings.share_unit_mib:
            return None
        if usage.limit != nodes[0]["metadata"]["labels"].get(names.ENFORCEMENT_LABEL, ""):
            return None  # The plugin has yet to read the label.
        if resource == names.WHOLE_GPU:
            return usage if usage.gpus and allocatable(nodes[0], resource) else None
        # After a change of unit, the kubelet's total follows the plugin's by some seconds.
        healthy = sum(card.total for card in usage.cards if card.healthy)
        return usage if allocatable(nodes[0], resource) >= max(healthy, 1) else None

    if (usage := poll(offered, _PLUGIN_SECONDS)) is None:
        selector = f"--selector={NAME_LABEL}={service_objects.DEVICE_PLUGIN}"
        plugins = trials.cluster.get("pods", "--namespace", trial_objects.NAMESPACE, selector, on_node)
        why = f"its pod: {pods.why_not_running(plugins[0])}" if plugins else "it has no pod there"
        raise Failed("device_plugin", f"the Node offers no {resource}; {why}")
    return usage


def expect_booked(done: Finished, count: int) -> None:
    """Raise Failed unless the extender booked ``count`` cards, and nvidia-smi in the pod saw just those."""
    require_booking(done.pod)
    booked = done.pod["metadata"]["annotations"][names.BOOKED_CARD]
    if len(booked.split(",")) != count:
        raise Failed("extender", f"the pod's count of cards is {count}, and the extender booked {booked}")
    expect_only(booked, smi.parse(done.code, done.log), "device_plugin")
