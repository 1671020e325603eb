import copy
import json

import pytest

from gpuwright.controller.config.settings import Settings
from gpuwright.controller.planning import history
from gpuwright.controller.planning.model import AwaitPods
from gpuwright.controller.planning.workspace_defaults import defaults_of
from gpuwright.controller.steps.device_plugin.step import DEVICE_PLUGIN
from gpuwright.controller.steps.extender.step import EXTENDER
from gpuwright.controller.steps.gateway.step import GATEWAY
from gpuwright.shared.changes import Change, Disruption
from gpuwright.shared.errors import InputError
from gpuwright.shared.kube import drift, tokens
from gpuwright.shared.kube.actions import ApplyObjects, DeleteObjects, EnsureSecret
from gpuwright.shared.workspaces import gateway
from tests.unit.builders import (
    KUBELET,
    actions_of,
    changes_of,
    control_plane,
    machine,
    node,
    notes_of,
    objects_of,
    world,
)


def live(step, **settings):
    return objects_of(step, Settings(**settings))


def live_gateway():
    secret = tokens.ensure_token(gateway.token_secret(defaults_of(Settings()))).secret
    return [
        gateway.namespace(defaults_of(Settings())),
        {**secret, "data": {"token": "c2VjcmV0"}},
        *live("gateway"),
    ]


def first_container(workload):
    return workload["spec"]["template"]["spec"]["containers"][0]


def deleted(planned):
    return [drift.title(item) for one in actions_of(planned, DeleteObjects) for item in one.objects]


def test_what_the_server_and_others_add_is_no_drift():
    wanted = live("extender")[-1]
    found = copy.deepcopy(wanted) | {"status": {"numberReady": 1}}
    found["metadata"]["labels"]["team"] = "a"
    first_container(found)["terminationMessagePath"] = "/dev/termination-log"
    found["spec"]["template"]["spec"]["containers"].insert(0, {"name": "sidecar"})
    assert drift.object_diff(wanted, found) == ""


@pytest.mark.parametrize(
    ("position", "edit"),
    [
        (-1, lambda item: first_container(item).update(image="other")),
        (-1, lambda item: first_container(item)["args"].append("--more")),
        (-1, lambda item: first_container(item).pop("securityContext")),
        (1, lambda item: item["rules"].append({"verbs": ["*"]})),
        (2, lambda item: item["subjects"].append({"kind": "User", "name": "ann"})),
    ],
)
def test_an_edit_of_our_part_is_drift(position, edit):
    found = live("extender")[position]
    edit(found)
    assert drift.object_diff(live("extender")[position], found).startswith(f"--- {drift.title(found)}")


def test_a_field_that_is_no_longer_wanted_is_drift():
    bare = {"kind": "ConfigMap", "metadata": {"name": "a"}, "data": {"kept": "1"}}
    former = drift.stamped({**bare, "data": {"kept": "1", "dropped": "2"}})
    assert drift.STAMP in drift.object_diff(drift.stamped(bare), former)


def test_the_plugin_and_the_agent_are_awaited_on_the_selected_nodes():
    nodes = [node(name, labels={"gpushare": "true"}) for name in ("gpu1", "gpu2")]
    planned = DEVICE_PLUGIN.plan_cluster(world(machine(), machine("gpu2"), selected=["gpu2"], nodes=nodes))
    assert [one.nodes for one in actions_of(planned, AwaitPods)] == [["gpu2"], ["gpu2"]]


def test_converged_steps_plan_nothing():
    objects = [*live("device_plugin"), *live("extender"), *live_gateway()]
    cluster = world(control_plane(), machine(), objects=objects, namespaces=["gpuwright"])
    for plan in (DEVICE_PLUGIN.plan_cluster, EXTENDER.plan_cluster, GATEWAY.plan_cluster):
        assert list(plan(cluster)) == []


def test_pods_that_are_not_ready_are_noted():
    objects = live("extender")
    objects[-1]["status"] = {"numberUnavailable": 1}
    assert "not ready" in notes_of(EXTENDER.plan_cluster(world(control_plane(), objects=objects)))[0]


def test_a_new_image_is_not_rolled_out_under_a_limit():
    hosts, older = (machine(), machine("gpu2")), live("device_plugin", base_image="python:3.12")
    with pytest.raises(InputError, match="without --limit"):
        list(DEVICE_PLUGIN.plan_cluster(world(*hosts, selected=["gpu1"], objects=older)))
    (change,) = DEVICE_PLUGIN.plan_cluster(world(*hosts, objects=older))
    assert change.disruption == Disruption.RESTART


def test_a_limit_to_workers_leaves_what_belongs_to_the_cluster():
    limited = world(control_plane(), machine(), selected=["gpu1"])
    assert [*EXTENDER.plan_cluster(limited), *GATEWAY.plan_cluster(limited)] == []


def test_a_control_plane_that_the_inventory_lacks_is_refused():
    other = node("cp2", labels={"node-role.kubernetes.io/control-plane": ""})
    with pytest.raises(InputError, match="cp2 is a control plane too"):
        list(EXTENDER.plan_cluster(world(control_plane(), nodes=[node("cp1"), other])))


def test_a_kubelet_with_another_root_needs_the_setting():
    with pytest.raises(InputError, match="gpuwright_kubelet_dir"):
        list(DEVICE_PLUGIN.plan_cluster(world(machine(kubelet={**KUBELET, "root": "/data/kubelet"}))))


def test_a_stale_object_is_pruned_by_its_own_step_alone():
    stale = live("extender")[0]
    stale["metadata"]["name"] = "former"
    cluster = world(control_plane(), objects=[*live("extender"), *live("device_plugin"), stale])
    assert deleted(EXTENDER.plan_cluster(cluster)) == ["ServiceAccount/kube-system/former"]


def test_switching_the_gateway_off_never_deletes_the_namespace():
    planned = list(GATEWAY.plan_cluster(world(machine(settings={"gateway": False}), objects=live_gateway())))
    assert set(deleted(planned)) == {drift.title(item) for item in live_gateway()[1:]}
    assert "kernels stop" in planned[0].warnings[0]
    assert "c2VjcmV0" not in planned[0].diff


def test_the_token_is_in_no_plan():
    planned = list(GATEWAY.plan_cluster(world(machine())))
    (ensure,) = actions_of(planned, EnsureSecret)
    assert "data" not in ensure.secret
    assert all(item["kind"] != "Secret" for one in actions_of(planned, ApplyObjects) for item in one.objects)


def test_somebody_elses_namespace_is_not_claimed():
    planned = changes_of(GATEWAY.plan_cluster(world(machine(), namespaces=["gpuwright"])))
    assert all(
        item["kind"] != "Namespace" for one in actions_of(planned, ApplyObjects) for item in one.objects
    )


def test_a_steps_changes_share_one_journal_entry_with_a_valid_name():
    changes = [
        Change("", "", (), step="device_plugin", previous_state={"objects": {name: None}}) for name in "ab"
    ]
    entry = history.cluster_entry("20250101T000000Z-abc", changes)
    assert entry["metadata"]["name"] == "gpuwright-20250101t000000z-abc-device-plugin"
    (read,) = history.cluster_entries(world(machine(), objects=[entry]).cluster)
    assert (read.step, read.found) == ("device_plugin", {"objects": {"a": None, "b": None}})
    assert history.cluster_entry("run", [Change("", "", ())]) is None


def test_a_journal_entry_of_a_newer_format_is_refused():
    entry = history.cluster_entry("run", [Change("", "", (), previous_state={"objects": {"a": None}})])
    entry["data"]["entry.json"] = json.dumps({"format": history.FORMAT + 1})
    with pytest.raises(InputError, match="newer gpuwright"):
        history.cluster_entries(world(machine(), objects=[entry]).cluster)


def test_a_restorable_object_has_nothing_that_the_server_assigns():
    (service,) = [item for item in live("gateway") if item["kind"] == "Service"]
    found = copy.deepcopy(service) | {"status": {}}
    found["metadata"] |= {"uid": "u", "resourceVersion": "3"}
    found["spec"] |= {"clusterIP": "192.0.2.1", "clusterIPs": ["192.0.2.1"]}
    assert drift.restorable(found) == service
