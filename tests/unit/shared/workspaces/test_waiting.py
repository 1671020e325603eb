"""How long a workspace that does not run is waited for, and what is said about it."""

from types import SimpleNamespace

import pytest

from gpuwright.controller.config.settings import Settings
from gpuwright.controller.planning.workspace_defaults import defaults_of
from gpuwright.shared import names
from gpuwright.shared.errors import GpuwrightError
from gpuwright.shared.workspaces import waiting
from gpuwright.shared.workspaces.blueprint import Blueprint
from gpuwright.shared.workspaces.workspace_settings import Workspace
from tests.unit.builders import node

FULL = "0/3 nodes are available: 2 Insufficient aliyun.com/gpu-mem."
UNBOUND = "0/3 nodes are available: pod has unbound immediate PersistentVolumeClaims."
QUOTA = (
    'pods "workspace-dev-1" is forbidden: exceeded quota: team, requested: requests.aliyun.com/gpu-mem=4, '
    "used: requests.aliyun.com/gpu-mem=2, limited: requests.aliyun.com/gpu-mem=2"
)
POLICY = 'pods "workspace-dev-1" is forbidden: violates PodSecurity "restricted:latest": runAsUser=0'
READY = {"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}}


def unscheduled(message):
    condition = {"type": "PodScheduled", "status": "False", "message": message}
    return {"status": {"phase": "Pending", "conditions": [condition]}}


def pulling(message):
    state = {"name": "workspace", "state": {"waiting": {"reason": "ErrImagePull", "message": message}}}
    return {"spec": {"nodeName": "gpu1"}, "status": {"phase": "Pending", "containerStatuses": [state]}}


class Api:
    """Each workspace has its trouble for a minute, and then runs. A trouble is a pod, or a refusal's text."""

    def __init__(self, monkeypatch, cordoned=False, **troubles):
        self.now, self.cordoned, self.troubles = 0, cordoned, troubles
        clock = SimpleNamespace(monotonic=lambda: self.now, sleep=self.sleep)
        for module in ("gpuwright.shared.workspaces.waiting", "gpuwright.shared.polling"):
            monkeypatch.setattr(f"{module}.time", clock)
        self.blueprints = [
            Blueprint(name, Workspace(kind="jupyter"), defaults_of(Settings())) for name in troubles
        ]

    def sleep(self, _):
        self.now += 1

    def find(self, nodes, name):
        return [node(name) | {"spec": {"unschedulable": self.cordoned}}]

    def find_each(self, query):
        return [[item for blueprint in self.blueprints for item in self.objects(blueprint)]]

    def objects(self, blueprint):
        trouble = self.troubles[blueprint.name] if self.now < 60 else READY
        volume = blueprint.item("PersistentVolume", spec={"claimRef": {"namespace": "gpuwright"}})
        volume["metadata"]["annotations"] = {names.HOME_NODE: "gpu1"}
        deployment = blueprint.item("Deployment", spec={"template": {"metadata": {}}})
        if isinstance(trouble, str):
            failure = {
                "type": "ReplicaFailure",
                "status": "True",
                "reason": "FailedCreate",
                "message": trouble,
            }
            return [volume, deployment | {"status": {"conditions": [failure]}}]
        pod = blueprint.item("Pod", spec={}) | trouble
        pod["metadata"]["labels"]["app.kubernetes.io/name"] = blueprint.object_name
        pod["metadata"]["creationTimestamp"] = ""
        return [volume, deployment, pod]


@pytest.mark.parametrize(
    ("trouble", "said", "seconds"),
    [
        (unscheduled(FULL), "on gpu1, so it must run there.*Insufficient.*stays in line", 20),
        (QUOTA, "ResourceQuota team.*stays in line", 4),
        (POLICY, "violates PodSecurity", 4),
        (pulling("docker.io/library/typo:latest: not found"), "typo:latest: not found", 0),
    ],
)
def test_a_cause_that_waiting_will_not_fix_is_reported_soon(monkeypatch, trouble, said, seconds):
    api = Api(monkeypatch, dev=trouble)
    with pytest.raises(GpuwrightError, match=said):
        waiting.until_running(api, *api.blueprints)
    assert api.now == seconds


@pytest.mark.parametrize(
    ("trouble", "cordoned"),
    [(unscheduled(UNBOUND), False), (unscheduled(FULL), True), (pulling("unexpected EOF"), False)],
)
def test_a_binding_home_an_absent_node_or_a_broken_download_is_waited_for(monkeypatch, trouble, cordoned):
    api = Api(monkeypatch, cordoned, dev=trouble)
    waiting.until_running(api, *api.blueprints)
    assert api.now == 60


def test_apply_waits_for_all_at_once_and_notes_those_in_line(monkeypatch):
    api = Api(monkeypatch, ann=unscheduled(FULL), bob=unscheduled(FULL), cat=QUOTA, dan=READY)
    notes = waiting.until_running_or_in_line(api, api.blueprints)
    assert ([note.split()[2] for note in notes], api.now) == (["ann", "bob", "cat"], 20)


def test_apply_names_a_cordoned_home(monkeypatch):
    api = Api(monkeypatch, cordoned=True, ann=unscheduled(FULL))
    (note,) = waiting.until_running_or_in_line(api, api.blueprints)
    assert "Its home is on gpu1, which is cordoned." in note


def test_apply_fails_for_any_other_cause(monkeypatch):
    api = Api(monkeypatch, ann=unscheduled(FULL), bob=POLICY)
    with pytest.raises(GpuwrightError, match="bob is not running: Kubernetes refuses"):
        waiting.until_running_or_in_line(api, api.blueprints)
