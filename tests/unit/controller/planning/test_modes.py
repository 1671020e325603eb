import itertools
from dataclasses import replace
from types import SimpleNamespace

import pytest

from gpuwright.controller.config.inventory import model
from gpuwright.controller.config.settings import Settings
from gpuwright.controller.distributions.kubeadm import scheduler
from gpuwright.controller.execute import actions
from gpuwright.controller.planning import history, modes
from gpuwright.controller.planning.model import AwaitPods, DropCapacity, RequireIdle
from gpuwright.controller.planning.undo_scope import Scope
from gpuwright.controller.planning.workspace_defaults import defaults_of
from gpuwright.controller.steps import catalog
from gpuwright.controller.steps.device_plugin import nvidia_plugin
from gpuwright.controller.steps.device_plugin.step import DEVICE_PLUGIN
from gpuwright.controller.steps.labels import plan as labels
from gpuwright.shared import names
from gpuwright.shared.changes import Change
from gpuwright.shared.errors import GpuwrightError, InputError
from gpuwright.shared.kube.actions import ApplyObjects, AwaitNoPods, DeleteObjects
from gpuwright.shared.workspaces.asking import GpuRequest
from tests.unit.builders import actions_of, changes_of, control_plane, machine, node, objects_of, world

MODES = [
    {"mode": "share"},
    {"mode": "exclusive"},
    *({"mode": "time_slicing", "time_slices": n} for n in (2, 4)),
]
SWITCHES = list(itertools.permutations(MODES, 2))


def holder(resource, on="gpu1", kind="containers"):
    spec = {"containers": [{}], kind: [{"resources": {"limits": {resource: "1"}}}]}
    return {
        "metadata": {"namespace": "team", "name": "train"},
        "spec": {**spec, **({"nodeName": on} if on else {})},
    }


def resource_of(mode):
    return names.GPU_MEM if mode["mode"] == "share" else names.WHOLE_GPU


def site(before, after, pods=(), objects=()):
    """Return gpu1 as a run with ``before`` has left it, under an inventory that says ``after``."""
    former = world(machine(settings=before))
    live = objects_of("device_plugin", former.inventory.settings, former.inventory)
    present = node(
        "gpu1",
        labels=labels.wanted(former.machines[0]),
        allocatable={resource_of({"mode": "share"} | before): "2"},
    )
    return replace(
        world(machine(settings=after), nodes=[present], objects=[*live, *objects]), pods=lambda: pods
    )


@pytest.mark.parametrize("mode", MODES)
def test_the_labels_of_a_mode_select_only_one_plugin(mode):
    everything = world(*(machine(f"gpu{n}", settings=one) for n, one in enumerate(MODES))).inventory
    plugins = [
        item
        for item in objects_of("device_plugin", Settings(), everything)
        if item["kind"] == "DaemonSet"
        and item["spec"]["template"]["spec"]["containers"][0]["name"] == "device-plugin"
    ]
    assert len(plugins) == len(MODES)
    assert sum(modes.selects(plugin, modes.labels_for(Settings(**mode))) for plugin in plugins) == 1


@pytest.mark.parametrize(("before", "after"), SWITCHES)
@pytest.mark.parametrize("kind", ["containers", "initContainers"])
def test_a_busy_node_keeps_its_mode(before, after, kind):
    with pytest.raises(InputError, match=r"gpu1 cannot change its mode.*team/train"):
        list(labels.plan(site(before, after, [holder(resource_of(before), kind=kind)])))


@pytest.mark.parametrize(("before", "after"), SWITCHES)
def test_the_old_plugin_is_gone_before_the_new_one_is_selected(before, after):
    elsewhere = [holder(resource_of(before), "gpu2"), holder(resource_of(before), None), holder("cpu")]
    now = site(before, after, elsewhere)
    (change,) = changes_of(labels.plan(now))
    closing, *rest, opening = change.actions
    closed = now.cluster.nodes[0]["metadata"]["labels"] | closing.patch["metadata"]["labels"]
    assert modes.offer(closed) is None
    kinds = [kind for kind, _ in itertools.groupby(map(type, rest))]
    assert kinds[:2] == [AwaitNoPods, RequireIdle]
    assert resource_of(before) in actions_of([change], DropCapacity)[-1].resources
    assert opening.objects[0]["metadata"]["labels"].items() >= modes.labels_for(Settings(**after)).items()


@pytest.mark.parametrize("after", [{"mode": "exclusive"}, {"enforcement": "off"}])
def test_a_label_is_dropped_by_a_patch_since_rollback_may_have_set_it(after):
    (change,) = changes_of(labels.plan(site({"enforcement": "library"}, after)))
    assert change.actions[-2].patch == {"metadata": {"labels": {names.ENFORCEMENT_LABEL: None}}}


MIXED = {"mode": "mixed"}


def test_share_becomes_mixed_by_its_labels_alone_while_pods_run():
    (change,) = changes_of(labels.plan(site(MODES[0], MIXED, [holder(names.GPU_MEM)])))
    assert [type(action) for action in change.actions] == [ApplyObjects]
    assert [*DEVICE_PLUGIN.plan_cluster(site(MODES[0], MIXED))] == []


def test_a_mixed_node_that_has_lost_labels_gets_them_back_and_is_no_rival_to_itself():
    now = site(MIXED, MIXED)
    present = now.cluster.nodes[0]["metadata"]["labels"]
    del present[names.SHARE_LABEL], present[names.MODE_LABEL]
    assert modes.offer(present) is None
    (change,) = changes_of(labels.plan(now))
    assert [type(action) for action in change.actions] == [ApplyObjects]


def test_mixed_becomes_share_only_once_no_pod_holds_a_whole_card():
    with pytest.raises(InputError, match="team/train"):
        list(labels.plan(site(MIXED, MODES[0], [holder(names.WHOLE_GPU)])))
    dropped = actions_of(labels.plan(site(MIXED, MODES[0], [holder(names.GPU_MEM)])), DropCapacity)
    assert names.WHOLE_GPU in dropped[-1].resources


@pytest.mark.parametrize(("before", "after"), [(MODES[1], MIXED), (MIXED, MODES[1])])
def test_whole_cards_do_not_pass_between_our_plugin_and_nvidias(before, after):
    with pytest.raises(InputError, match="team/train"):
        list(labels.plan(site(before, after, [holder(names.WHOLE_GPU)])))


@pytest.mark.parametrize("mode", ["share", "exclusive", "mixed"])
def test_only_a_mixed_cluster_sends_whole_card_pods_to_the_extender(mode):
    groups = {"all": ["cp1", "gpu1"], "control_plane": ["cp1"], "gpu": ["gpu1"]}
    inventory = model.build(groups, {"cp1": {}, "gpu1": {"gpuwright_mode": mode}})
    config = scheduler.edit_for(replace(control_plane(), target=inventory.targets["cp1"])).config
    rights = objects_of("extender", inventory.settings, inventory)[1]
    opened = objects_of("whole_cards", inventory.settings, inventory)
    facts = {names.WHOLE_GPU.encode() in config, "pods/eviction" in str(rights), bool(opened)}
    assert facts == {mode == "mixed"}


@pytest.mark.parametrize("selected", [["cp1", "cp2"], ["cp1", "gpu1"], ["gpu1"]])
def test_whole_cards_are_opened_only_by_a_run_on_every_control_plane(selected):
    now = world(control_plane(), control_plane("cp2"), machine(settings=MIXED), selected=selected)
    (planned,) = catalog.named("whole_cards").plan_cluster(now)
    assert isinstance(planned, Change) == ("cp2" in selected)


def test_a_pod_that_slips_in_reopens_the_node_as_it_was():
    (check,) = actions_of(labels.plan(site(MODES[0], MODES[1])), RequireIdle)
    patches = []
    api = SimpleNamespace(
        nodes_and_pods=lambda: ([], [holder(names.GPU_MEM)]), patch=lambda _, one: patches.append(one)
    )
    fleet = SimpleNamespace(required_cluster=lambda: api, inventory=SimpleNamespace(settings=Settings()))
    with pytest.raises(GpuwrightError, match="team/train"):
        actions.on_cluster(fleet, check)
    assert patches == [{"metadata": {"labels": {names.SHARE_LABEL: "true", names.SLICES_LABEL: None}}}]


@pytest.mark.parametrize("mode", MODES)
def test_a_node_in_its_mode_needs_nothing_and_no_list_of_pods(mode):
    now = replace(site(mode, mode), pods=pytest.fail)
    assert [*labels.plan(now), *DEVICE_PLUGIN.plan_cluster(now)] == []


def test_pods_of_a_plugin_that_has_just_gone_still_keep_ours_out():
    with pytest.raises(InputError, match="team/train"):
        list(labels.plan(replace(world(machine()), pods=lambda: [holder(names.WHOLE_GPU)])))


def test_each_plugin_is_awaited_on_its_own_nodes_and_an_unused_one_goes():
    hosts = [machine(), machine("gpu2", settings=MODES[1])]
    nodes = [node(one.name, labels=labels.wanted(one)) for one in hosts]
    unused = nvidia_plugin.nvidia_plugin_objects("image", 4)
    planned = list(DEVICE_PLUGIN.plan_cluster(world(*hosts, nodes=nodes, objects=unused)))
    awaited = {one.workload["metadata"]["name"]: one.nodes for one in actions_of(planned, AwaitPods)}
    assert (awaited["gpuwright-device-plugin"], awaited["gpuwright-nvidia-exclusive"]) == (["gpu1"], ["gpu2"])
    assert {one["metadata"]["name"] for one in actions_of(planned, DeleteObjects)[0].objects} == {
        "gpuwright-nvidia-sliced-4"
    }


def test_a_rollback_is_a_switch_too():
    entry = history.cluster_entry(
        "run", catalog.plan_cluster(catalog.named("labels"), site(MODES[0], MODES[1])).changes
    )
    scope = Scope("run", False)
    with pytest.raises(InputError, match="team/train"):
        list(
            catalog.named("labels").undo_cluster(
                scope, site(MODES[1], MODES[1], [holder(names.WHOLE_GPU)], [entry])
            )
        )
    restoring = changes_of(
        catalog.named("labels").undo_cluster(scope, site(MODES[1], MODES[1], objects=[entry]))
    )[0].actions[-1]
    assert restoring.patch["metadata"]["labels"] == dict.fromkeys(modes.LABELS) | modes.labels_for(Settings())


def test_the_unit_changes_only_while_no_pod_holds_a_share():
    finer = {"share_unit_mib": 256}
    with pytest.raises(InputError, match=r"from 1024 to 256 MiB.*team/train"):
        list(DEVICE_PLUGIN.plan_cluster(site({}, finer, [holder(names.GPU_MEM, "gpu7")])))
    (change,) = changes_of(DEVICE_PLUGIN.plan_cluster(site({}, finer)))
    assert "+        - --unit-mib=256" in change.diff
    assert "256 MiB" in change.warnings[-1]


def test_a_request_is_rounded_up_to_the_unit():
    assert GpuRequest(gib=1.1).limits(defaults_of(Settings())) == {names.GPU_MEM: "2"}
    assert GpuRequest(gib=1.1).limits(defaults_of(Settings(share_unit_mib=256))) == {names.GPU_MEM: "5"}


@pytest.mark.parametrize(
    ("name", "value"),
    [("mode", "mps"), ("time_slices", 1), ("share_unit_mib", 1), ("node_selector", "a=b;c")],
)
def test_a_bad_value_is_named(name, value):
    with pytest.raises(InputError, match=f"gpuwright_{name}"):
        Settings.from_variables("gpu1", {f"gpuwright_{name}": value})
