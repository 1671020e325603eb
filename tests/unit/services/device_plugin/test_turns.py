"""The arbiter's decisions, with a fake clock."""

import random
from collections import Counter

import pytest

from gpuwright.services.device_plugin.grants import Grant
from gpuwright.services.device_plugin.leases import Leases
from gpuwright.services.device_plugin.turns import LATE_SECONDS, Order, Turns

TICK = 0.005


def busy_pods(ratios, pods, seconds=60, drain=None, starts=None, since=0):
    """Run pods that always have work, and return each one's percentage of the time after ``since``."""
    turns, running, ending, used = Turns(), set(), {}, Counter()
    asking = set()
    for tick in range(int(seconds / TICK)):
        now = tick * TICK
        for pod in [pod for pod, end in ending.items() if end <= now]:
            del ending[pod]
            running.remove(pod)
            turns.leave(pod)
        orders = turns.advance(now, ratios)
        # A process asks again only just after the arbiter has heard that it is done.
        for pod in pods:
            if pod not in running | asking and now >= (starts or {}).get(pod, 0):
                asking.add(pod)
                turns.ask(pod, pod)
        for pod, order in [*orders, *turns.advance(now, ratios)]:
            if order is Order.GO:
                asking.remove(pod)
                running.add(pod)
            elif order is Order.STOP:
                ending[pod] = now + (drain or {}).get(pod, 0)
        assert len(running) <= 1 or not ratios
        used.update(running if now >= since else ())
    return [100 * used[pod] / used.total() for pod in pods]


@pytest.mark.parametrize(
    ("ratios", "pods", "parts"),
    [
        ({"a": 30, "b": 70}, "ab", [30, 70]),
        ({"a": 10, "b": 20, "c": 70}, "abc", [10, 20, 70]),
        ({"a": 10, "b": 30, "idle": 60}, "ab", [25, 75]),
        ({"a": 30}, "a", [100]),
        ({"a": 40}, "abc", [40, 30, 30]),
        ({"a": 100}, "ab", [95.2, 4.8]),
        ({}, "ab", [50, 50]),
    ],
)
def test_core_314_busy_pods_get_the_card_in_the_proportion_of_their_ratios(ratios, pods, parts):
    assert busy_pods(ratios, pods) == pytest.approx(parts, abs=1)


def test_a_long_queue_of_work_is_paid_for():
    assert busy_pods({"a": 30, "b": 70}, "ab", drain={"a": 0.5}) == pytest.approx([30, 70], abs=1.5)


def test_idleness_earns_no_credit_and_being_alone_costs_nothing():
    parts = busy_pods({"a": 50, "b": 50}, "ab", seconds=32, starts={"b": 30}, since=30)
    assert parts == pytest.approx([50, 50], abs=3)


def test_a_pods_processes_share_its_turn_and_the_next_pod_waits_for_all_of_them():
    turns, ratios = Turns(), {"a": 50, "b": 50}
    for process in ("a1", "a2"):
        turns.ask(process, "a")
        assert turns.advance(0, ratios) == [(process, Order.GO)]
    turns.ask("b1", "b")
    assert turns.advance(0.01, ratios) == [("a1", Order.OTHERS_WAIT), ("a2", Order.OTHERS_WAIT)]
    assert turns.advance(0.06, ratios) == [("a1", Order.STOP), ("a2", Order.STOP)]
    turns.leave("a1")
    turns.ask("a1", "a")
    assert turns.advance(1, ratios) == []
    assert turns.advance(0.07 + LATE_SECONDS, ratios) == [("b1", Order.GO), ("b1", Order.OTHERS_WAIT)]


def test_pods_that_ran_freely_stop_when_one_with_a_ratio_comes_and_go_on_when_it_leaves():
    turns = Turns()
    for pod in "ab":
        turns.ask(pod, pod)
    assert turns.advance(0, {}) == [("a", Order.GO), ("b", Order.GO)]
    assert turns.advance(1, {"c": 50}) == [("a", Order.STOP), ("b", Order.STOP)]
    for pod in "ab":
        turns.ask(pod, pod)
    assert turns.advance(2, {}) == [("a", Order.GO), ("b", Order.GO)]


def grant(name, gib, cards="x"):
    return Grant([name], dict.fromkeys(cards, 14 * 1024), gib * 1024, 640, 600)


def test_a_small_lease_does_not_overtake_a_large_one_on_its_card():
    leases, asked = Leases(), [grant("a", 8), grant("b", 8, "xy"), grant("c", 2), grant("d", 2, "z")]
    for one in asked:
        leases.ask(one)
    leases.admit()
    assert [one.ids for one in leases.held.values()] == [["a"], ["d"]]
    leases.end(asked[0].name)
    leases.admit()
    assert [one.ids for one in leases.held.values()] == [["d"], ["b"], ["c"]]


@pytest.mark.parametrize("seed", range(5))
def test_leases_never_exceed_a_card_and_everyone_is_served(seed):
    chance, leases, served = random.Random(seed), Leases(), []
    for number in range(60):
        leases.ask(grant(str(number), chance.randint(1, 14), chance.sample("xyz", chance.randint(1, 2))))
    while leases.names():
        leases.admit()
        for card in "xyz":
            assert sum(one.share_mib for one in leases.held.values() if card in one.cards) <= 14 * 1024
        served.append(chance.choice(sorted(leases.held)))
        leases.end(served[-1])
    assert len(set(served)) == 60
