"""The names of the checks that `verify` runs, in the order in which they are reported."""

HOST_CHECKS = ("driver", "runtime", "docker")
POD_CHECKS = (
    "shared_pod",
    "divided_pod",
    "gpu_pod",
    "oversized_pod",
    "ordinary_pod",
    "cuda",
    "memory_limit",
    "pod_network",
    "user_pods",
    "tensorflow",
)
# Runs only on a Node that has just joined, and removes its taint.
NEW_NODE = "new_node"
ALL_CHECKS = (*HOST_CHECKS, *POD_CHECKS, NEW_NODE, "gateway", "queue", "portal")
