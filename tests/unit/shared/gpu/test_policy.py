import random

import pytest

from gpuwright.controller.config.settings import Settings
from gpuwright.controller.planning.service_objects import extender_entry
from gpuwright.shared.gpu import mix
from gpuwright.shared.gpu.ledger import Ledger
from gpuwright.shared.gpu.policy import Policy
from gpuwright.shared.gpu.requests import size_of
from gpuwright.shared.gpu.sizes import Room, Size
from tests.unit.builders import objects_of
from tests.unit.services.builders import node, offering, pod, requesting


def taught(*sizes):
    policy = Policy()
    for size in sizes:
        policy.learn(size)
    return policy


@pytest.mark.parametrize(("common", "free"), [(6, 8), (8, 6)])
def test_a_small_pod_spares_the_gap_that_common_pods_need(common, free):
    assert taught(*[Size(common)] * 5).card_free(Room((6, 8), 0, 0), Size(2)) == free


@pytest.mark.parametrize("size", [Size(4, cpu=8), Size(4, memory=8)])
def test_a_hungry_pod_does_not_strand_the_rest_of_a_card(size):
    assert taught(Size(4, 1, 1)).scores([Room((12,), 8, 8), Room((16,), 64, 64)], size) == [9, 10]


@pytest.mark.parametrize("seed", range(5))
def test_many_nodes_do_not_blur_the_top_score(seed):
    rng = random.Random(seed)
    sizes = [Size(rng.randint(1, 12), rng.randint(0, 8), rng.randint(0, 8)) for _ in range(40)]
    rooms = [Room(tuple(sorted(rng.choices(range(17), k=2))), rng.randint(8, 40), 40) for _ in range(60)]
    policy = taught(*sizes[:3])
    policy.scores(rooms, sizes[0])
    for size in sizes[3:]:
        policy.learn(size)
    scores = policy.scores(rooms, sizes[0])
    assert scores == taught(*sizes).scores(rooms, sizes[0])
    assert [score == 0 for score in scores] == [room.cards[-1] < sizes[0].units for room in rooms]
    winner = rooms[scores.index(10)]
    for room, score in zip(rooms, scores, strict=True):
        assert (policy.scores([winner, room], sizes[0]) == [10, 10]) == (score == 10)


def usable(room, kinds):
    """The rule in docs/sharing.md, one node and one kind at a time."""
    total = 0
    for (units, cpu, memory), count in kinds:
        if room.cpu >= cpu and room.memory >= memory:
            by_host = [count * units * has // n for has, n in ((room.cpu, cpu), (room.memory, memory)) if n]
            total += min([count * sum(free - free % units for free in room.cards), *by_host])
    return total


@pytest.mark.parametrize("seed", range(20))
def test_rating_all_nodes_at_once_agrees_with_the_plain_rule(seed):
    rng, census, policy = random.Random(seed), mix.Census(), Policy()
    sizes = [Size(rng.randint(1, 12), rng.randint(0, 8), rng.randint(0, 8)) for _ in range(30)]
    for size in sizes[: seed * 2]:
        census.count(size)
        policy.learn(size)
    rooms = [
        Room(tuple(sorted(rng.choices(range(17), k=rng.randrange(5)))), rng.randrange(30), rng.randrange(30))
        for _ in range(seed * 2)
    ]
    size, kinds = sizes[-1], census.mix().kinds

    def choice(room):
        fitting = (free for free in room.cards if free >= size.units)
        costs = [(usable(room, kinds) - usable(room.after(size, free), kinds), free) for free in fitting]
        return (*min(costs), sum(room.cards)) if costs else None

    choices = list(map(choice, rooms))
    ranked = sorted(set(filter(None, choices)))
    assert policy.scores(rooms, size) == [max(10 - ranked.index(one), 1) if one else 0 for one in choices]
    assert [policy.card_free(room, size) for room in rooms] == [one and one[1] for one in choices]


@pytest.mark.filterwarnings("error")
def test_absurd_amounts_do_not_upset_the_scores():
    ledger = Ledger.of([offering(node("vast", 10**400, 2**60 + 1), cpu="1e999"), node("n", 6, 8)], [])
    policy = taught(Size(2**63, 2**63, 2**63), *[Size(6)] * 5)
    accounts = [ledger.account("vast"), ledger.account("n")]
    assert sorted(policy.scores([account.room for account in accounts], Size(2))) == [9, 10]
    assert [policy.place(account, Size(2)).index for account in accounts] == [0, 1]


def test_old_pods_fade_from_the_mix(monkeypatch):
    monkeypatch.setattr(mix, "_MAX_COUNTED", 16)
    census = mix.Census()
    for size in [Size(3, 500, 900)] * 200 + [Size(5, 700, 100)] * 60:
        census.count(size)
    assert [size for size, _ in census.mix().kinds] == [Size(5, 700, 100)]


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
        assert ledger.account("n").room == Room((6, 8), 4000, 3072)
    ledger.see_pod(plain | {"status": {"phase": "Failed"}})
    assert ledger.account("n").room == Room((6, 8), 7000, 4096)


def test_one_point_outweighs_the_schedulers_spreading():
    least_allocated, balanced, topology_spread = 100, 100, 200
    entry = extender_entry(1234)
    assert entry["prioritizeVerb"] == "prioritize"
    assert entry["weight"] * 10 > least_allocated + balanced + topology_spread


def test_the_setting_reaches_the_extender():
    settings = Settings.from_variables("h", {"gpuwright_placement": "Spread"})
    (container,) = objects_of("extender", settings)[-1]["spec"]["template"]["spec"]["containers"]
    assert "--placement=spread" in container["args"]
