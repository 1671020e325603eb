"""Commands that meet on one workspace, or find it half made."""

import copy
import itertools
import subprocess

import pytest

from gpuwright.shared import names
from gpuwright.shared.changes import WorkspaceState
from gpuwright.shared.errors import GpuwrightError, InputError
from gpuwright.shared.kube.client import KubeClient
from gpuwright.shared.kube.lease import Holder, Lease
from gpuwright.shared.workspaces import homes, lease
from gpuwright.shared.workspaces.manager import Manager
from gpuwright.shared.workspaces.updates import state_of
from gpuwright.shared.workspaces.workspace_settings import Workspace
from tests.unit.builders import defaults
from tests.unit.controller.steps.workspaces.test_plan import SSH, blueprint, exclusive
from tests.unit.controller.steps.workspaces.test_surroundings import CLASS

SPEC = Workspace(**{**SSH, "gpu_mem": None, "gpus": 1})
WHOLE = {"ServiceAccount", "Role", "RoleBinding", "ConfigMap", "Service", "Secret", "Deployment"}
HOME = {"PersistentVolume", "PersistentVolumeClaim"}


class Api(KubeClient):
    """Stores objects, and runs no controller."""

    def __init__(self):
        self.stored, self.uids = {}, itertools.count()
        for name in ("gpu1", "gpu2"):
            node = exclusive(name, 1) | {"kind": "Node"}
            node["metadata"]["labels"]["kubernetes.io/hostname"] = name
            self.create(node)

    def find_each(self, *queries):
        return [self.matching(query) for query in queries]

    def matching(self, query):
        workspace = query.labels.partition("=")[2]
        return [
            copy.deepcopy(item)
            for (kind, own), item in self.stored.items()
            if {f"{kind.lower()}s", f"{kind.lower()}es"} & set(query.kinds.split(","))
            and query.name in ("", own)
            and workspace in ("", item["metadata"].get("labels", {}).get(names.WORKSPACE_LABEL))
        ]

    def create(self, item):
        assert (item["kind"], item["metadata"]["name"]) not in self.stored
        self.apply([item])

    def apply(self, items):
        for item in copy.deepcopy(items):
            key = item["kind"], item["metadata"]["name"]
            item["metadata"]["uid"] = (
                self.stored[key]["metadata"]["uid"] if key in self.stored else next(self.uids)
            )
            item["metadata"]["resourceVersion"] = "1"
            if "stringData" in item:
                item["data"] = item.pop("stringData")
            self.stored[key] = item

    def patch(self, item, patch):
        self.stored[item["kind"], item["metadata"]["name"]]["spec"] |= patch["spec"]

    def delete(self, items):
        for item in items:
            self.stored.pop((item["kind"], item["metadata"]["name"]), None)

    def replace(self, item):
        self.apply([item])

    secret_data = output_of = None

    def kinds(self):
        return {kind for kind, _ in self.stored} - {"Node", "Namespace"}


@pytest.fixture
def api():
    return Api()


def locks(api, run="ours"):
    return lease.WorkspaceLocks(api, run, defaults())


def create(api, name="ann", spec=SPEC):
    return Manager(api, defaults()).create(name, spec, (), wait=False)


def test_the_second_of_two_creations_waits_and_then_says_that_it_exists(api, monkeypatch):
    other = locks(api, "theirs").held("gpuwright", "ann")
    other.__enter__()

    def they_finish(_):
        other.__exit__(None, None, None)
        create(api)

    monkeypatch.setattr("gpuwright.shared.polling.time.sleep", they_finish)
    with pytest.raises(InputError, match="There is a workspace ann already"):
        create(api)
    assert api.kinds() == WHOLE | HOME


@pytest.mark.parametrize(
    "command",
    [
        lambda manager: manager.create("ann", SPEC, (), wait=False),
        lambda manager: manager.start("ann", wait=False),
        lambda manager: manager.stop("ann"),
        lambda manager: manager.set_keys("ann", [], ()),
        lambda manager: manager.delete("ann", data=True),
        lambda manager: (
            locks(manager.cluster).held_unchanged(WorkspaceState("gpuwright", "ann", None, False)).__enter__()
        ),
    ],
    ids=["create", "start", "stop", "keys", "delete", "apply"],
)
def test_nothing_changes_a_workspace_that_another_command_holds(api, monkeypatch, command):
    create(api)
    monkeypatch.setattr(lease, "_PATIENCE_SECONDS", -1)
    with locks(api, "theirs").held("gpuwright", "ann"):
        before = copy.deepcopy(api.stored)
        with pytest.raises(GpuwrightError, match=r"The workspace ann: another run holds the lock \(theirs"):
            command(Manager(api, defaults()))
        assert api.stored == before
        create(api, "bob")


def test_a_killed_command_does_not_hold_up_the_next(api):
    with subprocess.Popen(["true"]) as killed:
        pass
    theirs = Lease("gpuwright-workspace.gpuwright.ann", "kube-system", "")
    theirs.take(api, Holder.of("theirs", killed.pid), 600)
    create(api)
    assert api.kinds() == WHOLE | HOME


def test_apply_does_not_update_a_workspace_that_was_started_since_its_plan(api):
    create(api, spec=SPEC.model_copy(update={"stopped": True}))
    manager = Manager(api, defaults())
    seen = state_of("gpuwright", "ann", manager.parts("ann"))
    with locks(api).held_unchanged(seen):
        assert "Lease" in api.kinds()
    manager.start("ann", wait=False)
    with pytest.raises(GpuwrightError, match="since the plan"), locks(api).held_unchanged(seen):
        pass


@pytest.mark.parametrize("kind", sorted(WHOLE - {"ConfigMap"} | {"PersistentVolumeClaim"}))
def test_start_makes_what_is_missing(api, kind):
    create(api)
    del api.stored[kind, "workspace-ann"]
    Manager(api, defaults()).start("ann", wait=False)
    assert api.kinds() == WHOLE | HOME


def test_a_workspace_without_its_record_is_shown_as_failing_and_can_be_created_again(api):
    create(api)
    for kind in ("ConfigMap", "Service", "Secret"):
        del api.stored[kind, "workspace-ann"]
    manager = Manager(api, defaults())
    assert manager.statuses()[0].state == "failing"
    with pytest.raises(InputError, match=r"no ConfigMap and no Service.*workspace create ann"):
        manager.start("ann", wait=False)
    create(api)
    assert api.kinds() == WHOLE | HOME


def test_homes_that_are_made_together_do_not_count_on_the_same_card(api):
    said = create(api, "ann") + create(api, "bob")
    nodes = [volume["metadata"]["annotations"][names.HOME_NODE] for volume in api.find("persistentvolumes")]
    assert sorted(nodes) == ["gpu1", "gpu2"]
    assert "can run only there" in said[0]


def test_a_home_from_a_storage_class_is_checked_against_the_nodes_without_a_list_of_pods(api, monkeypatch):
    api.create(CLASS)
    monkeypatch.setattr(api, "nodes_and_pods", None)
    homes.ensure(api, blueprint({**SSH, "gpu_mem": None, "gpus": 1}))
    assert [one["spec"]["storageClassName"] for one in api.find("persistentvolumeclaims")] == ["disks"]
    with pytest.raises(InputError, match="2 "):
        homes.ensure(api, blueprint({**SSH, "gpu_mem": None, "gpus": 2}))
