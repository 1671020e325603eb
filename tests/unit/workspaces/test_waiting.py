"""How long a workspace that has no node is waited for."""

import itertools
from types import SimpleNamespace

import pytest

from gpuwright import names
from gpuwright.errors import GpuwrightError
from gpuwright.objects.workspace import Blueprint
from gpuwright.settings import Settings
from gpuwright.settings.workspaces import Workspace
from gpuwright.workspaces import waiting
from tests.unit.builders import node

FULL = "0/3 nodes are available: 2 Insufficient aliyun.com/gpu-mem."
UNBOUND = "0/3 nodes are available: pod has unbound immediate PersistentVolumeClaims."


def wait(monkeypatch, message, cordoned=False):
    """The pod is turned down with this message for a minute, and then runs."""
    clock = SimpleNamespace(now=0)
    fake_time = SimpleNamespace(monotonic=lambda: clock.now, sleep=lambda _: None)
    for module in ("gpuwright.workspaces.waiting", "gpuwright.cluster"):
        monkeypatch.setattr(f"{module}.time", fake_time)
    ticks = itertools.count(0, 5)

    def get(kind, *_):
        if kind == "node":
            return [node("gpu1") | {"spec": {"unschedulable": cordoned}}]
        clock.now = next(ticks)
        refused = {"type": "PodScheduled", "status": "False", "message": message}
        condition = refused if clock.now < 60 else {"type": "Ready", "status": "True"}
        status = {"phase": "Pending", "conditions": [condition]}
        return [{"metadata": {"creationTimestamp": ""}, "spec": {}, "status": status}]

    volume = {"metadata": {"annotations": {names.HOME_NODE: "gpu1"}}}
    cluster = SimpleNamespace(get=get, get_each=lambda *_: [[], [volume]])
    waiting.until_running(cluster, Blueprint("dev", Workspace(kind="jupyter"), Settings()), None)
    return clock.now


def test_a_lack_of_room_is_reported_soon(monkeypatch):
    with pytest.raises(GpuwrightError, match=r"(?s)Insufficient.*stays in line"):
        wait(monkeypatch, FULL)


@pytest.mark.parametrize(("message", "cordoned"), [(UNBOUND, False), (FULL, True)])
def test_a_home_that_is_being_bound_or_whose_node_is_away_is_waited_for(monkeypatch, message, cordoned):
    assert wait(monkeypatch, message, cordoned) == 60
