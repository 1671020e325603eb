import json

import pytest

from gpuwright.controller.config.settings import Settings
from gpuwright.controller.planning.step import RenderInput
from gpuwright.controller.planning.workspace_defaults import defaults_of
from gpuwright.controller.steps import catalog
from gpuwright.shared.errors import InputError
from gpuwright.shared.kube import drift
from gpuwright.shared.workspaces import planning
from gpuwright.shared.workspaces.defaults import WorkspaceDefaults
from tests.unit.builders import objects_of


def read(patches, **more):
    given = {"patches": patches, **more}
    return Settings.from_variables("cp1", {f"gpuwright_{name}": value for name, value in given.items()})


def on_pod(name="gpuwright-extender", kind="DaemonSet", **spec):
    return {"kind": kind, "name": name, "merge": {"spec": {"template": {"spec": spec}}}}


def extender(*patches):
    return objects_of("extender", read(list(patches)))[-1]


def pod_of(workload):
    return workload["spec"]["template"]["spec"]


def test_containers_merge_by_name_null_deletes_and_other_lists_are_replaced():
    limited = {"name": "extender", "resources": {"limits": {"memory": "1Gi"}}}
    tolerations = [{"key": "a", "operator": "Exists"}]
    before = pod_of(extender())
    patch = on_pod(containers=[limited, {"name": "side"}], tolerations=tolerations, priorityClassName=None)
    after = pod_of(extender(patch))
    [ours] = before["containers"]
    assert after["containers"] == [
        ours | {"resources": ours["resources"] | limited["resources"]},
        {"name": "side"},
    ]
    assert after["tolerations"] == tolerations
    assert before.keys() - after.keys() == {"priorityClassName"}


def test_the_digest_covers_a_patch_so_that_taking_it_out_is_a_change():
    patched, plain = extender(on_pod(dnsPolicy="Default")), extender()
    assert drift.object_diff(plain, patched)
    assert drift.pods_differ(plain, patched)


def test_an_ini_inventorys_json_and_a_kind_in_lower_case_give_the_same():
    text = json.dumps([on_pod(kind="daemonset", dnsPolicy="Default")])
    assert objects_of("extender", read(text))[-1] == extender(on_pod(dnsPolicy="Default"))


@pytest.mark.parametrize(
    "merge",
    [
        {"metadata": {"name": "other"}},
        {"metadata": {"namespace": "default"}},
        {"metadata": {"labels": None}},
        {"metadata": "text"},
        {"spec": {"selector": {"matchLabels": {"app.kubernetes.io/name": "x"}}}},
        {"spec": {"template": None}},
    ],
)
def test_a_patch_cannot_hide_an_object_from_gpuwright(merge):
    with pytest.raises(InputError, match="DaemonSet/kube-system/gpuwright-extender changes or removes"):
        extender({"kind": "DaemonSet", "name": "gpuwright-extender", "merge": merge})


@pytest.mark.parametrize(
    ("patch", "said"),
    [
        (on_pod("gpuwright-extnder"), "a DaemonSet gpuwright-extnder. Those of that kind are: .*-extender"),
        (on_pod(kind="Ingress"), "`gpuwright render` shows them"),
        (on_pod("workspace-ann", "Deployment"), "Those of that kind are: gpuwright-gateway"),
    ],
)
def test_a_patch_that_matches_nothing_is_an_error(patch, said):
    with pytest.raises(InputError, match=said):
        catalog.check_patches(RenderInput(read([patch])))


def test_a_pattern_holds_for_workspaces_to_come_and_travels_with_their_defaults():
    patches = [on_pod("workspace-*", "Deployment", priorityClassName="low")]
    catalog.check_patches(RenderInput(read(patches)))
    book = {"kind": "jupyter", "cpu": 2}
    made = defaults_of(
        read(patches, workspaces={"ann": book}, kernels={"big": {"gpu_mem": 9, "memory": "8Gi"}})
    )
    sent = WorkspaceDefaults.model_validate_json(made.as_json())
    [here], [there] = (map(planning.objects, planning.declared(one)) for one in (made, sent))
    assert pod_of(here[-1])["priorityClassName"] == "low"
    assert there == here


def doubled(times):
    value = [0]
    for _ in range(times):
        value = [value, value]
    return value


@pytest.mark.parametrize(
    ("patches", "said"),
    [
        (on_pod(), "expected a list of patches"),
        ("[{", "expected a list of patches"),
        ([{"kind": "Service", "name": "x"}], "merge: field required"),
        ([{"kind": "Service", "name": "x", "patch": {}}], "no key 'patch'"),
        ([on_pod(bomb=doubled(40))], "up to 5,000 values"),
    ],
    ids=["one", "json", "no merge", "wrong key", "aliases"],
)
def test_a_bad_patch_is_named(patches, said):
    with pytest.raises(InputError, match=f"gpuwright_patches.*{said}"):
        read(patches)
