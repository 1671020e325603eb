"""The names of the checks that `verify` makes, in the order in which they are reported."""

HOST_CHECKS = ("driver", "runtime", "docker")
POD_CHECKS = (
    "shared_pod",
    "gpu_pod",
    "oversized_pod",
    "ordinary_pod",
    "cuda",
    "pod_network",
    "user_pods",
    "tensorflow",
)
# Made only on a Node that has just joined: its taint is lifted.
NEW_NODE = "new_node"
ALL_CHECKS = (*HOST_CHECKS, *POD_CHECKS, NEW_NODE, "gateway")
