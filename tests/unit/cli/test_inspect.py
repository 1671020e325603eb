import json

import pytest

from gpuwright.cli import inspect, kubectl_plugin
from gpuwright.shared.errors import GpuwrightError
from gpuwright.shared.gpu.cards import CARDS_ANNOTATION, SharedCard, to_annotation
from gpuwright.shared.gpu.usage import cluster_usage, usage_json
from gpuwright.shared.gpu.waiting import explain
from tests.unit.services.builders import divided, node, other_node, pod, whole

NODES = [node("a", 14, 22), node("b", 14)]
PODS = [pod("one", 4, on="a", card="GPU-a-1"), pod("two", 3, on="b", card="GPU-b-0")]


def words(usages, details=False):
    return [line.split() for line in "\n".join(kubectl_plugin.report(usages, details)).splitlines()]


def test_the_kubectl_plugin_has_the_originals_columns():
    head, first, second, *_, total = words(cluster_usage(NODES, PODS))
    assert " ".join(head) == "NAME IPADDRESS GPU0(Allocated/Total) GPU1(Allocated/Total) GPU Memory(GiB)"
    assert (first[2:], second[2:], total) == (
        ["0/14", "4/22", "4/36"],
        ["3/14", "0/0", "3/14"],
        ["7/50", "(14%)"],
    )


def test_a_pod_without_a_card_adds_the_pending_column():
    usages = cluster_usage(NODES, [*PODS, pod("stray", 2, on="a")])
    head, first, *_ = words(usages)
    assert (head[4], first[2:]) == ("PENDING(Allocated)", ["0/14", "4/22", "2", "6/36"])
    details = words(usages, details=True)
    assert ["one", "default", "0", "4", "0"] in details
    assert ["stray", "default", "0", "0", "2"] in details


def test_every_kind_of_pod_is_shown_on_nodes_in_every_mode():
    pods = [
        divided(pod("wide", 8, on="m", card="GPU-m-0,GPU-m-1"), 2),
        whole("big", 1, on="m", card="GPU-m-2"),
        whole("slice", 1, on="t"),
    ]
    usages = cluster_usage([node("m", 14, 14, 14, 14, mixed=True), other_node("t", 8, "time_slicing")], pods)
    details = words(usages, details=True)
    assert ["wide", "default", "4", "4", "0", "0"] in details
    assert ["big", "default", "0", "0", "14", "0"] in details
    assert [
        "t",
        "offers",
        "no",
        "shares.",
        "It",
        "has",
        "allocated",
        "1/8",
        "nvidia.com/gpu",
        "(time_slicing).",
    ] in details
    mixed, sliced = usage_json(usages)["nodes"]
    keys = ("booked", "free", "gpus", "gpus_booked", "gpus_free")
    assert [[one[key] for key in keys] for one in (mixed, sliced)] == [[22, 34, 4, 1, 1], [0, 0, 8, 1, 7]]
    assert [one["name"] for one in sliced["other_pods"]] == ["slice"]


def test_a_finer_unit_is_shown_in_gib():
    fine = node("a")
    fine["metadata"]["annotations"][CARDS_ANNOTATION] = to_annotation(
        [SharedCard(0, "G", "T4", 59, unit_mib=256)]
    )
    pods = [pod("held", 57, on="a", card="G"), pod("waiter", 3)]
    assert words(cluster_usage([fine], pods))[-1] == ["14.25/14.75", "(96%)"]
    assert explain(pods[1], [fine], pods).nodes[0].reason == "0.5 GiB free on a, but the pod needs 0.75"


def test_a_watch_prints_each_change_once_and_outlives_an_outage(capsys):
    idle, busy, outage = cluster_usage(NODES, []), cluster_usage(NODES, PODS), GpuwrightError("refused")
    answers = [idle, idle, busy, outage, outage, busy, KeyboardInterrupt()]

    def look():
        if isinstance(answer := answers.pop(0), BaseException):
            raise answer
        return answer

    with pytest.raises(KeyboardInterrupt):
        inspect.follow(look, lambda: None, as_json=True)
    printed = capsys.readouterr()
    assert [json.loads(line)["booked"] for line in printed.out.splitlines()] == [0, 7, 7]
    assert printed.err.count("refused") == 1
