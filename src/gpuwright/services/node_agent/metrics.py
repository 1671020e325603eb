"""The latest report as Prometheus metrics. An unknown value gets no sample."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from gpuwright.services.node_agent.readings import Sample
from gpuwright.services.node_agent.report import CardUse, total_mib

_Gauges = dict[str, tuple[str, Callable[[Any], int | None]]]

_OF_READING: _Gauges = {
    "card_memory_total_bytes": ("The card's memory.", lambda card: card.total_mib),
    "card_memory_used_bytes": ("What is in use on the card, by anyone.", lambda card: card.used_mib),
}
_OF_CARD: _Gauges = {
    "card_memory_offered_bytes": ("What pods can book of the card in all.", lambda use: use.offered_mib),
    "card_memory_booked_bytes": ("What pods have booked of the card.", lambda use: use.booked_mib),
    "card_memory_free_bytes": ("What a new pod can book of the card now.", lambda use: use.free_mib),
    "card_memory_stray_bytes": ("What processes of no pod use.", lambda use: total_mib(use.strays)),
    "card_stray_processes": (
        "Processes of no pod on the card.",
        lambda use: None if use.strays is None else len(use.strays),
    ),
}
_OF_POD: _Gauges = {
    "pod_memory_booked_bytes": ("What the pod booked of the card.", lambda use: use.booked_mib),
    "pod_memory_used_bytes": ("What the pod's processes use of the card.", lambda use: use.used_mib),
    "pod_over_share": ("1 if the pod uses more than its booking and the tolerance.", lambda use: use.over),
    "pod_unbooked": ("1 if the pod uses a card of which it booked nothing.", lambda use: use.unbooked),
}
_CARD_LABELS = ("node", "card", "uuid")


class Metrics(Collector):
    """The agent sets the attributes, and each scrape reads them."""

    def __init__(self, node: str) -> None:
        self._node = node
        self.sample = Sample(problem="nvidia-smi has not answered yet")
        # None while the node's pods or cards are not known.
        self.report: Sequence[CardUse] | None = None
        self.evictions = 0

    def collect(self) -> Iterator[Metric]:
        def place(card: Any) -> tuple[str, ...]:
            return self._node, str(card.index), card.uuid

        cards = self.report or ()
        pods = {
            (*place(use.card), use.pod["metadata"]["namespace"], use.pod["metadata"]["name"]): use
            for card in cards
            for use in card.pods
        }
        yield from _gauges(_OF_READING, _CARD_LABELS, {place(card): card for card in self.sample.cards})
        yield from _gauges(_OF_CARD, _CARD_LABELS, {place(use.card): use for use in cards})
        yield from _gauges(_OF_POD, (*_CARD_LABELS, "namespace", "pod"), pods)
        complete = self.report is not None and not self.sample.problem
        state: _Gauges = {"agent_complete": ("1 if the last round read every card and knew the pods.", int)}
        yield from _gauges(state, ["node"], {(self._node,): complete})
        evictions = CounterMetricFamily("gpuwright_evictions", "Pods evicted for overuse.", labels=["node"])
        evictions.add_metric([self._node], self.evictions)
        yield evictions


def _gauges(gauges: _Gauges, labels: Sequence[str], subjects: dict[tuple[str, ...], Any]) -> Iterator[Metric]:
    for name, (meaning, read) in gauges.items():
        family = GaugeMetricFamily(f"gpuwright_{name}", meaning, labels=labels)
        for values, subject in subjects.items():
            if (value := read(subject)) is not None:
                family.add_metric(values, value * 2**20 if name.endswith("_bytes") else value)
        yield family
