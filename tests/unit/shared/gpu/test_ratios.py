"""Booking compute ratios, and shares on demand."""

import random

import pytest

from gpuwright.shared import names
from gpuwright.shared.gpu.cards import CARDS_ANNOTATION, published_cards, to_annotation
from gpuwright.shared.gpu.ledger import Ledger
from gpuwright.shared.gpu.policy import Policy
from gpuwright.shared.gpu.preemption import victims
from gpuwright.shared.gpu.refusals import Refusal, refusal
from gpuwright.shared.gpu.requests import request_fault, size_of
from gpuwright.shared.gpu.waiting import explain
from tests.unit.services.builders import divided, node, pod, ranked, whole


def limiting(name, *sizes, times=0):
    item = node(name, *sizes)
    cards = [card.offered("library", times) for card in published_cards(item)]
    item["metadata"]["annotations"][CARDS_ANNOTATION] = to_annotation(cards)
    return item


def asking(item, percent=0, on_demand=False):
    item["spec"]["containers"][0]["resources"]["limits"] |= (
        {names.GPU_PERCENT: str(percent)} if percent else {}
    )
    item["metadata"].setdefault("labels", {})[names.ON_DEMAND_LABEL] = str(on_demand).lower()
    return item


@pytest.mark.parametrize(
    ("item", "fault"),
    [
        (asking(pod("p", 1), 101), "a GPU has 100"),
        (asking(divided(pod("p", 2), 2), 50), "takes no turns"),
        (asking(whole("p", 1), 50), "needs aliyun.com/gpu-mem"),
        (asking(divided(pod("p", 2), 2), 100), None),
        (asking(pod("p", 1), 1), None),
    ],
)
def test_a_ratio_that_no_card_can_give_is_a_fault(item, fault):
    assert fault in request_fault(item) if fault else not request_fault(item)


@pytest.mark.parametrize(
    ("where", "item", "reason"),
    [
        (node("n", 14), asking(pod("p", 1), 30), "needs a node with gpuwright_enforcement: library"),
        (limiting("n", 14), asking(pod("p", 1), on_demand=True), "is not in the mode on_demand"),
        (limiting("n", 14, times=2), pod("p", 1), "takes only pods with the label"),
        (limiting("n", 14, times=2), asking(pod("p", 15), on_demand=True), "the largest has 14 GiB in all"),
    ],
)
def test_a_node_of_another_kind_refuses_with_its_reason(where, item, reason):
    refused = refusal(Ledger.of([where], []).account("n"), size_of(item))
    assert (reason in refused.reason, refused.resolvable) == (True, False)


def test_the_tighter_card_is_passed_over_when_its_compute_is_booked_and_preemption_frees_it():
    held = [asking(pod(f"h{i}", 4, on="n", card=f"GPU-n-{i}"), n) for i, n in enumerate((80, 40))]
    nodes, wanted = [limiting("n", 14, 14)], ranked(asking(pod("p", 2), 50), 5)
    ledger = Ledger.of(nodes, held)
    assert [card.index for card in Policy().place(ledger.account("n"), size_of(wanted))] == [1]
    wanted = ranked(asking(pod("p", 2), 70), 5)
    assert "at most 60% is free" in refusal(ledger.account("n"), size_of(wanted)).reason
    assert "at most 60% of the compute" in explain(wanted, nodes, held).nodes[0].reason
    assert len(victims(ledger, "n", [], "uid-p", size_of(wanted), 5)) == 1


def test_on_demand_pods_go_to_the_emptiest_card():
    held = [asking(pod("h", 8, on="n", card="GPU-n-0"), on_demand=True)]
    account = Ledger.of([limiting("n", 14, 14, times=2)], held).account("n")
    assert [card.index for card in Policy().place(account, size_of(asking(pod("p", 8), on_demand=True)))] == [
        1
    ]


@pytest.mark.parametrize("placement", ["pack", "spread"])
@pytest.mark.parametrize("seed", range(4))
def test_the_filter_and_the_bind_agree_and_no_card_gets_over_100(placement, seed):
    chance, policy = random.Random(seed), Policy(placement)
    ledger = Ledger.of(
        [node("plain", 14, 14), limiting("turns", 14, 14, 22), limiting("lent", 14, 14, times=2)], []
    )
    for number in range(120):
        count = chance.choice([1, 1, 1, 2])
        percent = chance.choice([0, 100] if count > 1 else [0, 10, 30, 70])
        item = asking(
            divided(pod(f"p{number}", count * chance.choice([1, 2, 8])), count),
            percent,
            chance.random() < 0.3,
        )
        size = size_of(item)
        policy.learn(size)
        best = policy.best_nodes(ledger, "", ledger.nodes(), size)
        assert bool(best) == any(not refusal(ledger.account(name), size) for name in ledger.nodes())
        for name in best[:1]:
            cards = policy.place(ledger.account(name), size)
            assert not isinstance(cards, Refusal)
            assert (name == "lent") == size.on_demand
            item["spec"]["nodeName"] = name
            item["metadata"]["annotations"][names.CARD_UUID] = ",".join(card.uuid for card in cards)
            ledger.see_pod(item)
        for each in (each for name in ledger.nodes() for each in ledger.account(name).cards):
            assert sum(share.size.percent for share in each.shares) <= each.card.percent
            assert each.booked <= each.card.units
        ledger.forget_pod(f"uid-p{chance.randrange(number + 1)}")
