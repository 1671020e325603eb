"""Trial placement of pods on real and expected Nodes, with the extender's own ledger and policy."""

from collections import Counter
from collections.abc import Iterable

from gpuwright.controller.autoscale.neighbours import Neighbours
from gpuwright.shared import names
from gpuwright.shared.gpu import policy
from gpuwright.shared.gpu.amounts import allocatable
from gpuwright.shared.gpu.ledger import Ledger
from gpuwright.shared.gpu.refusals import Refusal, refusal
from gpuwright.shared.gpu.requests import request_fault, size_of
from gpuwright.shared.kube import matching, pod_facts
from gpuwright.shared.kube.objects import KubeObject


class Board:
    def __init__(
        self,
        nodes: Iterable[KubeObject],
        pods: Iterable[KubeObject],
        ties: matching.Ties,
        placement: policy.Placement,
    ) -> None:
        self.nodes = {node["metadata"]["name"]: node for node in nodes}
        self.ties = ties
        self.policy = policy.Policy(placement)
        self.ledger = Ledger.of(self.nodes.values(), ())
        self.placed: list[KubeObject] = []
        self.pod_count = Counter[str]()
        for pod in pods:
            if (size := size_of(pod)).on_gpu:
                self.policy.learn(size)
            if pod["spec"].get("nodeName") in self.nodes:
                self.add(pod)

    def add(self, pod: KubeObject) -> None:
        node = pod["spec"]["nodeName"]
        self.ledger.see_pod(pod)
        self.placed.append(pod)
        self.pod_count[node] += 1


class Attempt:
    """The search for a node for one pod, given what is on the board now."""

    def __init__(self, board: Board, pod: KubeObject) -> None:
        self._board, self._pod = board, pod
        self._size, self._fault = size_of(pod), request_fault(pod)
        self._devices = sorted(pod_facts.devices_of(pod) - {names.GPU_MEM, names.WHOLE_GPU})
        self._ties = board.ties.of(pod)
        self._neighbours = Neighbours(pod, board.placed, board.nodes)

    def may_use(self, node: KubeObject) -> bool:
        """Tell whether the pod could ever run on the node, whatever the node's state and load."""
        return not matching.mismatch(self._pod, self._ties, node, matching.lasting_taints(node))

    def obstacle(self, name: str) -> str | None:
        """Return why the node cannot take the pod, or None if it can.

        The reason names no node, so that the reasons of a pool can be merged.
        """
        node = self._board.nodes[name]
        return (
            self._fault
            or matching.mismatch(self._pod, self._ties, node, matching.taints_of(node))
            or self._shortage(name)
            or self._neighbours.conflict(node)
        )

    def _shortage(self, name: str) -> str | None:
        board, size = self._board, self._size
        account, offered = board.ledger.account(name), board.nodes[name]["status"].get("allocatable", {})
        if size.units and not account.cards:
            return f"it offers no {names.GPU_MEM}"
        if size.whole and size.cards > (free := account.free_gpus()):
            return f"the pod needs {size.cards} {names.WHOLE_GPU} but {free} would be free"
        if size.units and (refused := refusal(account, size)):
            return refused.reason
        if not account.totals_allow(size):
            return "the pods of an unhealthy card use up the node's total"
        if size.cpu > account.room.cpu:
            return f"the pod needs {size.cpu}m of CPU but {account.room.cpu}m would be free"
        if size.memory > account.room.memory:
            return f"the pod needs {size.memory} MiB of main memory but {account.room.memory} would be free"
        if "pods" in offered and board.pod_count[name] >= allocatable(board.nodes[name], "pods"):
            return "it takes no more pods"
        return next((f"it offers no {one}" for one in self._devices if offered.get(one, "0") == "0"), None)

    def best(self, candidates: Iterable[str]) -> str | None:
        """Return the node that the extender would score highest, or None if the pod fits on none.

        Where the extender books nothing for the pod, the first node that fits is as good as any.
        """
        board, ours = self._board, list[str]()
        for name in candidates:
            if not self.obstacle(name):
                if not self._is_booked_on(name):
                    return name
                ours.append(name)
        return board.policy.best_nodes(board.ledger, "", ours, self._size)[0] if ours else None

    def take(self, name: str) -> None:
        """Book the pod on the node.

        The booking has a new uid, so a running pod also keeps its current place.
        """
        board, pod, notes = self._board, self._pod, {}
        if self._is_booked_on(name):
            cards = board.policy.place(board.ledger.account(name), self._size)
            if not isinstance(cards, Refusal):
                notes = {names.CARD_UUID: ",".join(card.uuid for card in cards)}
        metadata = pod["metadata"] | {"uid": f"tried/{pod_facts.name_of(pod)}", "annotations": notes}
        board.add({"metadata": metadata, "spec": pod["spec"] | {"nodeName": name}, "status": {}})

    def _is_booked_on(self, name: str) -> bool:
        return self._size.on_gpu and self._board.ledger.is_ours(name)
