import pytest

from gpuwright.cli.why import find, full_name
from gpuwright.shared.errors import InputError
from gpuwright.shared.gpu.waiting import explain
from tests.unit.services.builders import divided, node, offering, other_node, pod, requesting, whole

NODES = [offering(node("gpu1", 14, 14), cpu="2", memory="1Gi"), node("gpu2", 3), node("plain")]
HELD = [pod(f"held{i}", 11, on="gpu1", card=f"GPU-gpu1-{i}") for i in range(2)]


def changed(item, part, **fields):
    return item | {part: item.get(part, {}) | fields}


def test_each_sharing_node_gets_its_reason_beside_the_schedulers():
    waiting = changed(pod("p", 4), "status", conditions=[{"type": "PodScheduled", "message": "0/3 nodes"}])
    found = explain(waiting, NODES, [*HELD, waiting])
    assert found.summary == "default/p needs 4 GiB on one card, and no node can take it."
    assert found.scheduler == "0/3 nodes"
    assert [verdict.reason for verdict in found.nodes] == [
        "6 GiB free on gpu1, but at most 3 on one card",
        "3 GiB free on gpu2; the pod needs 4 GiB on one GPU but the largest has 3 GiB in all",
    ]


@pytest.mark.parametrize(
    ("waiting", "cordoned", "reason"),
    [
        (pod("p", 3), False, "with room for the pod"),
        (pod("p", 3), True, "cordoned"),
        (requesting(pod("p", 3), cpu="3"), False, "only 2000m of the 3000m of CPU"),
        (requesting(pod("p", 3), memory="2Gi"), False, "only 1024 of the 2048 MiB"),
        (changed(pod("p", 3), "spec", nodeSelector={"zone": "b"}), False, "asks for zone=b"),
    ],
)
def test_a_card_with_room_is_not_all_that_a_pod_needs(waiting, cordoned, reason):
    nodes = [changed(each, "spec", unschedulable=cordoned) for each in NODES]
    (verdict,) = explain(waiting, nodes, HELD, only={"gpu1"}).nodes
    assert reason in verdict.reason
    assert verdict.fits == reason.startswith("with room")


@pytest.mark.parametrize(
    ("item", "summary"),
    [
        (HELD[0], "has its place on gpu1."),
        (
            changed(HELD[0], "status", containerStatuses=[{"state": {"waiting": {"reason": "Pull"}}}]),
            ": Pull.",
        ),
        (pod("p", None), "asks for no aliyun.com/gpu-mem"),
        (changed(pod("p", 1), "spec", schedulingGates=[{"name": "quota"}]), "scheduling gates: quota"),
        (changed(pod("p", 9), "status", nominatedNodeName="gpu1"), "next in line on gpu1"),
        (pod("p", 1), "there is room"),
    ],
)
def test_the_summary_tells_other_states_from_a_lack_of_room(item, summary):
    assert summary in explain(item, NODES, HELD).summary


POOL = [node("mix", 14, 14, mixed=True), node("shares", 14, 14), other_node("whole", 4)]
IN_POOL = [pod("a", 11, on="mix", card="GPU-mix-0"), whole("b", 3, on="whole")]


@pytest.mark.parametrize(
    ("waiting", "needs", "reasons"),
    [
        (
            whole("p", 2),
            "2 whole cards, and no node",
            [
                "1 nvidia.com/gpu free on mix, but the pod needs 2, and pods with shares are on 1",
                "0 nvidia.com/gpu free on shares; the node offers shares only, and no nvidia.com/gpu",
                "1 nvidia.com/gpu free on whole, but the pod needs 2",
            ],
        ),
        (
            divided(pod("p", 8), 2),
            "4 GiB on each of 2 cards, and there is room",
            [
                "17 GiB free on mix, but 4 on only 1 of the 2 cards that the pod needs",
                "28 GiB free on shares, with room for the pod",
                "0 GiB free on whole, but the node offers only nvidia.com/gpu, and no shares",
            ],
        ),
    ],
)
def test_every_kind_of_request_is_explained_on_nodes_in_every_mode(waiting, needs, reasons):
    found = explain(waiting, POOL, IN_POOL)
    assert found.summary.startswith(f"default/p needs {needs}")
    assert [verdict.reason for verdict in found.nodes] == reasons
    assert found.cards == 2


@pytest.mark.parametrize(
    ("waiting", "cause"),
    [
        (divided(pod("p", 7), 2), "7 aliyun.com/gpu-mem cannot be divided evenly over the 2 GPUs"),
        (divided(pod("p", 3), 3), "it needs 3 GPUs on one node, but no node has more than 2"),
        (whole("p", 8), "it needs 8 GPUs on one node, but no node has more than 4"),
    ],
)
def test_a_request_that_no_node_can_grant_is_named(waiting, cause):
    assert explain(waiting, POOL, IN_POOL).summary.startswith(f"default/p cannot be placed: {cause}")


def test_a_pod_is_named_with_or_without_its_namespace():
    given = [("p", None), ("p", "a"), ("a/p", None), ("a/p", "a"), ("pod/p", "a")]
    assert [full_name(*pair) for pair in given] == ["default/p", *["a/p"] * 4]
    for pair in [("a/p", "b"), ("a/", None), ("a/b/c", None)]:
        with pytest.raises(InputError):
            full_name(*pair)
    assert find("default/held1", HELD) is HELD[1]
    with pytest.raises(InputError, match="Did you mean default/held1"):
        find("other/held1", HELD)
