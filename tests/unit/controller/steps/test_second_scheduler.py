import json
from dataclasses import replace

import pytest

from gpuwright.controller.config.inventory import model
from gpuwright.controller.config.settings import Settings
from gpuwright.controller.planning.undo_scope import Scope
from gpuwright.controller.steps import catalog
from gpuwright.controller.steps.extender import second_scheduler
from gpuwright.controller.steps.extender.step import EXTENDER
from gpuwright.controller.steps.labels import plan as labels
from gpuwright.shared import names
from gpuwright.shared.errors import InputError
from gpuwright.shared.kube.actions import ApplyObjects, DeleteObjects
from tests.unit.builders import actions_of, control_plane, machine, node, notes_of, objects_of, world

ON = {"second_scheduler": True}
MANAGED = {
    "gpuwright_kubeconfig": "k",
    "gpuwright_kube_context": "c",
    "gpuwright_image_registry": "r.example/a",
}


def rendered(version, **settings):
    *_, config_map, deployment = second_scheduler.objects(Settings(**settings), version)
    [config] = config_map["data"].values()
    return deployment["spec"]["template"]["spec"], json.loads(config)


@pytest.mark.parametrize(
    ("served", "tag", "api"),
    [
        ("v1.30.4-eks-a737599", "v1.30.4", "v1"),
        ("v1.24.17-gke.200", "v1.24.17", "v1beta3"),
        ("v1.22.4+x", "v1.22.4", "v1beta2"),
    ],
)
def test_the_scheduler_follows_the_clusters_version(served, tag, api):
    pod, config = rendered(served, scheduler_image="mirror.example:5000/kube-scheduler")
    assert pod["containers"][0]["image"] == f"mirror.example:5000/kube-scheduler:{tag}"
    assert config["apiVersion"].endswith(f"/{api}")


@pytest.mark.parametrize(
    ("image", "served", "cause"),
    [
        ("a/b", None, "Add a tag"),
        ("a/b:latest", "v1.30.1", "Add a tag"),
        ("a/b@sha256:" + "0" * 64, "v1.30.1", "Add a tag"),
        ("a/b:v1.31.0", "v1.30.1", "or the one before"),
        ("a/b:v1.28.0", "v1.30.1", "or the one before"),
        ("a/b", "v1.20.9", "1.21 and later"),
    ],
)
def test_an_image_that_cannot_work_is_refused(image, served, cause):
    with pytest.raises(InputError, match=cause):
        rendered(served, scheduler_image=image)


def test_without_a_registry_it_goes_where_our_image_is():
    assert "affinity" in rendered("v1.34.3")[0]
    assert "affinity" not in rendered("v1.34.3", image_registry="r.example/a")[0]


def test_the_control_plane_is_left_alone():
    assert catalog.plan_host(catalog.named("scheduler"), control_plane(settings=ON)).changes == []


def test_the_old_extenders_go_only_with_every_control_plane_at_hand():
    found = {"objects": objects_of("extender", Settings()), "version": "v1.34.3"}
    hosts = [control_plane(name, settings=ON) for name in ("cp1", "cp2")]
    for partial in (world(machine(settings=ON), **found), world(*hosts, selected=["cp1"], **found)):
        with pytest.raises(InputError, match="replaces that patch"):
            list(EXTENDER.plan_cluster(partial))
    (deletion,) = actions_of(EXTENDER.plan_cluster(world(*hosts, **found)), DeleteObjects)
    assert "DaemonSet" in [item["kind"] for item in deletion.objects]


def test_it_is_removed_without_a_control_plane():
    live = objects_of("extender", Settings(**ON), version="v1.34.3")
    (deletion,) = actions_of(
        catalog.named("extender").undo_cluster(Scope(None, False), world(machine(), objects=live)),
        DeleteObjects,
    )
    assert len(deletion.objects) == len(live)


def groups(**selectors):
    variables = {name: {**MANAGED, "gpuwright_node_selector": one} for name, one in selectors.items()}
    inventory = model.build({"all": list(selectors), "gpu": list(selectors)}, variables)
    nodes = [node("a", labels={"pool": "gpu", "zone": "1"}), node("b", labels={"pool": "gpu"}), node("c")]
    return replace(world(nodes=nodes), inventory=inventory)


@pytest.mark.parametrize("selector", ["pool=gpu,zone=1", " pool = gpu, zone=1 ", {"pool": "gpu", "zone": 1}])
def test_an_entry_with_a_selector_stands_for_its_nodes_and_is_no_host(selector):
    site = groups(pool=selector)
    assert (site.inventory.selected, site.inventory.limited) == ((), False)
    (applied,) = actions_of(labels.plan(site), ApplyObjects)
    assert applied.objects[0]["metadata"]["name"] == "a"
    assert applied.objects[0]["metadata"]["labels"][names.SHARE_LABEL] == "true"


def test_selectors_that_overlap_or_match_nothing_are_pointed_out():
    with pytest.raises(InputError, match="both the Node a"):
        list(labels.plan(groups(wide="pool=gpu", narrow="zone=1")))
    assert notes_of(labels.plan(groups(pool="pool=cpu"))) == [
        "No Node has the labels pool=cpu, so pool stands for none."
    ]


def test_nodes_without_a_login_need_a_registry():
    variables = {**MANAGED, "gpuwright_image_registry": None, "gpuwright_node_selector": "pool=gpu"}
    with pytest.raises(InputError, match="needs gpuwright_image_registry"):
        model.build({"all": ["pool"], "gpu": ["pool"]}, {"pool": variables})
