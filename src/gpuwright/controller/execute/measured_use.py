"""Asks each node's agent, through the API server, how much GPU memory is really in use."""

import json
from collections.abc import Sequence

from gpuwright.controller.clients.cluster import Cluster
from gpuwright.controller.execute import parallel
from gpuwright.shared import names
from gpuwright.shared.gpu.usage import NodeUsage, with_use
from gpuwright.shared.kube import pods
from gpuwright.shared.kube.objects import NAME_LABEL, KubeObject

# All kubectl calls share one SSH connection, and sshd allows ten sessions.
_AT_ONCE = 8


def add(cluster: Cluster, usages: Sequence[NodeUsage], all_pods: Sequence[KubeObject]) -> list[NodeUsage]:
    """Return the usages with what is used. It stays unknown on a node whose agent does not answer."""
    agents = {
        pod["spec"].get("nodeName"): pod["metadata"]["name"]
        for pod in all_pods
        if pod["metadata"]["namespace"] == "kube-system"
        and pod["metadata"].get("labels", {}).get(NAME_LABEL) == names.NODE_AGENT
        and pods.is_ready(pod)
    }
    unreachable: list[str] = []

    def ask(node: str) -> str:
        # If the API server cannot reach pods at all, do not wait for every node in turn.
        if len(unreachable) >= _AT_ONCE:
            return ""
        path = f"/api/v1/namespaces/kube-system/pods/{agents[node]}:{names.NODE_AGENT_PORT}/proxy/use"
        answer = cluster.run("get", "--request-timeout=3s", "--raw", path)
        unreachable.extend([node] * bool(answer.code))
        return "" if answer.code else answer.out

    answers = parallel.all_of([one.name for one in usages if one.name in agents], ask, _AT_ONCE)
    return [with_use(one, json.loads(answers[one.name])) if answers.get(one.name) else one for one in usages]
