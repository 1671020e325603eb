import asyncio
import random
from dataclasses import replace

import pytest

from gpuwright.controller.planning.service_objects import extender_entry
from gpuwright.shared import names
from gpuwright.shared.gpu.ledger import Ledger
from gpuwright.shared.gpu.preemption import victims
from gpuwright.shared.gpu.sizes import Size
from tests.unit.services.builders import divided, node, offering, other_node, pod, ranked, requesting, whole
from tests.unit.services.fake_scheduler import extender


def held(name, units, card, priority=0):
    return ranked(pod(name, units, on="n", card=f"GPU-n-{card}"), priority)


def evicted(pods, proposed, size, unhealthy=()):
    ledger = Ledger.of([offering(node("n", 14, 14, unhealthy=unhealthy), cpu="4")], pods)
    found = victims(ledger, "n", [f"uid-{name}" for name in proposed], "uid-new", size, 10)
    return "".join(uid.removeprefix("uid-") for uid in found)


FULL = [held("a", 8, 0, 5), held("b", 8, 1, 3), held("c", 6, 0), held("d", 6, 1)]


def test_victims_on_two_cards_give_way_to_the_least_important_on_one():
    assert evicted(FULL, "cd", Size(10)) == "bd"
    assert evicted(FULL, "cd", Size(7)) == "b"
    assert evicted(FULL, "cd", Size(10), unhealthy=[1]) == "ac"


def test_the_schedulers_choice_stands_where_it_frees_a_card():
    assert evicted(FULL, "d", Size(6)) == "d"
    assert evicted([held("a", 7, 0), held("b", 7, 0), held("c", 14, 1)], "b", Size(7)) == "b"
    assert evicted([held("a", 2, 0)], "a", Size(6)) == "a"


def test_nobody_goes_where_only_an_equal_could_free_a_card():
    assert evicted([held("a", 8, 0, 10), held("b", 8, 1, 11), *FULL[2:]], "cd", Size(10)) == ""


def test_victims_for_other_resources_stay_victims():
    pods = [*FULL[:2], requesting(held("c", 6, 0), cpu="3"), FULL[3], ranked(pod("e", None, on="n"), 4)]
    assert evicted(pods, "ecd", Size(10, cpu=2000)) == "ebcd"
    assert evicted(pods, "ecd", Size(10, cpu=1000)) == "ebd"


def test_a_pod_whose_bind_is_on_its_way_is_no_victim():
    ledger = Ledger.of([node("n", 14)], [held("a", 6, 0), pod("b", 8)])
    ledger.reserve(replace(ledger.share("uid-b"), node="n", cards=("GPU-n-0",)))
    assert victims(ledger, "n", ["uid-a"], "uid-new", Size(10), 10) == []


@pytest.mark.parametrize("seed", range(20))
def test_the_victims_share_a_card_and_each_is_needed(seed):
    rng = random.Random(seed)
    pods = {
        name: (units, index // 4, rng.choice([0, 1, 2, 20]))
        for index, (name, units) in enumerate(zip("abcdefgh", [2, 3, 4, 5] * 2, strict=True))
    }
    lower, wanted = [name for name in pods if pods[name][2] < 10], rng.randint(1, 14)
    gone = evicted([held(name, *rest) for name, rest in pods.items()], rng.sample(lower, 2), Size(wanted))
    possible = max(sum(pods[name][0] for name in lower if pods[name][1] == card) for card in (0, 1))
    assert bool(gone) == (possible >= wanted)
    if gone:
        sizes, cards, priorities = zip(*(pods[name] for name in gone), strict=True)
        assert len(set(cards)) == 1
        assert sum(sizes) - min(sizes) < wanted <= sum(sizes)
        assert 10 > priorities[0] == max(priorities)


def test_a_pod_on_several_cards_evicts_the_least_from_that_many():
    pods = [
        held("a", 14, 0, 5),
        held("b", 14, 1, 1),
        held("c", 8, 2, 2),
        held("d", 6, 2, 3),
        held("e", 14, 3, 20),
    ]
    ledger = Ledger.of([node("n", 14, 14, 14, 14, mixed=True)], pods)

    def names_for(size):
        return "".join(uid[-1] for uid in victims(ledger, "n", ["uid-b"], "uid-new", size, 10))

    assert names_for(Size(8, cards=2)) == "cb"
    assert names_for(Size(0, cards=2, whole=True)) == "dcb"
    assert names_for(Size(0, cards=3, whole=True)) == "adcb"
    assert names_for(Size(0, cards=4, whole=True)) == ""


def test_one_victim_that_frees_two_cards_is_better_than_two_victims():
    wide = divided(pod("w", 4, on="n", card="GPU-n-0,GPU-n-2"), 2)
    ledger = Ledger.of([node("n", 14, 14, 14, 14, mixed=True)], [wide, held("a", 2, 1), held("z", 2, 3, 5)])
    assert victims(ledger, "n", [], "uid-new", Size(0, cards=2, whole=True), 10) == ["uid-w"]


def test_victims_on_a_node_of_another_plugin_are_the_schedulers_own():
    ledger = Ledger.of([other_node("n", 2)], [whole("a", 1, on="n"), whole("b", 1, on="n")])
    assert victims(ledger, "n", ["uid-b"], "uid-new", Size(0, whole=True), 10) == ["uid-b"]


def test_the_verb_answers_with_the_nodes_where_a_card_can_be_freed(api):
    def proposal(*uids):
        return {"Pods": [{"UID": f"uid-{uid}"} for uid in uids], "NumPDBViolations": 1}

    async def main():
        for item in (node("n", 14, 14), node("small", 7, 7), pod("s", 7, on="small"), *FULL):
            api.put(item)
        verb, new = extender_entry(1)["preemptVerb"], ranked(pod("new", 10), 10)
        async with api.running() as kube, extender(kube) as scheduler:
            body = {"Pod": new, "NodeNameToMetaVictims": {"n": proposal(*"cd"), "small": proposal("s")}}
            assert await scheduler.post(verb, body) == {"NodeNameToMetaVictims": {"n": proposal(*"bd")}}
            for bad in (None, {"n": 7}, {"n": {"Pods": [{}]}}):
                body["NodeNameToMetaVictims"] = bad
                async with scheduler.http.post(f"{names.EXTENDER_PATH}/{verb}", json=body) as response:
                    assert response.status == 400

    asyncio.run(main())
