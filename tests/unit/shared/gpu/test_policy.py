import random
from dataclasses import replace

import pytest

from gpuwright.controller.config.settings import Settings
from gpuwright.shared.gpu import choices, mix
from gpuwright.shared.gpu.ledger import Ledger
from gpuwright.shared.gpu.policy import Policy
from gpuwright.shared.gpu.requests import size_of
from gpuwright.shared.gpu.sizes import Gap, Room, Size
from gpuwright.shared.gpu.table import Table
from tests.unit.builders import objects_of
from tests.unit.services.builders import node, offering, pod, requesting


def room(cards, cpu=0, memory=0, model=""):
    """A negative size is an idle card."""
    gaps = tuple(sorted(Gap(abs(units), units < 0) for units in cards))
    return Room(gaps, cpu, memory, model, max((gap.units for gap in gaps), default=0))


def taught(rooms, *sizes, placement="pack"):
    policy = Policy(placement)
    for number, one in enumerate(rooms):
        policy.table.put(number, one)
    for size in sizes:
        policy.learn(size)
    return policy


def best(rooms, size, *sizes):
    return taught(rooms, *sizes).best(range(len(rooms)), size)


@pytest.mark.parametrize(("common", "free"), [(6, 8), (8, 6)])
def test_a_small_pod_spares_the_gap_that_common_pods_need(common, free):
    assert taught([room([6, 8])], *[Size(common)] * 5).gaps(room([6, 8]), Size(2)) == [Gap(free)]


@pytest.mark.parametrize("size", [Size(4, cpu=8), Size(4, memory=8)])
def test_a_hungry_pod_does_not_strand_the_rest_of_a_card(size):
    assert best([room([12], 8, 8), room([16], 64, 64)], size, Size(4, 1, 1)) == [1]


@pytest.mark.parametrize("units", range(1, 15))
def test_equal_pods_fill_a_card_before_they_open_the_next(units):
    for left in range(14 - units, units - 1, -units):
        assert best([room([-14]), room([left])], Size(units), Size(units)) == [1]


def test_a_share_spares_an_idle_card_for_whole_card_pods():
    rooms = [room([-14]), room([20])]
    assert best(rooms, Size(2), Size(2)) == [0]
    assert best(rooms, Size(2), Size(2), Size(0, whole=True)) == [1]


def test_a_small_pod_spares_an_idle_node_for_pods_that_need_all_of_it():
    rooms, one, four = [room([-14] * 4), room([-14] * 7)], Size(0, whole=True), Size(0, cards=4, whole=True)
    assert best(rooms, one, one) == [0]
    assert best(rooms, one, one, four) == [1]


def test_a_pod_that_takes_any_model_spares_the_one_that_others_name():
    rooms, size = [room([-14], model="rare"), room([-14] * 2, model="usual")], Size(7)
    assert best(rooms, size, size) == [0]
    assert best(rooms, size, size, size._replace(models=frozenset(["rare"]))) == [1]


def test_a_large_card_is_not_spared_at_the_cost_of_cpu_that_small_cards_need():
    rooms = [room([-14] * 2, 8, model="small"), room([-56] * 2, 64, model="large")]
    hungry = Size(0, cpu=8, whole=True)
    assert best(rooms, hungry, hungry, Size(7, cpu=1)) == [1]


def random_size(rng):
    cards, whole = rng.choice([1, 1, 1, 2, 3]), rng.random() < 0.3
    models = frozenset(rng.sample("abc", rng.choice([0, 0, 1, 2])))
    return Size(
        0 if whole else rng.randint(1, 12), rng.randint(0, 8), rng.randint(0, 8), cards, whole, models
    )


def random_room(rng):
    cards = rng.choices([*range(17), -16, -16, -16, -16, -8], k=rng.randrange(5))
    return room(cards, rng.randrange(30), rng.randrange(30), rng.choice("ab"))


@pytest.mark.parametrize("placement", ["pack", "spread"])
@pytest.mark.parametrize("seed", range(10))
def test_the_best_nodes_are_those_with_the_top_score_however_many_there_are(seed, placement):
    rng = random.Random(seed)
    sizes, rooms = [random_size(rng) for _ in range(40)], [random_room(rng) for _ in range(700)]
    policy, size = taught(rooms, *sizes, placement=placement), sizes[0]
    scores = policy.scores(range(len(rooms)), size)
    assert policy.best(range(len(rooms)), size) == [n for n, score in enumerate(scores) if score == 10]
    assert [score > 0 for score in scores] == [
        sum(gap.fits(size) for gap in one.gaps) >= size.cards for one in rooms
    ]
    winner = scores.index(10)
    for other in range(60):
        assert (policy.scores([winner, other], size) == [10, 10]) == (scores[other] == 10)


def slots(gaps, cpu, memory, size):
    """The rule in docs/sharing.md, for one node and one kind."""
    fitting = [gap for gap in gaps if gap.fits(size)]
    if cpu < size.cpu or memory < size.memory:
        return 0
    if size.whole or size.cards > 1:
        by_cards = len(fitting) // size.cards * size.cards
    else:
        by_cards = sum(gap.units // size.units for gap in fitting)
    by_host = [has / needs * size.cards for has, needs in ((cpu, size.cpu), (memory, size.memory)) if needs]
    return (1 - mix.KEPT_WHEN_SHORT) * min([by_cards, *by_host]) + mix.KEPT_WHEN_SHORT * by_cards


@pytest.mark.parametrize("seed", range(20))
def test_rating_all_nodes_at_once_agrees_with_the_plain_rule(seed):
    rng, census = random.Random(seed), mix.Census()
    sizes, rooms = [random_size(rng) for _ in range(seed * 2 + 1)], [random_room(rng) for _ in range(30)]
    policy, size = taught(rooms, *sizes), sizes[-1]
    for one in sizes:
        census.count(one)
    usual = census.mix(policy.table)
    rated = choices.pack(policy.table.rooms(range(len(rooms))), size, usual)

    def cost(one, taken):
        left = list(one.gaps)
        for gap in taken:
            left.remove(gap)
            left.append(gap.after(size))
        after = left, max(one.cpu - size.cpu, 0), max(one.memory - size.memory, 0)
        weights = usual.weights[:, list(policy.table.models).index(one.model)]
        losses = [slots(*one[:3], kind.size) - slots(*after, kind.size) for kind in usual.kinds]
        return pytest.approx(float(weights @ losses) * mix._STEPS, abs=float(weights.sum()) * 1.1)

    for number, one in enumerate(rooms):
        fitting = [gap for gap in one.gaps if gap.fits(size)]
        if size.cards == 1:
            options = [[gap] for gap in dict.fromkeys(fitting)]
        else:
            options = [fitting[: size.cards]] * (len(fitting) >= size.cards)
        costs = rated.keys[0, rated.node == number].tolist()
        assert costs == [cost(one, taken) for taken in options]
        if options:
            assert policy.gaps(one, size) == options[costs.index(min(costs))]


@pytest.mark.filterwarnings("error")
def test_absurd_amounts_do_not_upset_the_scores():
    ledger = Ledger.of([offering(node("vast", 10**400, 2**60 + 1), cpu="1e999"), node("n", 6, 8)], [])
    policy = taught([], Size(2**63, 2**63, 2**63), Size(0, cards=2**63, whole=True), *[Size(6)] * 5)
    policy.follow(ledger)
    assert sorted(policy.scores(["vast", "n"], Size(2))) == [9, 10]
    assert [policy.place(ledger.account(name), Size(2))[0].index for name in ("vast", "n")] == [0, 1]
    for size in (Size(2**63), Size(0, cards=2**63, whole=True), Size(1, cards=9999)):
        assert policy.best(["vast", "n"], size) == []


def test_the_table_follows_nodes_that_come_and_go_and_a_pods_own_reservation():
    ledger, policy = Ledger.of([node("a", 8)], [pod("p", 8)]), Policy()

    def fitting(uid):
        return policy.best_nodes(ledger, uid, ["a", "b"], Size(8))

    ledger.reserve(replace(ledger.share("uid-p"), node="a", cards=("GPU-a-0",)))
    assert [fitting(uid) for uid in ("other", "uid-p", "other")] == [[], ["a"], []]
    ledger.forget_pod("uid-p")
    ledger.forget_node("a")
    ledger.see_node(node("b", 4, 8, 4))
    assert fitting("other") == ["b"]


def test_old_pods_fade_from_the_mix(monkeypatch):
    monkeypatch.setattr(mix, "_MAX_COUNTED", 16)
    census = mix.Census()
    for size in [Size(3, 500, 900)] * 200 + [Size(5, 700, 100)] * 60:
        census.count(size)
    assert [size for size, _ in census.mix(Table()).kinds] == [Size(5, 700, 100)]


def test_a_size_counts_overhead_and_a_request_of_the_whole_pod():
    item = requesting(pod("p", 2, 1), cpu="1.5", memory="1Gi")
    assert size_of(item) == Size(3, 1500, 1024)
    item["spec"] |= {"overhead": {"cpu": "250m"}, "resources": {"requests": {"memory": "3Gi"}}}
    assert size_of(item) == Size(3, 1750, 3072)


def test_a_nodes_room_counts_pods_without_a_share_until_they_end():
    ledger, plain = Ledger(), requesting(pod("plain", None, on="n"), cpu="3", memory="1Gi")
    ledger.see_node(offering(node("n", 16, 8), cpu="8", memory="4Gi"))
    ledger.see_pod(requesting(pod("p", 10, on="n", card="GPU-n-0"), cpu="1"))
    for _ in ("added", "modified"):
        ledger.see_pod(plain)
        assert ledger.account("n").room == Room((Gap(6), Gap(8)), 4000, 3072, "", 16)
    ledger.see_pod(plain | {"status": {"phase": "Failed"}})
    assert ledger.account("n").room == Room((Gap(6), Gap(8)), 7000, 4096, "", 16)


def test_the_setting_reaches_the_extender():
    settings = Settings.from_variables("h", {"gpuwright_placement": "Spread"})
    (container,) = objects_of("extender", settings)[-1]["spec"]["template"]["spec"]["containers"]
    assert "--placement=spread" in container["args"]
