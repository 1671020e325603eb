"""Keep NVIDIA's GPU Operator off the hosts that gpuwright provisions.

The operator claims every Node with an NVIDIA card, and its device plugin would hand out the same cards.
"""

import re

from gpuwright.controller.planning.nodes import GpuNode
from gpuwright.controller.planning.survey import ClusterSurvey
from gpuwright.shared import names

# With the value false, the GPU Operator removes all its pods from a Node, including driver and toolkit.
LABEL = "nvidia.com/gpu.deploy.operands"
# Found in the name of the GPU Operator's namespace, or in the name or image of one of its DaemonSets.
SIGNS = r"gpu-operator|nvidia-operator-validator"
ADVICE = (
    f"To keep NVIDIA's GPU Operator off a Node, run `kubectl label node NAME {LABEL}=false`. "
    "The host then needs a driver and a container toolkit of its own."
)


def is_installed(cluster: ClusterSurvey) -> bool:
    """Tell whether the GPU Operator is installed. It has no pod on a GPU node until the first one joins."""
    signs = [word for one in cluster.daemon_sets for word in (one["name"], *one["images"])]
    return bool(re.search(SIGNS, " ".join([*cluster.namespaces, *signs])))


def labels_for(one: GpuNode, cluster: ClusterSurvey) -> dict[str, str]:
    """Return the label that keeps the GPU Operator off a Node, if the Node is being set up or has it.

    A Node that gpuwright set up earlier does not get it, since the GPU Operator may run its exporter there
    on purpose. Nor does a Node without SSH access, whose driver may come from the GPU Operator.
    """
    if LABEL in one.labels:
        # The API server would delete a label of ours that we stop naming.
        return {LABEL: "false"} if one.labels[LABEL] == "false" else {}
    is_new = one.machine is not None and names.MODE_LABEL not in one.labels
    return {LABEL: "false"} if is_new and is_installed(cluster) else {}
