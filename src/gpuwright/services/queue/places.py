"""Which nodes may take a pod, by its selectors, tolerations and volumes."""

import json

from gpuwright.shared.errors import some
from gpuwright.shared.gpu.closed import why_out_of_service
from gpuwright.shared.kube import matching
from gpuwright.shared.kube.objects import KubeObject
from gpuwright.shared.kube.pod_facts import labels_of


class Places:
    """Many jobs have the same rules, so each answer is kept until a node changes."""

    def __init__(self) -> None:
        self.nodes: dict[str, KubeObject] = {}
        self._closed: dict[str, str] = {}
        self._storage: dict[str, KubeObject] = {}
        self._ties: matching.Ties | None = None
        self._answers: dict[str, frozenset[str]] = {}

    def see_node(self, node: KubeObject) -> None:
        name, closed = node["metadata"]["name"], why_out_of_service(node)
        kept = {"metadata": {"name": name, "labels": labels_of(node)}, "spec": node.get("spec", {})}
        if (self.nodes.get(name), self._closed.get(name)) != (kept, closed):
            self.nodes[name], self._closed[name], self._answers = kept, closed, {}

    def forget_node(self, name: str) -> None:
        self.nodes.pop(name, None)
        self._answers = {}

    def see_storage(self, item: KubeObject) -> None:
        """Take in a claim or a volume."""
        self._storage[item["metadata"]["uid"]], self._ties = item, None

    def forget_storage(self, uid: str) -> None:
        self._storage.pop(uid, None)
        self._ties = None

    def _ties_of(self, pod: KubeObject) -> list[matching.Tie]:
        if self._ties is None:
            claims = [item for item in self._storage.values() if "namespace" in item["metadata"]]
            volumes = [item for item in self._storage.values() if "namespace" not in item["metadata"]]
            self._ties = matching.Ties(claims, volumes)
        return self._ties.of(pod)

    def open_to(self, pod: KubeObject) -> frozenset[str]:
        ties = self._ties_of(pod)
        key = json.dumps([[tie.terms for tie in ties], pod["spec"].get("tolerations")])
        if key not in self._answers:
            self._answers[key] = frozenset(
                name
                for name, node in self.nodes.items()
                if not (self._closed[name] or matching.mismatch(pod, ties, node, matching.taints_of(node)))
            )
        return self._answers[key]

    def why_none(self, pod: KubeObject) -> str:
        """Say why no node is open to the pod."""
        ties = self._ties_of(pod)
        away = {name: matching.mismatch(pod, ties, node, ()) for name, node in self.nodes.items()}
        allowed = sorted(name for name in away if not away[name])
        if not allowed:
            return f"no node suits it: {'; '.join(sorted(set(map(str, away.values()))))}"
        state = self._closed[allowed[0]] or "has a taint that it does not tolerate"
        return f"it can run only on {some(allowed)}, and {allowed[0]} {state}"
