import io
import json
from dataclasses import replace

from rich.console import Console

from gpuwright.cli.usage_table import usage_table
from gpuwright.shared.gpu.usage import PodUsage, cluster_usage, usage_json
from tests.unit.services.builders import node, pod

USAGES = cluster_usage(
    [node("gpu2", 14), node("cp1"), node("gpu1", 14, 14, unhealthy=[1])],
    [
        pod("b", 8, on="gpu1", card="GPU-gpu1-0"),
        pod("a", 6, on="gpu1", card="GPU-gpu1-0"),
        pod("done", 6, on="gpu1", card="GPU-gpu1-0", phase="Succeeded"),
        pod("c", 11, on="gpu2", card="GPU-gpu2-0"),
        pod("stray", 3, on="gpu2"),
        pod("waiting", 20),
        pod("ordinary", None, on="cp1"),
    ],
)


def printed(usages):
    console = Console(width=80, file=io.StringIO(), color_system=None)
    console.print(usage_table(usages))
    return console.file.getvalue()


def test_usage_lists_live_pods_by_node_and_card():
    gpu1, gpu2 = USAGES
    assert (gpu1.name, gpu1.address) == ("gpu1", "192.0.2.10")
    assert [(card.booked, card.free, card.healthy) for card in gpu1.cards] == [(14, 0, True), (0, 0, False)]
    assert gpu1.cards[0].pods == [PodUsage("default", "a", 6), PodUsage("default", "b", 8)]
    assert gpu2.unplaced == [PodUsage("default", "stray", 3)]


def test_json_carries_the_totals_and_the_pods():
    data = json.loads(json.dumps(usage_json(USAGES)))
    assert (data["booked"], data["total"], data["unit_mib"]) == (28, 42, 1024)
    assert data["nodes"][1]["cards"][0]["pods"] == [
        {"namespace": "default", "name": "c", "units": 11, "cards": 1, "whole": False}
        | {"limit": "", "percent": 0, "used_mib": None, "user": "", "borrowed": False}
    ]


def test_the_table_shows_cards_pods_and_the_total():
    lines = [" ".join(line.split()) for line in printed(USAGES).splitlines()]
    assert "gpu1 GPU 0 Tesla T4 14/14 " + "█" * 14 in lines
    assert "GPU 1 Tesla T4 (unhealthy) 0/14 " + "x" * 14 in lines
    assert lines[lines.index("Card not known yet 3") + 1] == "default/stray 3"
    assert "28/42 GiB (66%)" in lines[-1]


def test_names_are_neither_markup_nor_cut_short():
    text = printed([replace(USAGES[1], name="[/bold]", unplaced=[PodUsage("[red]", "z" * 200, 1)])])
    assert "[/bold]" in text
    assert "[red]" in text
    assert text.count("z") == 200
    assert "11/14" in text


def test_a_cluster_without_shared_cards_says_so():
    assert "No node offers a GPU" in printed([])
