"""From nvidia-smi's words and cgroup names to a report and its metrics."""

import asyncio
import json
import re

import pytest

from gpuwright.controller.steps.device_plugin.node_agent import DASHBOARD
from gpuwright.services.node_agent import owners
from gpuwright.services.node_agent.metrics import Metrics
from gpuwright.services.node_agent.readings import CardReading, Process, take_sample
from gpuwright.services.node_agent.report import compare
from gpuwright.shared.gpu.cards import SharedCard
from gpuwright.shared.gpu.shares import GRANTED_CONDITION
from tests.unit.services.builders import divided, pod, whole

UID = "0f8c1a52-7d3e-4b19-9a60-5c2e8d41b7aa"
SLICE = UID.replace("-", "_")
OTHER = "11111111-2222-3333-4444-555555555555"
ID = "ab" * 32


@pytest.mark.parametrize(
    ("cgroups", "uid"),
    [
        (f"5:rdma:/\n4:memory:/kubepods/burstable/pod{UID}/{ID}\n0::/\n", UID),
        (f"4:cpu:/kubepods.slice/kubepods-pod{SLICE}.slice/docker-{ID}.scope\n", UID),
        (f"0::/kubepods/pod{UID}/{ID}\n", UID),
        (f"0::/../../kubepods-besteffort-pod{SLICE}.slice/cri-containerd-{ID}.scope\n", UID),
        (f"0::/../../pod{UID}/{ID}\n", UID),
        (f"0::/../../../besteffort/pod{UID}\n", UID),
        (f"0::/system.slice/containerd.service/kubepods-pod{SLICE}.slice:cri-containerd:{ID}\n", UID),
        (f"0::/kubepods/pod{UID}/{ID}/kubepods/pod{OTHER}/{ID}\n", UID),
        (f"0::/kubepods/burstable/pod{'c4' * 16}/{ID}\n", "c4" * 16),
        (f"0::/../../../../system.slice/docker-{ID}.scope\n", ""),
        (f"0::/machine.slice/libpod-{ID}.scope\n", ""),
        ("0::/\n", ""),
    ],
)
def test_a_cgroup_names_its_pod(cgroups, uid):
    assert owners.uid_in(cgroups) == uid


def test_a_process_that_has_ended_has_no_pod(tmp_path):
    assert owners.owner_of(tmp_path, 7) == ""


def sample(cards, processes, alone=None):
    async def run(_, query, __, *selection):
        answers = alone[selection[0].removeprefix("--id=")] if selection else (cards, processes)
        return answers["compute-apps" in query]

    return asyncio.run(take_sample(run, list(alone or ())))


@pytest.mark.parametrize("word", ["[N/A]", "[Not Supported]", "[Insufficient Permissions]"])
def test_a_withheld_figure_is_unknown(word):
    taken = sample((0, f"GPU-a, 0, {word}, {word}\n"), (0, f"GPU-a, 7, {word}\nGPU-a, {word}, 5\n"))
    assert taken.cards == (CardReading("GPU-a", 0, None, None, (Process(7, None), Process(None, 5))),)
    assert taken.problem == ""


@pytest.mark.parametrize("answer", [(124, ""), (255, "Unknown Error"), (0, "GPU-a, 7\n")])
def test_processes_that_cannot_be_listed_are_not_taken_for_none(answer):
    taken = sample((0, "GPU-a, 0, 15109, 9\n"), answer)
    assert taken.cards == (CardReading("GPU-a", 0, 15109, 9, None),)
    assert taken.problem


def test_a_lost_card_does_not_hide_the_others():
    lost = (15, "Unable to determine the device handle for GPU0000:3C:00.0: Unknown Error\n")
    alone = {"GPU-a": ((0, "GPU-a, 0, 15109, 9\n"), (0, "GPU-a, 7, 5\n")), "GPU-b": (lost, lost)}
    taken = sample(lost, lost, alone)
    assert taken.cards == (CardReading("GPU-a", 0, 15109, 9, (Process(7, 5),)),)
    assert "no longer answers" in taken.problem


def granted(name, *sizes, card="GPU-0"):
    item = pod(name, *sizes, on="n", card=card, phase="Running")
    item["status"]["conditions"] = [{"type": GRANTED_CONDITION, "message": card}]
    return item


def report(pods, *processes, unit=1024):
    """Each process is its pod's name, its card's index and its MiB. The tolerance is 500."""
    readings = [
        CardReading(
            f"GPU-{index}",
            index,
            15109,
            0,
            tuple(Process(pid, mib) for pid, (_, card, mib) in enumerate(processes, 1) if card == index),
        )
        for index in range(2)
    ]
    shared = [SharedCard(index, f"GPU-{index}", "T4", 15109 // unit, unit_mib=unit) for index in range(2)]
    return compare(readings, shared, pods, lambda pid: f"uid-{processes[pid - 1][0]}", 500)


def rows(cards):
    return [
        (use.pod["metadata"]["name"], use.card.index, use.booked_mib, use.used_mib, use.over)
        for card in cards
        for use in card.pods
    ]


@pytest.mark.parametrize(
    ("sizes", "amounts", "used", "over"),
    [
        ([2], [], 0, False),
        ([2], [2548], 2548, False),
        ([2], [2549], 2549, True),
        ([2], [1500, 1500], 3000, True),
        ([1, 1], [1500, 1500], 3000, False),
        ([2, None], [3000], 3000, True),
        ([2], [100, None], None, None),
        ([2], [9000, None], None, True),
    ],
)
def test_a_pod_is_over_beyond_one_tolerance_for_each_container(sizes, amounts, used, over):
    cards = report([granted("a", *sizes)], *(("a", 0, mib) for mib in amounts))
    assert rows(cards) == [("a", 0, 2048, used, over)]


def test_bookings_follow_the_unit():
    cards = report([granted("a", 3)], ("a", 0, 1300), unit=256)
    assert rows(cards) == [("a", 0, 768, 1300, True)]
    assert (cards[0].booked_mib, cards[0].offered_mib) == (768, 15104)


def test_a_share_covers_its_own_card_alone():
    cards = report([granted("a", 4), pod("b", None)], ("a", 1, 900), ("b", 1, 100))
    assert rows(cards) == [("a", 0, 4096, 0, False), ("a", 1, 0, 900, True), ("b", 1, 0, 100, False)]


def test_a_divided_share_is_judged_on_each_of_its_cards():
    cards = report([divided(pod("a", 4, on="n", card="GPU-0,GPU-1"), 2)], ("a", 0, 2000), ("a", 1, 3000))
    assert rows(cards) == [("a", 0, 2048, 2000, False), ("a", 1, 2048, 3000, True)]


def test_a_whole_card_is_booked_in_full_and_cannot_be_overused():
    cards = report([whole("a", 1, on="n", card="GPU-1")], ("a", 1, 15109))
    assert rows(cards) == [("a", 1, 14336, 15109, False)]
    assert [card.free_mib for card in cards] == [14336, 0]


def test_a_card_that_is_not_confirmed_yet_is_the_one_in_use():
    pods = [pod("a", 4, on="n", card="GPU-0"), pod("b", 1, on="n"), pod("idle", 1, on="n", card="GPU-0")]
    assert rows(report(pods, ("a", 1, 900), ("b", 1, 100))) == [
        ("idle", 0, 1024, 0, False),
        ("a", 1, 4096, 900, False),
        ("b", 1, 1024, 100, False),
    ]


def test_a_process_of_no_live_pod_is_a_stray_and_a_static_pods_is_not():
    static = pod("static", None, annotations={"kubernetes.io/config.mirror": "uid-hash"})
    cards = report([pod("done", 1, phase="Failed"), static], ("done", 0, 10), ("gone", 0, 20), ("hash", 0, 5))
    assert [process.used_mib for process in cards[0].strays] == [10, 20]
    assert rows(cards) == [("static", 0, 0, 5, False)]


def exported(cards):
    metrics = Metrics("n")
    metrics.report = cards
    metrics.sample = sample((0, "GPU-0, 0, 15109, 9\n"), (0, ""))
    return {one.name: one for family in metrics.collect() for one in family.samples}


def test_what_is_unknown_has_no_sample():
    found = exported(compare([], [SharedCard(0, "GPU-0", "T4", 14)], [granted("a", 2)], str, 0))
    assert found["gpuwright_pod_memory_booked_bytes"].value == 2 * 2**30
    assert not [name for name in found if re.search("pod_memory_used|over_share|stray", name)]


def test_the_dashboard_and_the_manual_name_only_metrics_and_labels_that_exist(pytestconfig):
    found = exported(report([granted("a", 2)], ("a", 0, 1)))
    dashboard = json.loads(DASHBOARD.read_text())
    queries = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
    queries += [one["query"] for one in dashboard["templating"]["list"] if one["type"] == "query"]
    for query in queries:
        named = re.findall(r"(?:by \(([\w, ]+)\) \()?(gpuwright_\w+)(\{.*?\})?", query)
        assert named
        for grouping, name, selector in named:
            labels = {*re.findall(r"\w+", grouping), *re.findall(r"(\w+)=", selector)}
            assert labels <= found[name].labels.keys(), query
    manual = (pytestconfig.rootpath / "docs/monitoring.md").read_text().partition("## Metrics")[2]
    assert set(re.findall(r"(?m)^\| `(gpuwright_\w+)`", manual.partition("\n## ")[0])) == found.keys()


@pytest.mark.parametrize(("counted", "over"), [({7}, False), ((), True)])
def test_use_of_an_on_demand_card_without_a_lease_is_overuse(counted, over):
    card = SharedCard(0, "GPU-0", "T4", 14).offered("library", 2)
    reading = CardReading("GPU-0", 0, 15000, 100, (Process(7, 100),))
    [use] = compare([reading], [card], [granted("a", 8)], lambda pid: "uid-a", 1024, counted=counted)[0].pods
    assert use.over is over
