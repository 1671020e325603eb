import pytest

from gpuwright.shared.gpu import topology
from gpuwright.shared.gpu.ledger import Ledger
from gpuwright.shared.gpu.policy import Policy
from gpuwright.shared.gpu.sizes import Size
from tests.unit.services.builders import node, pod

MATRIX = (
    "\t\x1b[4mGPU0\tGPU1\tGPU2\tNIC0\tCPU Affinity\tNUMA Affinity\tGPU NUMA ID\x1b[0m\n"
    "GPU0\t X \tSYS\tNV12\tPXB\t0-7,16-23\t0\t\tN/A\n"
    "GPU1\tSYS\t X \tSYS\tSYS\t8-15\t1\t\tN/A\n"
    "GPU2\tNV12\tSYS\t X \tPIX\t0-7,16-23\t0\t\tN/A\n"
    "NIC0\tPXB\tSYS\tPIX\t X \t\t\t\t\n\nLegend:\n\n  X    = Self\n"
)


@pytest.mark.parametrize("text", [MATRIX, MATRIX.expandtabs(), MATRIX.replace("\n", "\r\n")])
def test_the_matrix_gives_each_cards_paths_to_the_other_cards(text):
    assert topology.parse(text) == {0: "X SYS NV12", 1: "SYS X SYS", 2: "NV12 SYS X"}


@pytest.mark.parametrize("text", ["", "Failed to run topology matrix", MATRIX.replace("GPU1\tSYS", "oops")])
def test_an_answer_that_is_not_a_whole_matrix_gives_no_paths(text):
    assert topology.parse(text) == {}


def links(count, otherwise="SYS", **paths):
    """``paths`` gives, for a kind of path, the pairs that have it, such as PIX="01 23"."""
    kinds = {frozenset(map(int, pair)): path for path, pairs in paths.items() for pair in pairs.split()}
    return [
        " ".join(
            "X" if one == other else kinds.get(frozenset((one, other)), otherwise) for other in range(count)
        )
        for one in range(count)
    ]


def chosen(paths, size, *pods):
    ledger = Ledger.of([node("n", *[14] * len(paths), mixed=True, links=paths)], pods)
    return "".join(str(card.index) for card in Policy().place(ledger.account("n"), size))


@pytest.mark.parametrize("size", [Size(0, cards=2, whole=True), Size(3, cards=2)])
@pytest.mark.parametrize(
    ("worse", "better"),
    [("SYS", "NODE"), ("NODE", "PHB"), ("PHB", "PXB"), ("PXB", "PIX"), ("PIX", "NV1"), ("NV2", "NV12")],
)
def test_the_faster_path_wins(worse, better, size):
    assert chosen(links(4, **{worse: "01", better: "23"}), size) == "23"


def test_the_slowest_path_counts_before_the_sum():
    assert chosen(links(6, NV18="01 12", PIX="34 35 45"), Size(0, cards=3, whole=True)) == "345"


def test_one_card_is_taken_from_outside_the_best_pair():
    assert chosen(links(3, NV4="01"), Size(0, whole=True)) == "2"


def test_packing_comes_before_connections():
    used = [pod(f"p{i}", 8, on="n", card=f"GPU-n-{i}") for i in (0, 2)]
    assert chosen(links(4, NV4="01 23"), Size(6, cards=2), *used) == "02"
    assert chosen(links(4, NV4="01 23"), Size(6, cards=2), used[1]) == "23"


def test_without_a_report_the_first_cards_are_taken():
    assert chosen([""] * 4, Size(0, cards=2, whole=True)) == "01"


def test_among_equal_nodes_the_one_with_the_best_connected_cards_wins():
    nodes = [node(path, 14, 14, mixed=True, links=links(2, path)) for path in ("PHB", "NV2", "PIX")]
    size = Size(0, cards=2, whole=True)
    assert Policy().best_nodes(Ledger.of(nodes, []), "", ["PHB", "NV2", "PIX"], size) == ["NV2"]
