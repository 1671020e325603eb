"""Checks that NVIDIA's device plugin offers what a node's mode requires."""

from collections.abc import Callable

from gpuwright.controller.config.settings import Settings
from gpuwright.controller.planning import modes, trial_objects
from gpuwright.controller.steps.device_plugin import nvidia_plugin
from gpuwright.controller.verify.model import Failed
from gpuwright.controller.verify.trials import Trials
from gpuwright.shared import names
from gpuwright.shared.kube import pods
from gpuwright.shared.kube.objects import NAME_LABEL, KubeObject
from gpuwright.shared.polling import poll

_PLUGIN_SECONDS = 90


def require_offer(
    trials: Trials, node: str, settings: Settings, cards: int | None, judge_node: Callable[[KubeObject], None]
) -> None:
    """Wait until the node offers the expected number of GPUs, and raise Failed if it does not.

    ``cards`` is the number of cards, if the host has been surveyed.
    """
    count, on_node = modes.pods_per_card(settings), f"--field-selector=spec.nodeName={node}"
    selector = f"--selector={NAME_LABEL}={nvidia_plugin.name_for(count)}"
    offered, plugins = 0, list[KubeObject]()

    def settled() -> bool | None:
        nonlocal offered, plugins
        nodes, plugins = trials.cluster.get_each(
            ("node", node), ("pods", "--namespace", trial_objects.NAMESPACE, selector, on_node)
        )
        judge_node(nodes[0])
        if modes.offer(nodes[0]["metadata"]["labels"]) != str(count):
            raise Failed(
                "labels", f"the Node is not labelled for the mode {settings.mode}. Run gpuwright apply."
            )
        offered = int(nodes[0]["status"]["allocatable"].get(names.WHOLE_GPU, "0"))
        return True if offered and (cards is None or offered == cards * count) else None

    def pulled() -> bool | None:
        pulling = not settled() and any(
            pods.container_state(pod, "waiting").get("reason") == "ContainerCreating" for pod in plugins
        )
        return None if pulling else True

    if not (poll(pulled, trials.timeout) and poll(settled, _PLUGIN_SECONDS)):
        if offered:
            raise Failed(
                "device_plugin",
                f"the Node offers {offered} {names.WHOLE_GPU}, not {count} for each of {cards} cards",
            )
        why = f"its pod: {pods.why_not_running(plugins[0])}" if plugins else "it has no pod there"
        raise Failed("device_plugin", f"NVIDIA's plugin offers no {names.WHOLE_GPU}; {why}")
