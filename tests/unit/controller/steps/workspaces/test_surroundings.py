"""How a workspace's plan follows its keys, the cluster's storage, its nodes and its security policy."""

from dataclasses import replace

import pytest

from gpuwright.controller.steps.workspaces import plan as workspaces
from gpuwright.shared import names
from gpuwright.shared.changes import Change, Note
from gpuwright.shared.workspaces import placing, planning
from gpuwright.shared.workspaces.actions import AwaitWorkspaces, EnsureHome
from gpuwright.shared.workspaces.home_state import FS_GROUP
from tests.unit.builders import actions_of, machine, world
from tests.unit.controller.steps.workspaces.test_plan import (
    KINDS,
    SSH,
    blueprint,
    cluster,
    exclusive,
    kernel_configs,
    live,
    pod_of,
)
from tests.unit.controller.steps.workspaces.test_updates import applied, of_an_older_release

DEFAULT = {"storageclass.kubernetes.io/is-default-class": "true"}
CLASS = {
    "kind": "StorageClass",
    "metadata": {"name": "disks", "creationTimestamp": "", "annotations": DEFAULT},
}
RESTRICTED = {
    "kind": "Namespace",
    "metadata": {"name": "gpuwright", "labels": {"pod-security.kubernetes.io/enforce": "restricted"}},
}
NOTEBOOK = {"kind": "jupyter", "gpus": 2}


def claim(**annotations):
    about = {"name": "workspace-dev", "annotations": annotations}
    return {"kind": "PersistentVolumeClaim", "metadata": about, "spec": {"volumeName": "disk"}}


def plan(keys, homes=(), objects=(), pods=(), **more):
    return list(
        workspaces.plan(replace(cluster(keys, objects, **more), homes=lambda: homes, pods=lambda: pods))
    )


def planned_pod(planned):
    return applied(planned)["Deployment"]["spec"]["template"]["spec"]


def notes(planned):
    return " ".join(one.text for one in planned if isinstance(one, Note))


def test_every_workspace_is_made_before_any_is_waited_for():
    host = machine(settings={"workspaces": {"ann": SSH, "bob": SSH, "off": {**SSH, "stopped": True}}})
    planned = workspaces.plan(world(host, namespaces=["gpuwright"]))
    *made, last = [one for one in planned if isinstance(one, Change)]
    assert [applied([one])["Deployment"]["spec"]["replicas"] for one in made] == [1, 1, 0]
    assert not actions_of(made, AwaitWorkspaces)
    assert [one.name for one in last.actions[0].workspaces] == ["ann", "bob"]


@pytest.mark.parametrize(
    ("before", "replicas", "after", "consent", "outcome"),
    [
        (False, 1, True, True, 0),
        (False, 1, True, False, None),
        (True, 0, False, False, 1),
        (True, 1, True, True, None),
    ],
    ids=["stops", "needs consent", "starts", "its user has started it"],
)
def test_the_key_stopped_acts_when_it_changes(before, replicas, after, consent, outcome):
    objects = live({**SSH, "stopped": before}, replicas=replicas)
    planned = plan({**SSH, "stopped": after}, objects=objects, consent=consent)
    assert applied(planned).get("Deployment", {"spec": {}})["spec"].get("replicas") == outcome
    assert any(one.consent_reason for one in planned if isinstance(one, Change)) == (outcome == 0)


def test_a_new_home_that_is_a_folder_is_warned_of():
    assert "can run only there" in notes(plan(SSH))
    assert notes(plan(SSH, [CLASS])) == ""


def test_an_unchanged_request_that_no_longer_fits_is_noted_and_not_refused(monkeypatch):
    keys = {"kind": "code-server", "gpus": 2}
    planned = plan(keys, objects=of_an_older_release(monkeypatch, keys, 0), nodes=[exclusive("gpu1", 1)])
    assert "more than its nodes offer" in notes(planned)
    assert "Deployment" in applied(planned)
    assert not actions_of(planned, EnsureHome)


def test_a_notebook_keeps_off_nodes_where_its_kernel_never_fits_and_prefers_one_with_room():
    nodes = [exclusive("small", 1), exclusive("busy", 4), exclusive("free", 2)]
    holder = {"metadata": {"namespace": "a", "name": "b", "uid": "c"}, "spec": {"nodeName": "busy"}}
    holder["spec"]["containers"] = [{"resources": {"limits": {names.WHOLE_GPU: "3"}}}]
    planned = plan(NOTEBOOK, [CLASS], pods=[holder], nodes=nodes)
    affinity = planned_pod(planned)["affinity"]["nodeAffinity"]
    (term,) = affinity["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"]
    assert term["matchFields"] == [{"key": "metadata.name", "operator": "NotIn", "values": ["small"]}]
    (wish,) = affinity["preferredDuringSchedulingIgnoredDuringExecution"]
    assert wish["preference"]["matchFields"][0]["values"] == ["free"]

    # Once it runs, neither the choice nor a change in load counts as drift.
    objects = [applied(planned).get(item["kind"], item) for item in live(NOTEBOOK)]
    assert plan(NOTEBOOK, [CLASS, claim()], objects, nodes=nodes) == []


def test_a_notebook_may_go_to_a_small_node_if_its_volume_may_be_there():
    local = {
        "kind": "PersistentVolume",
        "metadata": {"name": "disk"},
        "spec": {"nodeAffinity": {"required": {}}},
    }
    planned = plan(NOTEBOOK, [CLASS, claim(), local], nodes=[exclusive("small", 1), exclusive("large", 2)])
    required = planned_pod(planned)["affinity"]["nodeAffinity"][
        "requiredDuringSchedulingIgnoredDuringExecution"
    ]
    assert "small" not in str(required)


@pytest.mark.parametrize("kind", ["ssh", "jupyter", "code-server"])
@pytest.mark.parametrize(
    ("homes", "root", "fs_group"),
    [
        ([CLASS], True, None),
        ([CLASS, RESTRICTED], False, 100),
        ([CLASS, claim(**{FS_GROUP: "true"})], False, 100),
        ([CLASS, RESTRICTED, claim()], False, None),
    ],
    ids=["usual", "restricted", "once restricted", "a home in use"],
)
def test_root_or_fs_group_opens_the_home(kind, homes, root, fs_group):
    pod = planned_pod(plan(SSH if kind == "ssh" else {"kind": kind}, homes))
    contexts = [one["securityContext"] for one in pod["initContainers"] + pod["containers"]]
    confined = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
    assert any(context != confined for context in contexts) == root
    assert pod["securityContext"].get("fsGroup") == fs_group


@pytest.mark.parametrize("keys", KINDS)
def test_every_container_meets_a_quota_on_cpu_and_memory(keys):
    pod = pod_of(blueprint(keys, default_cpu_limit=4, default_memory_limit="8Gi"))
    for container in pod["initContainers"] + pod["containers"]:
        assert all(
            {"cpu", "memory"} <= container["resources"][part].keys() for part in ("requests", "limits")
        )


def test_the_sites_tolerations_and_pull_secrets_count():
    made = blueprint(
        {"kind": "code-server", "gpus": 1}, tolerations=["sku=gpu:NoSchedule"], image_pull_secrets=["a"]
    )
    assert pod_of(made)["imagePullSecrets"] == [{"name": "a"}]
    assert "sku" in [one["key"] for one in pod_of(made)["tolerations"]]
    nodes = [
        exclusive(value, cards, taints=[{"key": "sku", "value": value, "effect": "NoSchedule"}])
        for value, cards in (("other", 8), ("gpu", 1))
    ]
    assert placing.best_node(made, nodes, [])["metadata"]["name"] == "gpu"


def test_the_entry_point_runs_only_when_asked_for():
    plain, through = (
        pod_of(blueprint({**SSH, **keys}))["containers"][0] for keys in ({}, {"entrypoint": True})
    )
    assert (through["args"], "command" in through, "args" in plain) == (plain["command"], False, False)


def test_pytorch_is_the_image_of_a_shell_and_of_a_notebooks_kernel():
    shell, notebook = (
        blueprint({**SSH, "image": "pytorch"}),
        blueprint({"kind": "jupyter", "image": "pytorch"}),
    )
    settings = shell.settings
    assert pod_of(shell)["containers"][0]["image"] == settings.pytorch_image
    assert pod_of(notebook)["containers"][0]["image"] == settings.jupyter_image
    (kernel,) = kernel_configs(planning.objects(notebook)[3]).values()
    assert kernel["pod"]["containers"][0]["image"] == settings.pytorch_image
