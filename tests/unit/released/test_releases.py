"""Each folder here holds a release's names, and samples of what it stored. None is ever edited."""

import base64
import json
from pathlib import Path

import pytest

from gpuwright.autoscale import store
from gpuwright.bundle import manifest
from gpuwright.host import journal
from gpuwright.objects.workspace import Blueprint
from gpuwright.plan import history, steps, undo
from gpuwright.settings import Settings
from tests.unit.builders import control_plane, machine, world, written
from tests.unit.released import interface

RELEASES = sorted(Path(__file__).parent.glob("[0-9]*"))


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request):
    return request.param


def read(path):
    return json.loads(path.read_text())


def test_no_name_has_gone(release):
    assert set((release / "interface.txt").read_text().splitlines()) - set(interface.names()) == set()


@pytest.mark.parametrize(("host", "build"), [("control_plane", control_plane), ("worker", machine)])
def test_remove_restores_every_file_in_a_hosts_journal(release, host, build, monkeypatch):
    stored = [one for path in sorted((release / host).glob("journal/*")) for one in read(path)["files"]]
    before = {one["path"]: one["before"] and base64.b64decode(one["before"]) for one in stored}
    after = {one["path"]: base64.b64decode(one["after"]) for one in stored}
    monkeypatch.setattr(journal, "ROOT", str(release / host))
    surveyed = build(files=after, journal=journal.in_effect(), has_journal=True)
    plans = [steps.plan_host(step, surveyed) for step in undo.steps(undo.Scope(None, False))]
    assert written([change for plan in plans for change in plan.changes]) == before != {}


def test_the_clusters_journal_opens_whole(release):
    stored = read(release / "cluster_journal.json")
    entries = history.cluster_entries(world(machine(), objects=stored).cluster)
    records = [json.loads(one["data"]["entry.json"]) for one in stored]
    assert {one.step: one.found for one in entries} == {one["step"]: one["found"] for one in records} != {}


def test_a_workspaces_record_opens_whole(release):
    stored = read(release / "workspace.json")
    [(key, text)] = Blueprint.recorded_in(stored, Settings()).record().items()
    assert json.loads(text)["spec"] == json.loads(stored["data"][key])["spec"] != {}


def test_the_autoscalers_state_opens_whole(release):
    stored = read(release / "autoscale.json")
    found = {name: one.model_dump(exclude_unset=True) for name, one in store.parse([stored]).records.items()}
    assert found == json.loads(stored["data"]["state.json"])["machines"] != {}


def test_a_bundles_manifest_opens_whole(release):
    held = manifest.load(str(release)).manifest
    assert held.model_dump(mode="json", exclude_unset=True) == read(release / manifest.MANIFEST)
