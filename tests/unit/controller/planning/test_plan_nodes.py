import random
import re

import pytest

from gpuwright.controller.planning import cordon
from gpuwright.controller.planning.nodes import name_of
from gpuwright.controller.steps.labels import plan as labels
from gpuwright.shared import names
from gpuwright.shared.errors import InputError
from gpuwright.shared.kube.actions import ApplyObjects, PatchObject
from tests.unit.builders import KUBELET, actions_of, machine, node, notes_of, smi_rows, world


def cloned(name):
    clone = node(name)
    clone["status"]["nodeInfo"]["machineID"] = "id-template"
    return clone


@pytest.mark.parametrize("seed", range(5))
def test_any_model_gives_a_valid_label_value(seed):
    chance = random.Random(seed)
    for _ in range(200):
        text = "".join(chance.choices("aZ09-_. /()®é\n", k=chance.choice([0, 1, 5, 62, 63, 64, 200])))
        value = labels.label_value(text)
        assert re.fullmatch(r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?", value), text
        assert labels.label_value(value) == value


def test_labels_go_to_the_node_whatever_its_name():
    planned = list(labels.plan(world(machine(), nodes=[node("gpu1", name="gpu-a.lab.example")])))
    assert actions_of(planned, ApplyObjects)[0].objects[0]["metadata"] == {
        "name": "gpu-a.lab.example",
        "uid": "uid-gpu1",
        "labels": {
            names.MODE_LABEL: "share",
            names.SHARE_LABEL: "true",
            names.MODEL_LABEL: "Tesla-T4",
            names.COUNT_LABEL: "2",
            names.MEMORY_LABEL: "15109MiB",
        },
    }


def test_a_labelled_node_is_left_alone():
    labelled = node("gpu1", labels={"site": "a", **labels.wanted(machine())})
    assert list(labels.plan(world(machine(), nodes=[labelled]))) == []


@pytest.mark.parametrize("direction", [1, -1])
def test_mixed_cards_are_not_labelled_by_the_first(direction):
    wanted = labels.wanted(machine(smi=smi_rows(*[("Card A", 49152), ("Card B", 16384)][::direction])))
    assert (wanted[names.MODEL_LABEL], wanted[names.MEMORY_LABEL]) == ("mixed", "16384MiB")


@pytest.mark.parametrize("memory", ["[N/A]", "[Insufficient Permissions]", "[Not Supported]"])
def test_a_card_of_unknown_memory_is_counted_but_not_shared(memory):
    host = machine(smi=smi_rows(("NVIDIA GB10", memory)))
    assert labels.wanted(host) == {names.MODEL_LABEL: "NVIDIA-GB10", names.COUNT_LABEL: "1"}
    assert "not shared" in notes_of(labels.plan(world(host)))[0]


@pytest.mark.parametrize("resource", ["nvidia.com/gpu", "nvidia.com/mig-1g.5gb"])
def test_a_rival_plugin_is_refused_until_it_has_gone(resource):
    with pytest.raises(InputError, match=f"already offers {resource}"):
        list(labels.plan(world(machine(), nodes=[node("gpu1", allocatable={resource: "1"})])))
    assert list(labels.plan(world(machine(), nodes=[node("gpu1", allocatable={resource: "0"})])))


def test_one_machine_listed_twice_is_refused():
    alias = machine("alias", machine_id="id-gpu1", addresses=["address-gpu1"])
    with pytest.raises(InputError, match="gpu1 and alias are both the Node gpu1"):
        list(labels.plan(world(machine(), alias, nodes=[node("gpu1")])))


def test_clones_are_told_apart():
    assert name_of(machine("gpu2", machine_id="id-template"), [cloned("gpu1"), cloned("gpu2")]) == "gpu2"


def test_clones_that_cannot_be_told_apart_are_refused():
    host = machine("x", machine_id="id-template", addresses=["address-gpu1", "address-gpu2"])
    with pytest.raises(InputError, match="could be the Node gpu1 or gpu2"):
        name_of(host, [cloned("gpu1"), cloned("gpu2")])


@pytest.mark.parametrize(
    "sign", [{"hostname": "gpu1"}, {"machine_id": "id-gpu1"}, {"addresses": ["address-gpu1"]}]
)
def test_one_sign_alone_is_no_match(sign):
    with pytest.raises(InputError, match="no Node of this cluster"):
        name_of(machine("stranger", **sign), [node("gpu1")])


def test_the_kubelets_own_name_counts_in_any_case():
    host = machine("x", addresses=["address-gpu1"], kubelet={**KUBELET, "name_override": "GPU1"})
    assert name_of(host, [node("gpu1")]) == "gpu1"


def test_the_setting_decides_and_must_name_a_node():
    host = machine(settings={"node_name": "gpu2"})
    assert name_of(host, [node("gpu1"), node("gpu2")]) == "gpu2"
    with pytest.raises(InputError, match="no such Node"):
        name_of(host, [node("gpu1")])


def test_the_operators_cordon_is_neither_marked_nor_lifted():
    theirs = {**node("gpu1"), "spec": {"unschedulable": True}}
    assert (cordon.cordon_patch(theirs), cordon.uncordon_patch(theirs)) == (None, None)


def test_a_cordon_that_a_dead_run_left_is_lifted():
    left, patch = node("gpu1", labels=labels.wanted(machine())), cordon.cordon_patch(node("gpu1"))
    left["spec"] = patch["spec"]
    left["metadata"] |= patch["metadata"]
    (lifting,) = actions_of(labels.plan(world(machine(), nodes=[left])), PatchObject)
    assert lifting.patch == {
        "metadata": {"annotations": {cordon.OURS: None}},
        "spec": {"unschedulable": None},
    }
