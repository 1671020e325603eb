"""Nodes and pods, in the columns of Alibaba's 2023 GPU cluster trace."""

from dataclasses import dataclass
from pathlib import Path

from gpuwright.controller.simulation.table import read_rows
from gpuwright.shared.gpu.sizes import Size

CARD_UNITS = 1000
_MOST_CARDS = 1024


@dataclass(frozen=True, slots=True)
class Node:
    name: str
    cpu: int
    memory: int
    cards: int
    model: str = ""
    # The size of each card.
    units: int = CARD_UNITS


@dataclass(frozen=True, slots=True)
class Pod:
    name: str
    size: Size


def read_nodes(path: Path) -> list[Node]:
    nodes: dict[str, Node] = {}
    for row in read_rows(path, ("sn", "cpu_milli", "memory_mib", "gpu")):
        name, cards = row.text("sn"), row.number("gpu")
        if name in nodes:
            raise row.error(f"the node {name} is listed twice")
        if cards > _MOST_CARDS:
            raise row.error(f"gpu is {cards}, but it counts cards, and a node has at most {_MOST_CARDS}")
        model = row.cells.get("model", "")
        nodes[name] = Node(name, row.number("cpu_milli"), row.number("memory_mib"), cards, model)
    return list(nodes.values())


def read_pods(path: Path) -> list[Pod]:
    pods = []
    for row in read_rows(path, ("name", "cpu_milli", "memory_mib", "gpu_milli")):
        share = row.number("gpu_milli")
        cards = row.number("num_gpu") if "num_gpu" in row.cells else int(share > 0)
        if share > CARD_UNITS:
            raise row.error(f"gpu_milli is {share}, but a whole card is {CARD_UNITS}")
        if bool(cards) != bool(share):
            raise row.error(f"num_gpu is {cards} but gpu_milli is {share}. Set both to 0, or both above 0")
        models = frozenset(filter(None, map(str.strip, row.cells.get("gpu_spec", "").split("|"))))
        name, cpu, memory = row.text("name"), row.number("cpu_milli"), row.number("memory_mib")
        pods.append(Pod(name, Size(share % CARD_UNITS, cpu, memory, cards or 1, share == CARD_UNITS, models)))
    return pods
