"""Planning kernels and workspaces."""

import json

import pytest

from gpuwright.controller.config.settings import Settings
from gpuwright.controller.planning import history, modes
from gpuwright.controller.planning.undo_scope import Scope
from gpuwright.controller.planning.workspace_defaults import defaults_of
from gpuwright.controller.steps import catalog
from gpuwright.controller.steps.gateway.step import GATEWAY
from gpuwright.controller.steps.workspaces import plan as workspaces
from gpuwright.controller.steps.workspaces import undo
from gpuwright.shared import names
from gpuwright.shared.changes import Disruption
from gpuwright.shared.errors import InputError
from gpuwright.shared.guest import hostkey
from gpuwright.shared.kube import drift
from gpuwright.shared.kube.actions import ApplyObjects, DeleteObjects
from gpuwright.shared.workspaces import gateway as gateway_objects
from gpuwright.shared.workspaces import placing, planning, users
from gpuwright.shared.workspaces.actions import AwaitKeys, AwaitWorkspaces, EnsureHome
from gpuwright.shared.workspaces.blueprint import BY_COMMAND, Blueprint
from gpuwright.shared.workspaces.workspace_settings import Workspace
from tests.unit.builders import actions_of, machine, node, world

KEY, OTHER_KEY = hostkey.public("ann"), hostkey.public("bob")
SSH = {"kind": "ssh", "keys": [KEY], "gpu_mem": 4}
KINDS = [SSH, {"kind": "jupyter"}, {"kind": "code-server", "root": True}]


def blueprint(keys, component="workspaces", **settings):
    return Blueprint("dev", Workspace(**keys), defaults_of(Settings(**settings)), component)


def live(keys, component="workspaces", replicas=1):
    made = blueprint(keys, component)
    *rest, deployment = planning.objects(made)
    deployment["spec"]["replicas"] = replicas
    return [*rest, deployment, made.item("Secret", data={"token": ""})]


def cluster(declared=None, objects=(), consent=True, **more):
    host = machine(
        settings={"workspaces": {"dev": declared} if declared else {}, "allow_disruption": consent}
    )
    return world(host, objects=list(objects), namespaces=["gpuwright"], **more)


def pod_of(made):
    return planning.objects(made)[-1]["spec"]["template"]["spec"]


def env_of(container):
    return {one["name"]: one.get("value") for one in container["env"]}


def kernel_configs(config_map):
    specs = {key: json.loads(text) for key, text in config_map["data"].items() if key.startswith("kernels.")}
    return {key.split(".")[1]: spec["metadata"]["process_proxy"]["config"] for key, spec in specs.items()}


def deleted(planned):
    return {item["kind"] for one in actions_of(planned, DeleteObjects) for item in one.objects}


@pytest.mark.parametrize("keys", KINDS)
@pytest.mark.parametrize("replicas", [0, 1])
def test_a_workspace_as_declared_plans_nothing_running_or_not(keys, replicas):
    assert list(workspaces.plan(cluster(keys, live(keys, replicas=replicas)))) == []


@pytest.mark.parametrize("keys", KINDS)
def test_the_users_container_has_no_api_token_and_its_account_reaches_no_other_deployment(keys):
    pod, role = pod_of(blueprint(keys)), planning.objects(blueprint(keys))[1]
    assert pod["automountServiceAccountToken"] is False
    assert "shareProcessNamespace" not in pod
    assert "api" not in [mount["name"] for mount in pod["containers"][0]["volumeMounts"]]
    assert role["rules"][0]["resourceNames"] == ["workspace-dev"]
    assert role["rules"][1:] == gateway_objects.RIGHTS * (keys["kind"] == "jupyter")


def test_a_new_key_needs_no_restart_and_is_seen_to_arrive():
    (change,) = workspaces.plan(cluster({**SSH, "keys": [OTHER_KEY]}, live(SSH)))
    assert [type(action) for action in change.actions] == [ApplyObjects, AwaitKeys]
    assert change.disruption == Disruption.NONE


@pytest.mark.parametrize(("replicas", "disruption"), [(1, Disruption.RESTART), (0, Disruption.NONE)])
def test_an_edit_restarts_only_a_workspace_that_runs(replicas, disruption):
    planned = list(workspaces.plan(cluster({**SSH, "gpu_mem": 6}, live(SSH, replicas=replicas))))
    assert planned[0].disruption == disruption
    assert len(actions_of(planned, AwaitWorkspaces)) == replicas
    assert actions_of(planned, ApplyObjects)[0].objects[-1]["spec"]["replicas"] == replicas


def test_apply_prunes_only_what_was_declared_and_claims_no_name_of_the_commands():
    assert "Deployment" in deleted(workspaces.plan(cluster(None, live(SSH))))
    assert list(workspaces.plan(cluster(None, live(SSH, BY_COMMAND)))) == []
    with pytest.raises(InputError, match="workspace delete dev"):
        list(workspaces.plan(cluster(SSH, live(SSH, BY_COMMAND))))


def rolled_back(before, after):
    entry = history.cluster_entry("run", catalog.plan_cluster(catalog.named("workspaces"), before).changes)
    return list(undo.plan(Scope("run", False), cluster(None, [*after, entry])))


def test_rollback_undoes_a_creation_an_edit_and_a_deletion():
    assert {"Deployment", "Secret"} <= deleted(rolled_back(cluster(SSH), live(SSH)))
    larger = {**SSH, "gpu_mem": 6}
    for planned in (
        rolled_back(cluster(larger, live(SSH)), live(larger)),
        rolled_back(cluster(None, live(SSH)), []),
    ):
        assert actions_of(planned, ApplyObjects)[0].objects[-1] == live(SSH)[-2]
        assert actions_of(planned, EnsureHome)[0].workspace.spec.gpu_mem == 4
        assert deleted(planned) == {"ConfigMap"}  # The journal's entry.


def test_remove_takes_every_workspace_and_says_that_homes_stay():
    (change,) = undo.plan(Scope(None, False), cluster(None, live(SSH, BY_COMMAND)))
    assert deleted([change]) == {item["kind"] for item in live(SSH)}
    assert "home stays" in change.warnings[0]


def test_variables_stay_data_and_a_secret_stays_out_of_the_diff():
    env = {"A": "$(HOME) $$", "EMPTY": "", "HF_TOKEN": "hunter2"}
    seen = env_of(pod_of(blueprint({**SSH, "env": env}))["containers"][0])
    assert (seen["A"], seen["EMPTY"]) == ("$$(HOME) $$$$", None)
    change, *_ = workspaces.plan(cluster({"kind": "jupyter", "env": env}))
    assert "HF_TOKEN" in change.diff
    assert "hunter2" not in change.diff


@pytest.mark.parametrize(
    ("gpu", "limits", "visible"),
    [
        ({"gpu_mem": 4}, {names.GPU_MEM: "4"}, None),
        ({"gpus": 2}, {names.WHOLE_GPU: "2"}, None),
        ({}, None, "void"),
    ],
)
def test_a_workspace_asks_for_a_share_cards_or_nothing(gpu, limits, visible):
    container = pod_of(blueprint({"kind": "code-server", **gpu}))["containers"][0]
    assert container["resources"].get("limits") == limits
    assert env_of(container).get("NVIDIA_VISIBLE_DEVICES") == visible


def test_a_notebooks_gpu_goes_to_its_kernels_which_mount_its_home_alone():
    kernels = {"a": {"cpu": 2, "cpu_limit": 2, "env": {"X": "1"}}, "b": {"gpus": 1}, "c": {}}
    keys = {"kind": "jupyter", "gpu_mem": 5, "gpu_model": "Tesla T4", "cpu": 3, "kernels": ["b", "a"]}
    made = blueprint(keys, kernels=kernels)
    server, own_gateway, _ = pod_of(made)["containers"]
    assert "limits" not in server["resources"]
    assert env_of(own_gateway)["EG_DEFAULT_KERNEL_NAME"] == "b"
    configs = kernel_configs(planning.objects(made)[3])
    assert list(configs) == ["b", "a"]
    for pod in (config["pod"] for config in configs.values()):
        assert pod["containers"][0]["resources"]["limits"] == {names.GPU_MEM: "5"}
        assert pod["nodeSelector"] == {names.MODEL_LABEL: "Tesla-T4"}
        assert pod["volumes"] == [
            {"name": "work", "persistentVolumeClaim": {"claimName": "workspace-dev"}},
            users.SHARED_MEMORY,
        ]


def test_an_edited_kernel_restarts_the_gateway_with_it():
    def objects(**kernel):
        return [
            drift.stamped(one)
            for one in gateway_objects.gateway_objects(defaults_of(Settings(kernels={"k": kernel})))
        ]

    host = machine(settings={"kernels": {"k": {"gpu_mem": 3}}})
    planned = list(GATEWAY.plan_cluster(world(host, objects=objects(gpu_mem=1), namespaces=["gpuwright"])))
    config_map, deployment = actions_of(planned, ApplyObjects)[0].objects
    assert kernel_configs(config_map)["k"]["pod"]["containers"][0]["resources"]["limits"] == {
        names.GPU_MEM: "3"
    }
    assert (deployment["kind"], planned[-1].disruption) == ("Deployment", Disruption.RESTART)


def test_orionx_is_asked_only_where_it_runs():
    keys = {"kind": "code-server", "orion": {"memory_mb": 5000, "ratio": 60}}
    with pytest.raises(InputError, match=r"no node offers virtaitech\.com/gpu"):
        list(workspaces.plan(cluster(keys)))
    planned = workspaces.plan(cluster(keys, nodes=[node("gpu1", allocatable={"virtaitech.com/gpu": "4"})]))
    pod = actions_of(planned, ApplyObjects)[0].objects[-1]["spec"]["template"]["spec"]
    asked = {name: value for name, value in env_of(pod["containers"][0]).items() if "ORION" in name and value}
    assert asked == {"ORION_GMEM": "5000", "ORION_RATIO": "60", "ORION_RESERVED": "1", "ORION_VGPU": "1"}
    assert pod["schedulerName"] == "orion-scheduler"


def exclusive(name, cards, model="A10", **spec):
    made = node(name, labels=modes.labels_for(Settings(mode="exclusive")) | {names.MODEL_LABEL: model})
    made["status"]["capacity"] = {names.WHOLE_GPU: str(cards)}
    return made | {"spec": spec}


def test_a_home_goes_to_the_open_node_with_the_most_room():
    nodes = [exclusive("closed", 8, unschedulable=True), exclusive("busy", 4), exclusive("free", 2)]
    nodes.append(exclusive("theirs", 8, taints=[{"key": "team", "effect": "NoSchedule"}]))
    holder = {"metadata": {"namespace": "a", "name": "b", "uid": "c"}, "spec": {"nodeName": "busy"}}
    holder["spec"]["containers"] = [{"resources": {"limits": {names.WHOLE_GPU: "3"}}}]

    def best(home_on=None, **keys):
        made = blueprint({"kind": "code-server", "gpus": 2, **keys})
        return placing.best_node(made, nodes, [holder], home_on)["metadata"]["name"]

    assert (best(), best(home_on="closed"), best(gpus=3)) == ("free", "closed", "busy")
    with pytest.raises(InputError, match="There are: A10"):
        best(gpu_model="H100")
    with pytest.raises(InputError, match="its home is on free"):
        best(home_on="free", gpus=3)
