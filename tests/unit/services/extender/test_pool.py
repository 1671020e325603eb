"""The extender with pods on several cards, and with whole cards beside shares."""

import asyncio

import pytest

from gpuwright.services.extender import impossible, preemptor
from gpuwright.shared import names
from tests.unit.services.builders import divided, eventually, node, other_node, pod, ranked, whole


def test_the_configured_verb_keeps_only_the_best_nodes_and_all_of_them(run, api):
    async def scenario(scheduler):
        assert await scheduler.best(api.pod("p"), "empty", "a", "b", "full") == ["a", "b"]
        assert (await scheduler.filter(api.pod("p"), "empty", "a", "full"))["NodeNames"] == ["empty", "a"]
        assert await scheduler.best(api.pod("p"), "full") == []
        assert await scheduler.best(pod("zero", 0), "full", "unknown") == ["full", "unknown"]

    held = [pod(f"on-{name}", 7, on=name, card=f"GPU-{name}-0") for name in "ab"]
    run(scenario, node("empty", 14), node("a", 14), node("b", 14), node("full", 2), pod("p", 7), *held)


def test_a_divided_share_is_booked_on_each_of_its_cards(run, api):
    async def scenario(scheduler):
        assert await scheduler.bind("p", "n") == ""
        annotations = api.annotations("p")
        assert annotations[names.BOOKED_CARD] == annotations[names.CARD_UUID] == "GPU-n-0,GPU-n-2"
        assert (annotations[names.CARD_INDEX], annotations["ALIYUN_COM_GPU_MEM_POD"]) == ("0,2", "10")
        assert await scheduler.fits(pod("other", 9), "n")
        assert not await scheduler.fits(pod("other", 10), "n")

    run(scenario, node("n", 14, 4, 14), divided(pod("p", 10), 2))


def test_concurrent_binds_never_put_a_whole_card_pod_beside_another(run, api):
    async def scenario(scheduler):
        api.lagging = True
        for i in range(12):
            api.put(whole(f"p{i}", 1) if i % 2 else pod(f"p{i}", 4))
        errors = await asyncio.gather(*(scheduler.bind(f"p{i}", "n") for i in range(12)))
        cards = {i: api.annotations(f"p{i}")[names.CARD_UUID] for i, error in enumerate(errors) if not error}
        assert {i % 2 for i in cards} == {0, 1}
        assert all(list(cards.values()).count(card) == 1 for i, card in cards.items() if i % 2)

    run(scenario, node("n", 14, 14, 14, mixed=True))


def test_nodes_of_another_plugin_are_left_to_the_scheduler(run, api):
    async def scenario(scheduler):
        assert await scheduler.best(api.pod("p"), "shares", "other", "mix", "busy") == ["mix", "other"]
        assert await scheduler.bind("p", "other") == ""
        assert (api.pod("p")["spec"]["nodeName"], api.annotations("p")) == ("other", {})

    nodes = [
        node("shares", 14),
        other_node("other", 2),
        node("mix", 14, mixed=True),
        node("busy", 14, mixed=True),
    ]
    run(scenario, *nodes, pod("held", 1, on="busy", card="GPU-busy-0"), whole("p", 1))


def test_an_uneven_share_is_refused_everywhere_with_its_cause(run, api):
    async def scenario(scheduler):
        assert await scheduler.best(api.pod("p"), "n") == []
        assert (
            "divided evenly" in (await scheduler.filter(api.pod("p"), "n"))["FailedAndUnresolvableNodes"]["n"]
        )

    run(scenario, node("n", 14, 14), divided(pod("p", 7), 2))


def test_a_request_that_no_node_can_grant_gets_one_event(run, api, monkeypatch):
    monkeypatch.setattr(impossible, "GATHER_SECONDS", 0.01)
    pods = [divided(pod("fine", 4), 2), divided(pod("uneven", 7), 2), whole("wide", 3)]

    async def scenario(scheduler):
        for posts in (2, 4):
            for item in pods:
                api.put(item | {"status": {"conditions": [{"type": "PodScheduled", "status": "False"}]}})
            await eventually(lambda: sum(one.path.endswith("/events") for one in api.requests) >= posts)  # noqa: B023
        said = {one["involvedObject"]["name"]: one["message"] for one in api.warnings.values()}
        assert len(api.warnings) == 2
        assert "cannot be divided evenly" in said["uneven"]
        assert said["wide"].endswith("it needs 3 GPUs on one node, but no node has more than 2.")

    run(scenario, node("n", 14, 14, mixed=True))


def on(name, card, priority=0, node="n"):
    return ranked(pod(name, 2, on=node, card=f"GPU-{node}-{card}"), priority)


def test_a_whole_card_pod_preempts_shares_once_and_keeps_the_freed_card(run, api):
    async def scenario(scheduler):
        for _ in ("first try", "while the victims end"):
            assert await scheduler.best(api.pod("p"), "n") == []
            assert api.evicted == ["b", "c"]
        proposal = {"n": {"Pods": [{"UID": "uid-a"}]}}
        answer = await scheduler.post("preempt", {"Pod": api.pod("p"), "NodeNameToMetaVictims": proposal})
        assert answer == {"NodeNameToMetaVictims": {}}
        assert [one["reason"] for one in api.warnings.values()] == ["Preempted"] * 2
        for name in "bc":
            api.delete("pods", name)
        await eventually(lambda: scheduler.best(api.pod("p"), "n"))
        assert await scheduler.best(pod("late", 13), "n") == []
        assert await scheduler.bind("p", "n") == ""
        assert api.annotations("p")[names.CARD_UUID] == "GPU-n-1"

    run(
        scenario,
        node("n", 14, 14, mixed=True),
        on("a", 0, 5),
        on("b", 1),
        on("c", 1),
        ranked(whole("p", 1), 9),
    )


def test_a_share_preempts_a_whole_card_pod_and_the_card_is_given_up_if_it_never_returns(
    run, api, monkeypatch
):
    monkeypatch.setattr(preemptor, "KEEP_SECONDS", 0.05)

    async def scenario(scheduler):
        assert await scheduler.best(api.pod("p"), "n") == []
        assert api.evicted == ["w"]
        api.delete("pods", "w")
        await eventually(lambda: scheduler.best(whole("late", 1), "n"))

    run(scenario, node("n", 14, mixed=True), whole("w", 1, on="n", card="GPU-n-0"), ranked(pod("p", 2), 9))


@pytest.mark.parametrize("reason", ["equal", "never", "nominated", "forged", "share mode", "budget"])
def test_nobody_is_evicted_without_the_right_to_it(run, api, reason):
    waiting = ranked(pod("p", 14), 0 if reason in ("equal", "forged") else 9)
    waiting["spec"] |= {"preemptionPolicy": "Never"} if reason == "never" else {}
    waiting["status"] |= {"nominatedNodeName": "m"} if reason == "nominated" else {}
    api.protected = {"b"} if reason == "budget" else set()

    async def scenario(scheduler):
        asked = ranked(pod("p", 14), 9) if reason == "forged" else waiting
        assert await scheduler.best(asked, "n") == []
        assert api.evicted == []
        assert await scheduler.fits(pod("small", 10), "n")

    run(scenario, node("n", 14, mixed=reason != "share mode"), on("a", 0), on("b", 0), waiting)


def test_the_next_node_is_tried_when_a_budget_protects_the_best_victim(run, api):
    api.protected = {"a"}

    async def scenario(scheduler):
        await scheduler.best(api.pod("p"), "n", "m", "k")
        assert api.evicted == ["c"]

    held = [on("a", 0, 1), on("b", 0, 3, "m"), on("c", 0, 2, "k")]
    run(scenario, *(node(name, 14, mixed=True) for name in "nmk"), *held, ranked(whole("p", 1), 9))


def test_under_a_budget_the_victims_go_one_at_a_time_and_nobody_takes_their_place(run, api):
    api.one_at_a_time = True

    async def scenario(scheduler):
        await scheduler.best(api.pod("p"), "n")
        assert api.evicted == ["a"]
        api.delete("pods", "a")
        assert await scheduler.best(pod("replacement", 2), "n") == []
        await scheduler.best(api.pod("p"), "n")
        assert api.evicted == ["a", "b"]

    run(scenario, node("n", 14, mixed=True), on("a", 0), on("b", 0), ranked(whole("p", 1), 9))
