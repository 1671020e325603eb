"""An update must not stop what runs in a workspace, unless the operator consents."""

import json
from dataclasses import replace

import pytest

from gpuwright.controller.steps.workspaces import plan as workspaces
from gpuwright.shared import names
from gpuwright.shared.changes import Change, Note
from gpuwright.shared.kube.actions import ApplyObjects
from gpuwright.shared.workspaces.actions import AwaitKeys
from tests.unit.builders import actions_of
from tests.unit.controller.steps.workspaces.test_plan import KEY, KINDS, OTHER_KEY, SSH, cluster, live


def of_an_older_release(monkeypatch, keys, replicas=1):
    with monkeypatch.context() as patch:
        patch.setattr(
            "gpuwright.controller.planning.own_image.reference", lambda _: "gpuwright.invalid/gpuwright:old"
        )
        objects = live(keys, replicas=replicas)
    objects[3]["data"]["an_old_module.py"] = "pass\n"
    return objects


def applied(planned):
    return {item["kind"]: item for one in actions_of(planned, ApplyObjects) for item in one.objects}


@pytest.mark.parametrize("keys", KINDS)
def test_an_upgrade_leaves_a_running_workspace_alone_and_says_so(monkeypatch, keys):
    (note,) = workspaces.plan(cluster(keys, of_an_older_release(monkeypatch, keys), consent=False))
    assert isinstance(note, Note)
    assert "dev is running, so its update waits" in note.text


def test_a_running_notebook_keeps_its_kernel_specs():
    before, after = ({"kind": "jupyter", "gpu_mem": size} for size in (2, 4))
    assert applied(workspaces.plan(cluster(after, live(before), consent=False))) == {}


@pytest.mark.parametrize(("replicas", "consent", "harms"), [(1, True, True), (0, False, False)])
def test_it_is_updated_with_consent_or_while_stopped(monkeypatch, replicas, consent, harms):
    objects = of_an_older_release(monkeypatch, SSH, replicas)
    planned = list(workspaces.plan(cluster(SSH, objects, consent=consent)))
    assert "Deployment" in applied(planned)
    assert planned[0].as_json()["needs_consent"] == harms


def test_keys_and_exposure_change_at_once_while_the_update_waits(monkeypatch):
    objects = of_an_older_release(monkeypatch, {**SSH, "expose": "NodePort"})
    edited = {**SSH, "keys": [OTHER_KEY], "gpu_mem": 8}
    planned = list(workspaces.plan(cluster(edited, objects, consent=False)))
    changed = applied(planned)
    assert changed.keys() == {"ConfigMap", "Service"}
    assert changed["Service"]["spec"]["type"] == "ClusterIP"
    data = changed["ConfigMap"]["data"]
    assert (data["authorized_keys"], data["an_old_module.py"]) == (f"{OTHER_KEY}\n", "pass\n")
    assert json.loads(data["workspace.json"])["spec"]["gpu_mem"] == 4
    assert KEY not in data["workspace.json"]
    assert actions_of(planned, AwaitKeys)[0].workspace.spec.keys == (OTHER_KEY,)

    afterwards = [changed.get(item["kind"], item) for item in objects]
    assert [type(one) for one in workspaces.plan(cluster(edited, afterwards, consent=False))] == [Note]


@pytest.mark.parametrize(("state", "updated"), [("running", False), ("waiting", True)])
def test_a_workspace_that_cannot_start_is_fixed_without_consent(state, updated):
    pod = {
        "metadata": {"namespace": "gpuwright", "labels": {names.WORKSPACE_LABEL: "dev"}},
        "spec": {"containers": [{"name": "workspace"}]},
        "status": {"containerStatuses": [{"name": "workspace", "state": {state: {}}}]},
    }
    world = replace(cluster(SSH, live({**SSH, "image": "typo"}), consent=False), pods=lambda: [pod])
    changes = [one for one in workspaces.plan(world) if isinstance(one, Change)]
    assert ("Deployment" in applied(changes)) == updated
    assert not any(change.consent_reason for change in changes)
