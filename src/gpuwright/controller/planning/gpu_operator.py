"""Keep NVIDIA's GPU Operator off the hosts that gpuwright provisions.

The operator claims every Node with an NVIDIA card, and its device plugin would hand out the same cards.
"""

import re

from gpuwright.controller.planning.nodes import GpuNode
from gpuwright.controller.planning.survey import ClusterSurvey
from gpuwright.shared import names

# With the value false, the operator takes all its pods off a Node, its driver and toolkit included.
LABEL = "nvidia.com/gpu.deploy.operands"
# In the name of its namespace, or in the name or an image of one of its DaemonSets.
SIGNS = r"gpu-operator|nvidia-operator-validator"
ADVICE = (
    f"To keep NVIDIA's GPU Operator off a Node, run `kubectl label node NAME {LABEL}=false`. "
    "The host then needs a driver and a container toolkit of its own."
)


def is_installed(cluster: ClusterSurvey) -> bool:
    """Tell whether the operator is there. Until the first GPU node joins, it has no pod on any."""
    signs = [word for one in cluster.daemon_sets for word in (one["name"], *one["images"])]
    return bool(re.search(SIGNS, " ".join([*cluster.namespaces, *signs])))


def labels_for(one: GpuNode, cluster: ClusterSurvey) -> dict[str, str]:
    """Give the label to a host that is being set up.

    A Node that gpuwright set up earlier does not get it, since the operator may run its exporter there on
    purpose. Nor does a Node without a login, whose driver may be the operator's.
    """
    if LABEL in one.labels:
        # The API server would delete a label of ours that we stop naming.
        return {LABEL: "false"} if one.labels[LABEL] == "false" else {}
    is_new = one.machine is not None and names.MODE_LABEL not in one.labels
    return {LABEL: "false"} if is_new and is_installed(cluster) else {}
