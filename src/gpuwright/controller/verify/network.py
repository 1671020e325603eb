"""The check that a pod on a new node can reach a pod on another node."""

from gpuwright.controller.clients.cluster import Cluster
from gpuwright.controller.verify.model import Failed, Skipped
from gpuwright.controller.verify.trials import Trials
from gpuwright.shared.kube import pods
from gpuwright.shared.kube.objects import KubeObject

# A pod network needs a moment to learn the routes of a node that has just joined.
_ATTEMPTS = 20
_UNREACHED = 3
_SCRIPT = f"""\
import socket, sys, time
port, attempts, *addresses = sys.argv[1:]
for attempt in range(int(attempts)):
    address = addresses[attempt % len(addresses)]
    try:
        socket.create_connection((address, int(port)), timeout=2).close()
    except OSError as error:
        cause = error
        time.sleep(1)
    else:
        print(address)
        sys.exit(0)
print(cause)
sys.exit({_UNREACHED})
"""


def check(trials: Trials, node: str, image: str) -> str:
    """Connect to a cluster DNS pod on another node. Every cluster has one, and network policies allow it."""
    peers = _dns_pods_elsewhere(trials.cluster, node)
    if not peers:
        raise Skipped("no cluster DNS pod is ready on another node")
    done = trials.run(node, image, command(list(peers)), 0)
    said = done.log.strip()
    if done.code == _UNREACHED:
        raise Failed(
            "network",
            f"a pod there cannot reach the DNS pods on {', '.join(sorted(set(peers.values())))}: {said}. "
            "Check the firewalls between the nodes (Flannel needs UDP port 8472), and that the pod network "
            "uses the addresses that the nodes joined with.",
        )
    if done.code or said not in peers:
        raise Failed("runtime", f"the test pod ended with status {done.code}: {said[-300:]}")
    return f"a pod there reaches a pod on {peers[said]}"


def command(addresses: list[str], port: int = 53, attempts: int = _ATTEMPTS) -> list[str]:
    return ["python3", "-c", _SCRIPT, str(port), str(attempts), *addresses]


def _dns_pods_elsewhere(cluster: Cluster, node: str) -> dict[str, str]:
    """Return the node of each ready DNS pod that is not on ``node``, by the pod's address."""
    found: list[KubeObject] = cluster.get("pods", "--namespace=kube-system", "--selector=k8s-app=kube-dns")
    return {
        pod["status"]["podIP"]: pod["spec"]["nodeName"]
        for pod in found
        if pods.is_ready(pod) and pod["spec"]["nodeName"] != node
    }
