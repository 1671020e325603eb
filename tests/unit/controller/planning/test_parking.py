"""Which of a pool's hosts a run leaves out, and what the steps make of that."""

from types import SimpleNamespace

import pytest

from gpuwright.controller.config.settings import Settings
from gpuwright.controller.engines.pyinfra.operations import Session
from gpuwright.controller.planning import parking
from gpuwright.controller.steps.labels import plan as labels
from gpuwright.shared import names
from gpuwright.shared.errors import GpuwrightError, InputError
from gpuwright.shared.gpu.usage import cluster_usage
from gpuwright.shared.kube.actions import ApplyObjects
from tests.unit.builders import actions_of, changes_of, control_plane, machine, node, objects_of, world
from tests.unit.services import builders as sharing

POOL = {"pool": "t4", "pool_labels": "workload_type=gpushare"}
PARKED = {names.PARKED: "true"}
NODES = [node("cp1"), node("gpu1"), node("up"), node("parked", labels=PARKED)]


def inventory(selected=None):
    pool = [machine(name, settings=POOL) for name in ("up", "parked", "new")]
    return world(control_plane(), machine("gpu1"), *pool, selected=selected).inventory


def left(selected=None, nodes=NODES):
    return parking.without(inventory(selected), parking.hosts_that_are_off(inventory(selected), nodes))


def test_parked_and_never_started_hosts_are_left_out_and_the_run_is_still_whole():
    found = left()
    assert found.selected == ("cp1", "gpu1", "up")
    assert not found.limited
    assert [note.host for note in parking.notes(found)] == ["parked", "new"]


def test_a_host_that_is_down_but_not_parked_stays_in_the_run():
    down = node("up")
    down["status"]["conditions"] = [{"type": "Ready", "status": "Unknown"}]
    assert "up" in left(nodes=[down]).selected


@pytest.mark.parametrize(
    ("limit", "selected"),
    [
        (["new"], ("new",)),
        (["cp1", "new"], ("cp1", "new")),
        (["parked", "new"], ("new",)),
        (["gpu1", "parked", "new"], ("gpu1",)),
    ],
)
def test_a_limit_with_no_running_worker_asks_for_a_first_start(limit, selected):
    assert left(limit).selected == selected
    assert left(limit).limited


def test_a_run_of_only_parked_hosts_fails():
    with pytest.raises(GpuwrightError, match="Every selected host is asleep: parked"):
        left(["parked"])


def test_an_inventory_with_only_a_pool_at_zero_can_still_reach_its_cluster():
    alone = world(machine("parked", settings=POOL)).inventory
    fleet = SimpleNamespace(inventory=parking.without(alone, parking.hosts_that_are_off(alone, NODES)))
    assert fleet.inventory.selected == ()
    assert Session(SimpleNamespace(fleet=fleet)).stands_for_cluster(SimpleNamespace(name="parked"))


def test_a_guess_made_while_the_cluster_was_silent_is_checked():
    blind = left(nodes=None)
    assert blind.selected == ("cp1", "gpu1")
    parking.confirm(blind, [node("cp1"), node("parked", labels=PARKED)])
    with pytest.raises(GpuwrightError, match="up: it was left out"):
        parking.confirm(blind, NODES)


def test_removal_is_refused_while_a_host_is_parked():
    with pytest.raises(InputError, match="out of reach: parked"):
        parking.refuse_removal(left())


def test_our_label_outweighs_a_name():
    nodes = [node("x", name="up", labels={names.HOST_LABEL: "parked"})]
    assert list(parking.nodes_of(parking.members(inventory()), nodes)) == ["parked"]


def test_names_that_a_label_cannot_hold_stay_apart():
    values = [parking.host_label(name) for name in ("fd00::1", "fd00:1", "fd00-1", "a" * 70, "a" * 71)]
    assert len(set(values)) == 5
    assert max(map(len, values)) <= 63


def test_a_pools_labels_reach_its_nodes_and_show_in_the_diff():
    planned = changes_of(labels.plan(world(machine(settings=POOL))))
    (applied,) = actions_of(planned, ApplyObjects)
    wanted = {"workload_type": "gpushare", names.POOL_LABEL: "t4", names.HOST_LABEL: "gpu1"}
    assert wanted.items() <= applied.objects[0]["metadata"]["labels"].items()
    assert "+workload_type=gpushare" in planned[0].diff


def test_a_label_that_the_pool_has_dropped_is_taken_off_the_node():
    before = machine(settings=POOL)
    labelled = node("gpu1", labels=labels.wanted(before))
    labelled["metadata"]["annotations"] = parking.label_record(before.target)
    assert not changes_of(labels.plan(world(before, nodes=[labelled])))
    (change,) = changes_of(labels.plan(world(machine(settings={"pool": "t4"}), nodes=[labelled])))
    assert "-workload_type=gpushare" in change.diff
    assert change.previous_state["labels"]["gpu1"]["workload_type"] == "gpushare"


def test_our_daemon_sets_keep_off_parked_nodes():
    sets = [item for item in objects_of("device_plugin", Settings()) if item["kind"] == "DaemonSet"]
    assert sets
    for item in sets:
        (required,) = item["spec"]["template"]["spec"]["affinity"]["nodeAffinity"].values()
        for term in required["nodeSelectorTerms"]:
            assert {"key": names.PARKED, "operator": "DoesNotExist"} in term["matchExpressions"]


def test_inspect_does_not_count_a_parked_node():
    asleep = sharing.node("b", 14)
    asleep["metadata"]["labels"] = PARKED
    assert [usage.name for usage in cluster_usage([sharing.node("a", 14), asleep], [])] == ["a"]
