"""No report presents as free what a new pod cannot get."""

import pytest

from gpuwright.cli import kubectl_plugin
from gpuwright.controller import why
from gpuwright.controller.autoscale.snapshot import Snapshot
from gpuwright.services.node_agent.report import compare
from gpuwright.shared import names
from gpuwright.shared.gpu.cards import published_cards
from gpuwright.shared.gpu.closed import why_closed
from gpuwright.shared.gpu.usage import cluster_usage, usage_json
from tests.unit.cli.test_why import changed
from tests.unit.services.builders import node, pod
from tests.unit.services.node_agent.test_metering import exported
from tests.unit.shared.gpu.test_usage import printed

OPEN = node("n", 14)
HELD = pod("held", 4, on="n", card="GPU-n-0")


def tainted(key, effect="NoSchedule", **more):
    return changed(OPEN, "spec", taints=[{"key": key, "effect": effect, **more}])


def free_by_report(item, pods=(HELD,)):
    usages = cluster_usage([item], list(pods))
    (verdict,) = why.about_pod(pod("new", 1), Snapshot([item], pods)).nodes
    found = exported(compare([], published_cards(item), pods, str, 0, bool(why_closed(item))))
    metric = {
        kind: found[f"gpuwright_card_memory_{kind}_bytes"].value / 2**30
        for kind in ("free", "offered", "booked")
    }
    data = usage_json(usages)
    return [
        data["free"],
        data["nodes"][0]["cards"][0]["free"],
        verdict.free,
        metric["free"],
        metric["offered"] - metric["booked"],
    ]


@pytest.mark.parametrize(
    ("item", "cause"),
    [
        (node("n", 14, unhealthy=[0]), "is unhealthy"),
        (changed(OPEN, "spec", unschedulable=True), "is cordoned"),
        (changed(OPEN, "status", conditions=[{"type": "Ready", "status": "Unknown"}]), "is not ready"),
        (tainted(names.UNVERIFIED_TAINT), f"has the taint {names.UNVERIFIED_TAINT}"),
        (tainted("repair", "NoExecute"), "has the taint repair"),
        (tainted(names.PARKED), "is parked"),
        (
            changed(OPEN, "status", allocatable={names.GPU_COUNT: "1", names.GPU_MEM: "0"}),
            "has no running device plugin",
        ),
        (changed(OPEN, "status", allocatable={names.GPU_COUNT: "1"}), "has no running device plugin"),
    ],
)
def test_nothing_is_free_where_no_new_pod_can_go(item, cause):
    assert free_by_report(item) == [0] * 5
    usages = cluster_usage([item], [HELD])
    table, plugin = printed(usages), "\n".join(kubectl_plugin.report(usages, details=False))
    assert (cause in table, "free: 0." in table, "░" in table) == (True, True, False)
    assert (cause in plugin, "Free for new pods: 0 GiB" in plugin) == (True, True)
    assert "there is room" not in why.about_pod(pod("new", 1), Snapshot([item], [HELD])).summary


@pytest.mark.parametrize("item", [OPEN, tainted("spot", "PreferNoSchedule")])
def test_the_rest_of_an_open_card_is_free(item):
    assert free_by_report(item) == [10] * 5
    assert "Free for" not in "\n".join(kubectl_plugin.report(cluster_usage([item], [HELD]), details=False))


def test_room_that_a_pod_without_a_known_card_may_take_is_not_free():
    assert free_by_report(OPEN, [HELD, pod("stray", 3, on="n")])[:4] == [7] * 4


@pytest.mark.parametrize(
    ("tolerated", "free"),
    [("sku", 14), ("sku=gpu", 14), ("sku=gpu:NoSchedule", 14), ("sku=cpu", 0), ("sku:NoExecute", 0)],
)
def test_a_taint_that_the_sites_pods_tolerate_closes_nothing(tolerated, free):
    (usage,) = cluster_usage([tainted("sku", value="gpu")], [], [tolerated])
    assert (usage.free, usage.cards[0].room) == (free, 14)


def test_why_counts_the_pods_own_tolerations():
    tolerant = changed(pod("new", 1), "spec", tolerations=[{"key": "repair", "operator": "Exists"}])
    assert why.about_pod(tolerant, Snapshot([tainted("repair")])).nodes[0].fits


def test_pods_on_an_unhealthy_card_use_up_the_nodes_total():
    """The kubelet offers the healthy card's 14 units, and the scheduler has 4 of them in use."""
    item = node("n", 14, 14, unhealthy=[0])
    (usage,) = cluster_usage([item], [HELD])
    assert [card.free for card in usage.cards] == [0, 10]
    assert [card.free_mib for card in compare([], published_cards(item), [HELD], str, 0)] == [0, 10240]
    verdicts = [why.about_pod(pod("new", size), Snapshot([item], [HELD])).nodes[0] for size in (10, 11)]
    assert [(verdict.fits, verdict.free) for verdict in verdicts] == [(True, 10), (False, 10)]
    assert "unhealthy card" in verdicts[1].reason
