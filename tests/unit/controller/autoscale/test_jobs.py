import itertools
import json

import pytest

from gpuwright.controller.autoscale import loop, store
from gpuwright.shared.errors import GpuwrightError, InputError
from tests.unit.builders import container
from tests.unit.controller.autoscale.builders import node, parked, pod, pools
from tests.unit.controller.autoscale.fake_site import FakeSite, Killed

POOLS = pools("a", pool_quiet_seconds=0, pool_start_timeout=300, drain_timeout=10)


@pytest.fixture
def idle(monkeypatch):
    return FakeSite(monkeypatch, POOLS, [node("base"), node("a", 14)], [pod("web", on="a")])


def wanted(monkeypatch, *nodes):
    return FakeSite(monkeypatch, POOLS, [node("base"), *nodes], [pod("p", 4)])


def when(site, moment, action):
    """Run ``action`` the first time that the site reaches ``moment``."""

    def hook(what):
        if what == moment:
            site.hook = lambda what: None
            action()

    site.hook = hook


def test_parking_records_then_closes_then_evicts_then_stops(idle):
    assert [result.detail for result in idle.once()] == ["is parked"]
    assert idle.log[:5] == ["record", "mark", "evict web", "mark", "off a"]
    assert idle.marks("a") == {"closed", "off"}


def test_only_a_first_start_or_a_stale_node_runs_apply(monkeypatch):
    for nodes, stale, applies in (
        ([], (), True),
        ([parked("a", 14)], (), False),
        ([parked("a", 14)], "a", True),
    ):
        site = wanted(monkeypatch, *nodes)
        site.stale = set(stale)
        assert [result.ok for result in site.once()] == [True]
        assert site.log[:2] == ["record", "on a"]
        assert ("apply a" in site.log) == applies
        assert site.marks("a") == set()


@pytest.mark.parametrize("moment", ["after record", "after mark", "after evict web"])
@pytest.mark.parametrize("late", [{"units": 4}, {"owner": None}])
def test_a_pod_that_slips_in_keeps_the_machine(idle, moment, late):
    when(idle, moment, lambda: idle.pods.append(pod("late", on="a", **late)))
    assert "stays on, because it has default/late" in idle.once()[0].detail
    assert (idle.marks("a"), "off a" in idle.log, "evict late" in idle.log) == (set(), False, False)


def test_an_operators_cordon_survives_and_so_does_a_taint_set_meanwhile(idle):
    def meddle():
        idle.nodes["a"]["spec"] |= {
            "unschedulable": True,
            "taints": [{"key": "mine", "effect": "NoSchedule"}],
        }
        idle.nodes["a"]["metadata"]["resourceVersion"] = "2"

    when(idle, "mark", meddle)
    assert "it is cordoned" in idle.once()[0].detail
    assert idle.nodes["a"]["spec"] == {
        "unschedulable": True,
        "taints": [{"key": "mine", "effect": "NoSchedule"}],
    }


def test_a_refused_eviction_reopens_the_node_and_is_not_retried_at_once(idle):
    idle.guarded = {"web"}
    (result,) = idle.once()
    assert not result.ok
    assert "disruption budget" in result.detail
    assert (idle.marks("a"), "a" in idle.on) == (set(), True)
    assert idle.once() == []


def test_a_card_held_outside_kubernetes_keeps_the_machine(idle):
    idle.containers = [container("0123456789ab")]
    assert "outside Kubernetes" in idle.once()[0].detail
    assert "mark" not in idle.log


def test_a_stop_that_stops_nothing_is_a_failure_and_is_tried_again(idle):
    when(idle, "after off a", lambda: idle.on.add("a"))
    assert "still answers" in idle.once()[0].detail
    idle.now += 301
    assert [result.detail for result in idle.once()] == ["is parked"]


@pytest.mark.parametrize("fault", ["on a", "ssh a", "apply a"])
def test_a_machine_that_fails_to_start_is_stopped_and_left_alone_for_a_while(monkeypatch, fault):
    site = wanted(monkeypatch)
    site.broken = {fault}
    assert [(result.job, result.ok) for result in site.once()] == [("starting", False), ("abandoning", True)]
    assert site.on == {"base"}
    site.broken = set()
    assert site.once() == []
    site.now += 301
    assert [result.ok for result in site.once()] == [True]


def test_a_second_try_that_has_nothing_left_to_change_still_has_to_pass_verify(monkeypatch):
    site = wanted(monkeypatch, parked("a", 14))
    site.stale, site.broken = {"a"}, {"apply a", "verify a"}
    assert "`gpuwright verify` failed" in site.once()[0].detail
    assert site.marks("a") == {"closed", "off"}


@pytest.mark.parametrize("story", ["park", "wake", "first start", "failed start"])
def test_a_kill_at_any_point_is_survived(monkeypatch, story):
    for fatal in itertools.count():
        if story == "park":
            site = FakeSite(monkeypatch, POOLS, [node("base"), node("a", 14)], [pod("web", on="a")])
        else:
            site = wanted(monkeypatch, *[parked("a", 14)] * (story == "wake"))
        site.broken = {"apply a"} if story == "failed start" else set()
        moments = itertools.count()

        def kill(what, moments=moments, fatal=fatal):
            if next(moments) == fatal:
                raise Killed

        site.hook = kill
        try:
            site.once()
        except Killed:
            site.now += store.LEASE_SECONDS
        else:
            break
        site.once()
        assert ("a" in site.on) == (story in ("wake", "first start")), fatal
        assert story == "failed start" or site.marks("a") == ({"closed", "off"} if story == "park" else set())
        assert not any(record.phase for record in store.parse([site.state]).records.values())
    assert fatal >= 8


def test_a_second_autoscaler_stands_by_until_the_lease_expires(idle):
    first = idle.autoscaler()
    first.round()
    with pytest.raises(loop.LeaseHeldError):
        idle.once()
    assert idle.log == ["record"]
    idle.now += store.LEASE_SECONDS
    first.begin_jobs()  # Its lease is stale, so its job changes nothing.
    assert idle.log == ["record"]
    assert [result.detail for result in idle.once()] == ["is parked"]


def test_of_two_that_decide_at_once_only_one_acts(idle):
    when(idle, "record", lambda: idle.autoscaler().round())
    with pytest.raises(GpuwrightError, match="no job was started"):
        idle.once()
    assert set(idle.log) == {"record"}


def test_a_dry_run_writes_nothing(idle):
    assert [one.action for one in loop.dry_run_decision(POOLS, idle.autoscaler().cluster)] == ["park"]
    assert idle.log == []


@pytest.mark.parametrize(
    ("text", "said"), [(json.dumps({"format": 2}), "A newer gpuwright"), ("{", "damaged")]
)
def test_state_that_cannot_be_read_is_refused(text, said):
    with pytest.raises(InputError, match=said):
        store.parse([{"data": {"state.json": text}}])
