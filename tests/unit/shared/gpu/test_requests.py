"""The three kinds of request, and how the ledger counts them."""

import pytest

from gpuwright.shared import names
from gpuwright.shared.gpu.ledger import Ledger
from gpuwright.shared.gpu.refusals import refusal
from gpuwright.shared.gpu.requests import request_fault, size_of
from gpuwright.shared.gpu.shares import GRANTED_CONDITION
from gpuwright.shared.gpu.sizes import Gap, Size
from tests.unit.services.builders import divided, node, pod, whole


def both():
    item = pod("p", 2)
    item["spec"]["containers"] += whole("p", 1)["spec"]["containers"]
    return item


@pytest.mark.parametrize(
    ("item", "size"),
    [
        (divided(pod("p", 8), 4), Size(2, cards=4)),
        (divided(pod("p", 2, 4, init=[8]), 2), Size(4, cards=2)),
        (whole("p", 1, 2, init=[2]), Size(0, cards=3, whole=True)),
        (divided(whole("p", 1), 2), Size(0, whole=True)),
        (divided(pod("p", None), "x"), Size(0)),
    ],
)
def test_a_good_request_has_its_size_and_no_fault(item, size):
    assert (size_of(item), request_fault(item)) == (size, "")


@pytest.mark.parametrize(
    ("item", "fault"),
    [
        (divided(pod("p", 7), 2), "7 aliyun.com/gpu-mem cannot be divided evenly over the 2 GPUs"),
        (divided(pod("p", 3, 1), 2), "3 aliyun.com/gpu-mem cannot be divided"),
        (divided(pod("p", 1), 2), "1 aliyun.com/gpu-mem cannot be divided"),
        *((divided(pod("p", 4), text), "not a whole number") for text in ("0", "", "two", "2.0", "9" * 63)),
        (both(), "asks for both"),
    ],
)
def test_a_bad_request_is_named(item, fault):
    assert fault in request_fault(item)


def listing(*models):
    return {"matchExpressions": [{"key": names.MODEL_LABEL, "operator": "In", "values": list(models)}]}


def required(*terms):
    rule = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": list(terms)}}
    return {"affinity": {"nodeAffinity": rule}}


@pytest.mark.parametrize(
    ("fields", "models"),
    [
        ({"nodeSelector": {names.MODEL_LABEL: "a"}}, {"a"}),
        (required(listing("a", "b"), listing("c")), {"a", "b", "c"}),
        (required(listing("a"), {"matchFields": []}), set()),
        ({"nodeSelector": {"zone": "a"}}, set()),
    ],
)
def test_the_models_come_from_the_selector_or_the_affinity(fields, models):
    item = pod("p", 1)
    assert size_of(item | {"spec": item["spec"] | fields}).models == models


def account(*pods, **more):
    return Ledger.of([node("n", 14, 14, 14, mixed=True, **more)], pods).account("n")


def gaps(*pods):
    return [each.gap for each in account(*pods).cards]


IDLE = Gap(14, idle=True)


def test_one_ledger_counts_all_three_kinds():
    wide = divided(pod("wide", 8, on="n", card="GPU-n-0,GPU-n-1"), 2)
    assert gaps(wide) == [Gap(10), Gap(10), IDLE]
    found = account(wide, pod("p", 3, on="n", card="GPU-n-1"), whole("w", 1, on="n", card="GPU-n-2"))
    assert [each.booked for each in found.cards] == [4, 7, 14]
    assert (found.free(), found.gpus, found.booked_gpus, found.free_gpus()) == ([10, 7, 0], 3, 1, 0)


@pytest.mark.parametrize("label", [1, 2, 4, "x"])
def test_the_record_outweighs_an_edited_label(label):
    assert gaps(divided(pod("p", 8, on="n", card="GPU-n-0,GPU-n-2"), label)) == [Gap(10), IDLE, Gap(10)]


@pytest.mark.parametrize("granted", [True, False])
def test_a_pod_that_release_0_1_0_placed_keeps_its_one_card_whatever_its_label(granted):
    annotations = {
        "ALIYUN_COM_GPU_MEM_IDX": "1",
        "gpuwright.io/card": "GPU-n-1",
        "ALIYUN_COM_GPU_MEM_POD": "8",
    }
    old = divided(pod("p", 8, on="n", annotations=annotations), 2)
    old["status"]["conditions"] = [{"type": GRANTED_CONDITION, "message": "GPU-n-1"}] * granted
    assert gaps(old) == [IDLE, Gap(6), IDLE]


def test_annotations_copied_to_a_new_pod_do_not_change_its_request():
    ledger = Ledger.of([], [divided(pod("p", 8, card="GPU-n-0"), 2)])
    assert ledger.share("uid-p").size == Size(4, cards=2)


@pytest.mark.parametrize("card", ["", "GPU-n-0", "GPU-n-0,GPU-n-0", "GPU-n-0,GPU-elsewhere"])
def test_no_card_is_free_while_a_whole_card_pod_has_no_complete_record(card):
    assert gaps(whole("p", 2, on="n", card=card)) == [Gap(0)] * 3


def test_no_card_is_idle_while_a_share_has_no_record():
    assert gaps(pod("p", 2, on="n")) == [Gap(12)] * 3


def test_a_whole_card_pod_on_an_unhealthy_card_uses_up_the_schedulers_total():
    assert account(whole("w", 1, on="n", card="GPU-n-0"), unhealthy=[0]).free_gpus() == 1


@pytest.mark.parametrize(
    ("size", "reason", "resolvable"),
    [
        (Size(0, cards=2, whole=True), "the pod needs 2 whole GPUs but 1 is idle", True),
        (Size(0, cards=3, whole=True), "the pod needs 3 whole GPUs but only 2 are healthy", False),
        (Size(1, cards=4), "the pod needs 1 GiB on each of 4 GPUs but the node has 3", False),
        (Size(9, cards=2), "the pod needs 9 GiB on each of 2 GPUs but that much is free on 1", True),
    ],
)
def test_a_refusal_names_what_is_missing(size, reason, resolvable):
    found = refusal(account(pod("p", 8, on="n", card="GPU-n-0"), unhealthy=[2]), size)
    assert (found.reason, found.resolvable) == (reason, resolvable)
