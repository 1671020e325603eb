from dataclasses import replace

import pytest

from gpuwright.controller.config.settings import Settings
from gpuwright.controller.doctor import isolation
from gpuwright.controller.planning.step import RenderInput
from gpuwright.controller.steps import catalog
from gpuwright.controller.steps.teams.step import TEAMS
from gpuwright.controller.steps.workspaces import plan as workspaces
from gpuwright.shared import names
from gpuwright.shared.errors import InputError
from gpuwright.shared.guest import hostkey
from gpuwright.shared.kube import drift, matching
from gpuwright.shared.kube.actions import ApplyObjects, DeleteObjects, PatchObject
from gpuwright.shared.teams import ownership
from gpuwright.shared.workspaces import planning
from gpuwright.shared.workspaces.blueprint import BY_COMMAND, Blueprint
from gpuwright.shared.workspaces.defaults import WorkspaceDefaults
from gpuwright.shared.workspaces.workspace_settings import Workspace
from tests.unit.builders import actions_of, defaults, machine, node, notes_of, objects_of, world

KEY = hostkey.public("ann")
GROUP = {
    "teams": {
        "vision": {"members": ["ann", "j.smith", "J.Smith@x.org"], "gpu_mem": 28},
        "speech": {"members": "cat, j.smith", "gpu_mem": "14 GiB"},
    },
    "people": {"ann": {"keys": KEY}},
    "datasets": {"faces": {"host_path": "/srv/faces/", "teams": "vision"}, "words": {"nfs": "nas:/words"}},
}


def cluster(settings=GROUP, **more):
    nodes = [node("gpu1", labels={"kubernetes.io/hostname": "gpu1", names.MODEL_LABEL: "T4"})]
    return world(machine(settings=settings), **{"nodes": nodes, **more})


def owned(user="ann", group=GROUP, **keys):
    return Blueprint.of("dev", Workspace(**{"kind": "ssh", "user": user, **keys}), defaults(**group))


def titles(planned, kind):
    return [drift.title(item) for action in actions_of(planned, kind) for item in action.objects]


def test_without_teams_there_is_nothing_to_plan_and_no_object_mentions_them():
    assert list(TEAMS.plan_cluster(cluster({}))) == []
    given = RenderInput(Settings(workspaces={"dev": {"kind": "ssh", "keys": [KEY]}}))
    text = str([step.render(given) for step in catalog.STEPS])
    assert not [word for word in ("--teams", names.USER, "notices", names.TEAMS) if word in text]


@pytest.mark.parametrize("second", [False, True])
def test_with_teams_the_extender_reads_the_quotas_and_is_asked_about_whole_cards(second):
    text = str(objects_of("extender", Settings(**GROUP, second_scheduler=second), version="v1.34.3"))
    assert "--teams" in text
    assert names.TEAMS in text
    assert (names.WHOLE_GPU in text) == second


def test_taking_the_teams_out_deletes_no_namespace_and_no_claim_with_data():
    made = [
        item for action in actions_of(TEAMS.plan_cluster(cluster()), ApplyObjects) for item in action.objects
    ]
    ours = [item for item in made if "labels" in item["metadata"]]
    assert len(made) - len(ours) == 2
    deleted = titles(TEAMS.plan_cluster(cluster({}, objects=ours)), DeleteObjects)
    kept = {drift.title(item) for item in made} - set(deleted)
    assert {title.rpartition("/")[2] for title in kept} == {
        "gpuwright",
        "team-vision",
        "team-speech",
        names.QUEUE,
    }
    volumes = [item for item in made if item["kind"] == "PersistentVolume"]
    assert {volume["spec"]["persistentVolumeReclaimPolicy"] for volume in volumes} == {"Retain"}


def test_a_claim_that_a_pod_uses_is_left_for_later():
    live = objects_of("teams", Settings(**GROUP))
    pod = planning.objects(owned())[-1]["spec"]["template"]
    pod["metadata"]["namespace"] = "team-vision"
    after = cluster({**GROUP, "datasets": {}}, objects=live)
    for pods, claims in (([], 1), ([pod], 0)):
        deleted = titles(TEAMS.plan_cluster(replace(after, pods=lambda: pods)), DeleteObjects)  # noqa: B023
        assert sum(title.startswith("PersistentVolumeClaim/") for title in deleted) == claims


@pytest.mark.parametrize(
    ("user", "mounted"),
    [
        ("ann", {"/data/faces": True, "/data/words": True, "/team": None}),
        ("cat", {"/data/words": True, "/team": None}),
    ],
)
def test_a_team_gets_its_own_datasets_read_only(user, mounted):
    [main, *_] = planning.objects(owned(user))[-1]["spec"]["template"]["spec"]["containers"]
    paths = {one["mountPath"]: one.get("readOnly") for one in main["volumeMounts"]}
    assert {path: paths[path] for path in paths if path.startswith(("/data", "/team"))} == mounted


def test_only_a_persons_own_pods_may_reach_more_than_the_login_port():
    members = GROUP["teams"]["vision"]["members"]
    items = [
        one
        for one in objects_of("teams", Settings(**GROUP))
        if one["metadata"].get("namespace") == "team-vision"
    ]
    items += [
        one
        for n, user in enumerate(members)
        for one in planning.objects(replace(owned(user, team="vision"), name=f"w{n}"))
    ]
    policies = [one["spec"] for one in items if one["kind"] == "NetworkPolicy"]
    pods = [one["spec"]["template"]["metadata"]["labels"] for one in items if one["kind"] == "Deployment"]
    for target in pods:
        rules = [
            rule
            for one in policies
            if matching.selects(one["podSelector"], target)
            for rule in one["ingress"]
        ]
        assert [rule["ports"][0]["port"] for rule in rules if "from" not in rule] == ["login"]
        peers = [rule["from"][0]["podSelector"] for rule in rules if "from" in rule]
        assert [one for one in pods if any(matching.selects(peer, one) for peer in peers)] == [target]


@pytest.mark.parametrize(
    ("images", "said"),
    [
        (["flannel/flannel:v0.28"], "is Flannel"),
        ([], "No DaemonSet"),
        (["flannel/flannel", "calico/node:v3"], ""),
    ],
)
def test_doctor_says_when_policies_are_not_enforced(images, said):
    found = list(isolation.findings(cluster(daemon_sets=[{"pods": 1, "images": images}])))
    assert [said in one.evidence for one in found] == [True] * bool(said)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"user": "Ann"}, "Did you mean ann"),
        ({"user": "j.smith"}, "in the teams vision and speech"),
        ({"user": "ann", "team": "speech"}, "not in the team speech"),
        ({"user": "ann", "team": "sound"}, "no team sound"),
    ],
)
def test_an_unclear_owner_is_refused(keys, message):
    with pytest.raises(InputError, match=message):
        owned(**keys)


def test_a_workspace_made_by_the_command_follows_its_owners_keys():
    live = planning.objects(replace(owned(keys=[hostkey.public("laptop")]), component=BY_COMMAND))
    assert list(workspaces.plan(cluster(objects=live))) == []
    planned = list(workspaces.plan(cluster({"teams": {"speech": GROUP["teams"]["speech"]}}, objects=live)))
    assert [one.patch for one in actions_of(planned, PatchObject)] == [{"data": {"authorized_keys": ""}}]
    assert "no longer in the team vision" in notes_of(planned)[0]


@pytest.mark.parametrize(
    ("space", "user", "message"),
    [("gpuwright", None, "namespace gpuwright"), ("team-vision", "j.smith", "belongs to j.smith")],
)
def test_a_declared_workspace_gets_no_home_but_its_owners(space, user, message):
    about = {"name": "workspace-dev", "namespace": space, "labels": {names.WORKSPACE_LABEL: "dev"}}
    claim = {"kind": "PersistentVolumeClaim", "metadata": ownership.marked(about, user), "spec": {}}
    declared = cluster({**GROUP, "workspaces": {"dev": {"kind": "ssh", "user": "ann"}}})
    with pytest.raises(InputError, match=message):
        list(workspaces.plan(replace(declared, homes=lambda: [claim])))


def test_a_profile_gives_the_keys_that_a_workspace_leaves_out():
    profiles = {"small": {"kind": "ssh", "gpu_mem": 4, "gpu_percent": 30, "env": {"A": 1}}}
    declared = {"dev": {"profile": "small", "user": "ann", "gpus": 1, "env": {"B": 2}}}
    site = defaults(**GROUP, profiles=profiles, workspaces=declared)
    dev = site.workspaces["dev"]
    assert (dev.kind, dev.gpus, dev.gpu_mem, dev.gpu_percent, dev.env) == (
        "ssh",
        1,
        None,
        None,
        {"A": "1", "B": "2"},
    )
    assert WorkspaceDefaults.model_validate_json(site.as_json()).workspaces == site.workspaces


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"teams": {"vision": {"members": ["ann"]}}}, "vision.gpu_mem: field required"),
        ({"teams": {"Vision": {"gpu_mem": 1}}}, "lower-case"),
        ({"teams": {"a": {"gpu_mem": -1}}}, "a number of GiB"),
        ({"teams": {"a": {"gpu_mem": 1, "members": [False]}}}, "in quotes"),
        ({"teams": {"a": {"gpu_mem": 1, "member": ["x"]}}}, "the nearest is members"),
        ({"datasets": {"a": {"nfs": "/export"}}}, "nas:/export/data"),
        ({"datasets": {"a": {}}}, "exactly one"),
        ({"workspaces": {"a": {"profile": "big"}}}, "no profile big"),
    ],
)
def test_a_bad_setting_is_named(variables, message):
    with pytest.raises(InputError, match=message):
        Settings.from_variables("all", {f"gpuwright_{name}": value for name, value in variables.items()})
