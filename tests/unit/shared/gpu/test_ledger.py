import random
from collections import Counter
from dataclasses import replace

import pytest

from gpuwright.services.device_plugin.records import pod_patch
from gpuwright.shared import names
from gpuwright.shared.gpu import policy
from gpuwright.shared.gpu.cards import CARDS_ANNOTATION, SharedCard, published_cards
from gpuwright.shared.gpu.ledger import Ledger
from gpuwright.shared.gpu.requests import size_of
from gpuwright.shared.gpu.shares import GRANTED_CONDITION, share_of
from tests.unit.services.builders import node, offering, pod, requesting


def rooms(*pods):
    ledger = Ledger()
    ledger.see_node(node("n", 16, 8))
    for each in pods:
        ledger.see_pod(each)
    return [account.gap.units for account in ledger.account("n").cards]


@pytest.mark.parametrize(
    ("sizes", "init", "units"),
    [
        ([2, 3, None], [], 5),
        ([1], [9, 9], 9),
        ([None], [4], 4),
        ([3], [-2], 5),
        ([1], [-2, 4], 6),
        ([1], [4, -2], 4),
        (["1k"], [], 1000),
        (["4Gi"], [], 4 * 2**30),
        (["3000m"], [], 3),
        (["1e999"], [], 2**63),
    ],
)
def test_a_pod_books_its_effective_request(sizes, init, units):
    assert size_of(pod("p", *sizes, init=init)).total == units


@pytest.mark.parametrize(
    "annotations", [{}, {names.CARD_UUID: "GPU-elsewhere"}, {names.CARD_INDEX: "-1"}, {names.CARD_INDEX: "²"}]
)
def test_a_pod_with_no_known_card_counts_on_every_card_that_could_hold_it(annotations):
    assert rooms(pod("p", 3, on="n", annotations=annotations)) == [13, 5]
    assert rooms(pod("p", 10, on="n", annotations=annotations)) == [6, 8]


@pytest.mark.parametrize("units", [3, None])
def test_a_pod_that_a_restore_of_etcd_unbinds_frees_its_node(units):
    ledger = Ledger.of([offering(node("n", 16), cpu="8")], [])
    empty = ledger.account("n")
    for place in ({"on": "n", "card": "GPU-n-0"}, {}):
        ledger.see_pod(requesting(pod("p", units, **place), cpu="1"))
        assert (ledger.account("n") == empty) == (not place)


def test_annotations_neither_shrink_nor_move_a_granted_share():
    forged = pod("p", 6, on="n", card="GPU-n-0", annotations={"ALIYUN_COM_GPU_MEM_POD": "-6"})
    forged["status"]["conditions"] = [{"type": GRANTED_CONDITION, "status": "True", "message": "GPU-n-1"}]
    assert rooms(forged) == [16, 2]


def test_a_pod_of_the_original_gpushare_stays_on_the_card_of_its_index():
    old = pod("p", 1, on="n", annotations={names.CARD_INDEX: "1", "ALIYUN_COM_GPU_MEM_ASSIGNED": "true"})
    old["status"]["startTime"] = "2026-01-01T00:00:00Z"
    assert rooms(old) == [16, 7]
    assert pod_patch(old, ["GPU-n-0-_-3"], (), {"GPU-n-0": SharedCard(0, "GPU-n-0", "T4", 16)}) is None


@pytest.mark.parametrize("text", ["", "null", "7", "[7]", '[{"index": 0}]', '[{"index": 1e999}]'])
def test_a_damaged_node_annotation_offers_no_card(text):
    assert published_cards({"metadata": {"annotations": {CARDS_ANNOTATION: text}}}) == ()


@pytest.mark.parametrize("seed", range(30))
def test_no_order_of_late_binds_and_late_events_overbooks_a_card(seed):
    rng = random.Random(seed)
    nodes = [node("a", 14, 7), node("b", 24)]
    sizes = {card.uuid: card.units for each in nodes for card in published_cards(each)}
    ledger, stored, events, in_flight = Ledger(), {}, [], []
    for each in nodes:
        ledger.see_node(each)

    def store(item):
        stored[item["metadata"]["name"]] = item
        events.append(item)

    def land(booking):
        current = share_of(stored[booking.name])
        if current and not current.node:
            store(pod(booking.name, booking.size.units, on=booking.node, card=booking.cards[0]))

    landed = set()
    for step in range(600):
        action = rng.choice(
            ["create", "bind", "bind", "land", "land", "reject", "end", "watch", "watch", "watch"]
        )
        if action == "create":
            store(pod(f"p{step}", rng.randint(1, 9)))
        elif action == "bind" and (
            seen := [s for n in stored if (s := ledger.share(f"uid-{n}")) and not s.node]
        ):
            share, target = rng.choice(seen), rng.choice("ab")
            cards = policy.Policy().place(ledger.account_for(share.uid, target), share.size)
            if isinstance(cards, list):
                in_flight.append(replace(share, node=target, cards=(cards[0].uuid,)))
                ledger.reserve(in_flight[-1])
        elif action in ("land", "reject") and in_flight:
            booking = in_flight.pop(rng.randrange(len(in_flight)))
            (land if action == "land" else ledger.release)(booking)
        elif action == "end" and (live := [name for name in sorted(landed) if share_of(stored[name])]):
            store(stored[rng.choice(live)] | {"status": {"phase": "Succeeded"}})
        elif action == "watch":
            for _ in range(min(len(events), rng.randint(1, 2))):
                ledger.see_pod(events.pop(0))

        booked = Counter()
        for share in filter(None, map(share_of, stored.values())):
            if share.node:
                booked[share.cards[0]] += share.size.units
                landed.add(share.name)
        assert all(booked[card] <= sizes[card] for card in booked)
    assert len(landed) > 10
