import random
from dataclasses import replace

import pytest

from gpuwright.controller.autoscale import holds
from gpuwright.controller.autoscale.job import TAINT
from gpuwright.controller.autoscale.records import Record
from gpuwright.shared import names
from gpuwright.shared.gpu.cards import CARDS_ANNOTATION, published_cards, to_annotation
from gpuwright.shared.kube.matching import REQUIRED
from gpuwright.shared.teams import jobs
from tests.unit.controller.autoscale.builders import NOW, Decided, node, ours, parked, pod, pools, target

ABC = pools("a", "b", "c")
STARTING = Record(phase="starting")
DEDICATED = {"key": "dedicated", "value": "ml", "effect": "NoSchedule"}


def replicas(count, units=4, **options):
    return [pod(f"r{number}", units, **options) for number in range(count)]


def on_hosts(operator, *values):
    rule = {"key": "kubernetes.io/hostname", "operator": operator, "values": values}
    return {"nodeSelectorTerms": [{"matchExpressions": [rule]}]}


def test_seven_replicas_of_4_gib_need_exactly_two_more_14_gib_nodes():
    pods = [pod(f"old{number}", 4, on="base") for number in range(3)] + replicas(4)
    first = Decided(ABC, [node("base", 14)], pods)
    assert first.started == ["a", "b"]
    again = Decided(ABC, [node("base", 14)], pods, first.records)
    assert again.started == []
    assert sorted(one.host for one in again.all if one.action == "expect") == ["a", "a", "a", "b"]


def test_two_cards_with_3_gib_free_each_do_not_hold_5():
    busy = [pod("x", 11, on="base"), pod("y", 11, on="base", card=1)]
    assert Decided(ABC, [node("base", 14, 14)], [*busy, pod("p", 5)]).started == ["a"]
    assert Decided(ABC, [node("base", 14, 14)], [*busy, pod("p", 3)]).started == []


def test_the_pods_of_an_unhealthy_card_count_against_the_healthy_one():
    base = node("base", 14, 14)
    sound, broken = published_cards(base)
    base["metadata"]["annotations"][CARDS_ANNOTATION] = to_annotation([sound, replace(broken, healthy=False)])
    held = pod("held", 12, on="base", card=1)
    assert Decided(ABC, [base], [held, pod("p", 5)]).started == ["a"]
    assert Decided(ABC, [base], [held, pod("p", 2)]).started == []


def test_a_pod_larger_than_any_card_adds_nothing_and_is_told_why():
    decided = Decided(pools("a", pool_cards="2x15109MiB"), [], [pod("p", 20)])
    assert decided.started == []
    assert (
        decided.reason("refuse")
        == "pool t4: the pod needs 20 GiB on one GPU but the largest has 14 GiB in all"
    )


def test_the_smallest_machine_that_will_do_is_started_and_a_parked_one_before_a_new_one():
    mixed = pools(target("big", pool="a100", pool_cards="80GiB"), "a", "b")
    assert Decided(mixed, [], [pod("p", 4)]).started == ["a"]
    assert Decided(mixed, [], [pod("p", 20)]).started == ["big"]
    assert Decided(mixed, [parked("b", 14)], [pod("p", 4)]).started == ["b"]


def test_what_a_node_has_shown_outweighs_the_settings():
    assert Decided(pools("a", "b", pool_cards="16GiB"), [parked("a", 14)], [pod("p", 15)]).started == []


def test_sizes_go_through_the_clusters_unit():
    fine = pools("a", share_unit_mib=256)
    assert Decided(fine, [], [pod("p", 59)]).started == ["a"]
    assert "15 GiB on one GPU but the largest has 14.75" in Decided(fine, [], [pod("p", 60)]).reason("refuse")


@pytest.mark.parametrize(
    ("mode", "started"), [("share", 0), ("mixed", 3), ("exclusive", 3), ("time_slicing", 1)]
)
def test_other_modes_offer_whole_gpus(mode, started):
    some = pools("a", "b", "c", "d", mode=mode, time_slices=3, pool_cards="2x14GiB")
    whole = replicas(6, None, requests={names.WHOLE_GPU: "1"})
    assert len(Decided(some, [], whole).started) == started
    assert bool(Decided(some, [], [pod("p", 1)]).started) == (mode in ("share", "mixed"))


def test_a_mixed_machine_counts_shares_and_whole_cards_against_the_same_cards():
    some = pools("a", "b", "c", mode="mixed", pool_cards="2x14GiB")
    card, wide = pod("card", None, requests={names.WHOLE_GPU: "1"}), pod("wide", 4)
    assert Decided(some, [], [card, pod("p", 2), pod("q", 2)]).started == ["a"]
    wide["metadata"]["labels"] = {names.GPU_COUNT: "2"}
    assert Decided(some, [], [card, wide]).started == ["a", "b"]


@pytest.mark.parametrize(("count", "reason"), [(3, "cannot be divided evenly"), (4, "the node has 2")])
def test_no_machine_starts_for_a_share_that_it_cannot_divide(count, reason):
    wide = pod("wide", 4)
    wide["metadata"]["labels"] = {names.GPU_COUNT: str(count)}
    decided = Decided(pools("a", pool_cards="2x14GiB"), [], [wide])
    assert decided.started == []
    assert reason in decided.reason("refuse")


@pytest.mark.parametrize(
    ("selector", "starts"),
    [
        ({"workload_type": "gpushare"}, True),
        ({"gpushare": "true", names.MODE_LABEL: "share", names.POOL_LABEL: "t4"}, True),
        ({names.MODEL_LABEL: "Tesla-T4", names.COUNT_LABEL: "1", names.MEMORY_LABEL: "15109MiB"}, True),
        ({"workload_type": "batch"}, False),
    ],
)
def test_a_pool_at_zero_has_its_own_labels_and_gpuwrights(selector, starts):
    decided = Decided(pools("a", pool_card_model="Tesla T4"), [], [pod("p", 4, nodeSelector=selector)])
    assert bool(decided.started) == starts


@pytest.mark.parametrize(
    ("tolerations", "started"),
    [
        ([], []),
        ([{"key": "dedicated", "value": "web"}], []),
        ([{"key": "dedicated", "operator": "Exists", "effect": "NoExecute"}], []),
        ([{"key": "dedicated", "value": "ml"}], ["a"]),
        ([{"operator": "Exists"}], ["a"]),
    ],
)
def test_a_parked_nodes_own_taints_count(tolerations, started):
    waiting = pod("p", 4, tolerations=tolerations)
    assert Decided(pools("a"), [parked("a", 14, taints=[DEDICATED])], [waiting]).started == started


def test_cpu_and_memory_count_and_so_do_a_twins_daemons():
    small = pools("a", "b", "c", pool_cpu=4, pool_memory="16GiB")
    assert Decided(small, [], replicas(2, 1, requests={"cpu": "3"})).started == ["a", "b"]
    assert "17408 MiB of main memory" in Decided(
        small, [], [pod("p", 1, requests={"memory": "17Gi"})]
    ).reason("refuse")
    on_a = [pod("full", 14, on="a"), pod("logs@a", on="a", owner="DaemonSet", requests={"cpu": "2"})]
    decided = Decided(ABC, [node("a", 14)], [*on_a, pod("p", 1, requests={"cpu": "7"})])
    assert "7000m of CPU but 6000m would be free" in decided.reason("refuse")


def test_replicas_that_must_be_apart_get_a_machine_each():
    term = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "x"}}}
    apart = replicas(3, 1, labels={"app": "x"}, affinity={"podAntiAffinity": {REQUIRED: [term]}})
    assert Decided(ABC, [], apart).started == ["a", "b", "c"]
    beside = pod("p", 1, affinity={"podAffinity": {REQUIRED: [term]}})
    assert (
        Decided(ABC, [node("base", 14)], [pod("x", 14, on="base", labels={"app": "x"}), beside]).started == []
    )


def test_a_pod_without_a_gpu_starts_a_machine_only_if_it_can_run_nowhere_else():
    nodes = [node("base", cpu="1"), parked("a", 14), parked("b", 14)]
    assert "asks for no GPU" in Decided(ABC, nodes, [pod("p", requests={"cpu": "2"})]).reason("refuse")
    tied = pod("p", owner=None, affinity={"nodeAffinity": {REQUIRED: on_hosts("In", "b")}})
    assert Decided(ABC, nodes, [tied]).started == ["b"]


def test_a_home_on_a_parked_node_wakes_that_node_and_no_other():
    nodes = [node("base", 14), parked("a", 14), parked("b", 14)]
    storage = {
        "volumes": [
            {"metadata": {"name": "pv"}, "spec": {"nodeAffinity": {"required": on_hosts("In", "b")}}}
        ],
        "claims": [{"metadata": {"namespace": "default", "name": "home"}, "spec": {"volumeName": "pv"}}],
    }
    for units in (None, 2):
        notebook = pod("p", units, volumes=[{"name": "home", "persistentVolumeClaim": {"claimName": "home"}}])
        assert Decided(ABC, nodes, [notebook], **storage).started == ["b"]
    assert "claim default/home does not exist" in Decided(ABC, nodes, [notebook]).reason("refuse")


def test_pods_that_are_no_demand_start_nothing():
    unseen, leaving = pod("unseen", 4), pod("leaving", 4)
    unseen["status"]["conditions"] = []
    leaving["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z"
    others = [pod("gated", 4, schedulingGates=[{"name": "x"}]), pod("trial", 4, labels=ours("verify"))]
    assert Decided(ABC, [], [unseen, leaving, *others]).started == []


def test_verifys_pod_on_a_new_node_does_not_start_a_second():
    pods = [pod("trial", 1, on="a", owner=None, labels=ours("verify")), pod("p", 14)]
    new = node("a", 14, taints=[{"key": names.UNVERIFIED_TAINT, "effect": "NoSchedule"}])
    assert Decided(ABC, [new], pods, {"a": STARTING}).started == []


def test_the_minimum_and_the_maximum_hold():
    assert Decided(pools("a", "b", "c", pool_min=2), [node("b", 14)]).started == ["a"]
    capped = Decided(pools("a", "b", "c", pool_max=2), [node("a", 14, ready=False)], replicas(2, 14))
    assert capped.started == ["b"]
    assert "at its maximum of 2" in capped.reason("refuse")


def test_a_machine_that_failed_is_left_alone_for_longer_each_time_and_another_is_tried():
    record = STARTING.failed("no stock", NOW).succeeded()
    assert Decided(ABC, [], [pod("p", 4)], {"a": record}).started == ["b"]
    assert "(no stock)" in Decided(pools("a"), [], [pod("p", 4)], {"a": record}, NOW + 299).reason("refuse")
    assert Decided(pools("a"), [], [pod("p", 4)], {"a": record}, NOW + 300).started == ["a"]
    waits = [STARTING.but(failures=count).failed("", 0).start_after for count in (1, 2, 5000)]
    assert waits == [600, 1200, 3600]


def test_a_cordoned_machine_or_one_outside_the_limit_is_neither_woken_nor_parked():
    nodes = [parked("a", 14, cordoned=True), node("b", 14, cordoned=True), parked("c", 14), node("d", 14)]
    decided = Decided(
        pools(*"abcd", selected="ab", pool_quiet_seconds=0),
        nodes,
        [pod("p", 4, nodeSelector={"kubernetes.io/arch": "amd64"})],
    )
    assert (decided.started, decided.parked) == ([], [])


def test_lost_records_are_rebuilt_from_the_nodes():
    assert Decided(ABC, [node("a", 14, taints=[TAINT]), parked("b", 14)]).started == ["a"]


def test_a_node_is_parked_after_an_unbroken_quiet_period():
    nodes = [node("a", 14)]
    idle = Decided(ABC, nodes).records
    assert Decided(ABC, nodes, [], idle, NOW + 599).parked == []
    assert Decided(ABC, nodes, [], idle, NOW + 600).parked == ["a"]
    assert Decided(ABC, nodes, [], idle, NOW + 600, locked=True).parked == []
    used = Decided(ABC, nodes, [pod("p", 1, on="a")], idle, NOW + 300).records
    assert Decided(ABC, nodes, [], used, NOW + 600).parked == []


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"units": 1}, "a GPU pod"),
        ({"units": 1, "notes": {holds.SAFE_TO_EVICT: "true"}}, "a GPU pod"),
        ({"requests": {names.WHOLE_GPU: "1"}, "owner": "DaemonSet"}, "a GPU pod"),
        ({"labels": {names.WORKSPACE_LABEL: "alice"}}, "a running workspace"),
        ({"owner": None}, "a bare pod"),
        ({"owner": "Job"}, "lose its progress"),
        ({"notes": {holds.SAFE_TO_EVICT: "false"}}, "not safe to evict"),
        ({"volumes": [{"name": "x", "emptyDir": {}}]}, "emptyDir"),
        ({"labels": ours("gateway")}, "whose kernels would stop"),
        ({"nodeSelector": {"kubernetes.io/hostname": "a"}}, "no other node could take"),
        ({"labels": {"app": "guarded"}}, "disruption budget default/keep"),
        ({"owner": "DaemonSet"}, None),
        ({"owner": "Node"}, None),
        ({}, None),
    ],
)
def test_what_keeps_a_node(options, reason):
    budget = {
        "metadata": {"namespace": "default", "name": "keep"},
        "spec": {"selector": {"matchLabels": {"app": "guarded"}}},
        "status": {"disruptionsAllowed": 0},
    }
    pods = [pod("p", on="a", **options), pod("k", 1, on="base", labels={"component": "kernel"})]
    decided = Decided(
        pools("a", pool_quiet_seconds=0), [node("base", 14), node("a", 14)], pods, budgets=[budget]
    )
    assert decided.parked == ([] if reason else ["a"])
    assert not reason or reason in decided.reason("keep")


def test_a_control_plane_is_kept_whatever_the_inventory_says():
    boss = node("a", 14, labels={"node-role.kubernetes.io/control-plane": ""})
    assert Decided(pools("a", pool_quiet_seconds=0), [boss]).reason("keep") == "it is a control plane"


def test_two_idle_nodes_do_not_each_count_on_the_other():
    pods = [pod("x", on="a"), pod("y", on="b")]
    assert Decided(pools("a", "b", pool_quiet_seconds=0), [node("a", 14), node("b", 14)], pods).parked == [
        "b"
    ]


@pytest.mark.parametrize("seed", range(4))
def test_properties_of_random_clusters(seed):
    chance = random.Random(seed)
    for _ in range(15):
        cards = [chance.choice([8, 14, 24])] * chance.randint(1, 3)
        low, high = sorted(chance.choices(range(7), k=2))
        sizes = ",".join(f"{units}GiB" for units in cards)
        some = pools(*"abcdef", pool_cards=sizes, pool_min=low, pool_max=high, pool_quiet_seconds=0)
        kinds = {name: chance.choice([node, parked, None]) for name in "abcdef"}
        nodes = [build(name, *cards) for name, build in kinds.items() if build]
        up = {name for name, build in kinds.items() if build is node}
        busy = {name for name in sorted(up) if chance.random() < 0.6}
        bound = [pod(f"on-{name}", chance.randint(1, cards[0]), on=name) for name in sorted(busy)]
        waiting = [pod(f"w{number}", chance.randint(1, 28)) for number in range(chance.randint(0, 8))]
        possible = [
            one
            for one in waiting
            if int(one["spec"]["containers"][0]["resources"]["limits"][names.GPU_MEM]) <= cards[0]
        ]
        decided = Decided(some, nodes, bound + waiting)

        after = len(up) + len(decided.started) - len(decided.parked)
        assert low <= after <= max(high, len(up))
        assert not set(decided.started) & up
        assert set(decided.parked) <= up - busy
        assert len(decided.started) <= max(low - len(up), 0) + len(possible)
        served = {one.pod for one in decided.all if one.action in ("start", "expect")}
        if len(up) + len(decided.started) < high:
            assert {f"default/{one['metadata']['name']}" for one in possible} <= served
        # Pods that nothing can hold make no difference, nor does the order of the lists.
        chance.shuffle(possible)
        assert Decided(some, nodes[::-1], possible + bound).records == decided.records
        # What has been begun is not begun again.
        again = Decided(some, nodes, bound + waiting, decided.records)
        assert again.started == []


@pytest.mark.parametrize(
    ("marks", "suspend", "started"),
    [({jobs.WANTS_NODE: "true"}, True, ["a"]), ({}, True, []), ({jobs.WANTS_NODE: "true"}, False, [])],
)
def test_a_queued_job_starts_a_node_only_if_the_queue_says_that_one_would_help(marks, suspend, started):
    template = pod("p", 5, nodeSelector={"kubernetes.io/hostname": "where-it-last-ran"})
    job = {"metadata": {**template["metadata"], "annotations": marks}, "spec": {"suspend": suspend}}
    job["spec"]["template"], job["metadata"]["creationTimestamp"] = template, "2026-01-01T00:00:00Z"
    queued = [wanted] if (wanted := jobs.wanted_pod(job)) else []
    assert Decided(ABC, queued=queued).started == started
