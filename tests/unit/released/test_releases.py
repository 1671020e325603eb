"""Each folder here holds a release's names, exit codes and JSON keys, and samples of what it stored."""

import base64
import dataclasses
import json
from pathlib import Path

import pytest

from gpuwright import InputError, api
from gpuwright.controller.autoscale import store
from gpuwright.controller.config.settings import Settings
from gpuwright.controller.formats import manifest
from gpuwright.controller.planning import history
from gpuwright.controller.planning.undo_scope import Scope
from gpuwright.controller.planning.workspace_defaults import defaults_of
from gpuwright.controller.steps import catalog
from gpuwright.engine import deploys
from gpuwright.host import journal
from gpuwright.shared.workspaces import status
from gpuwright.shared.workspaces.blueprint import Blueprint
from tests.unit.builders import control_plane, machine, world, written
from tests.unit.released import interface, outputs

RELEASES = sorted(Path(__file__).parent.glob("[0-9]*"))


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request):
    return request.param


def read(path):
    return json.loads(path.read_text())


def promised(release, name):
    return set((release / name).read_text().splitlines())


def test_no_name_has_gone(release):
    assert promised(release, "interface.txt") - interface.names() == set()


def test_each_command_keeps_its_exit_code_and_its_json(release):
    assert promised(release, "outputs.txt") - outputs.lines() == set()


def without_key(function, key):
    return lambda *given: {name: value for name, value in function(*given).items() if name != key}


def without_field(kind, name):
    """A class that takes the same arguments, and no longer shows that field."""
    names = [one.name for one in dataclasses.fields(kind)]
    smaller = dataclasses.make_dataclass(kind.__name__, [one for one in names if one != name])
    return lambda *given, **named: smaller(**without_key(vars, name)(kind(*given, **named)))


@pytest.mark.parametrize(
    ("damage", "command", "lost"),
    [
        (lambda patch: patch.delattr(api.Outcome, "ok"), None, "Outcome.ok"),
        (lambda patch: patch.delitem(api.Finding.__annotations__, "evidence"), None, "Finding.evidence"),
        (lambda patch: patch.delattr(deploys, "rollback"), None, "deploys.rollback requires ()"),
        (
            lambda patch: patch.setattr(
                api.Change, "as_json", without_key(api.Change.as_json, "needs_consent")
            ),
            "plan -i hosts.ini",
            "plan -i hosts.ini: $.changes[].needs_consent",
        ),
        (
            lambda patch: patch.setattr(status, "Status", without_field(status.Status, "declared")),
            "workspace list -i hosts.ini",
            "workspace list -i hosts.ini: $.workspaces[].declared",
        ),
        (
            lambda patch: patch.setattr(InputError, "exit_code", 1),
            "apply -i hosts.ini",
            "apply -i hosts.ini: exits with 2",
        ),
    ],
    ids=["Outcome.ok", "Finding.evidence", "deploys.rollback", "needs_consent", "declared", "exit code 2"],
)
def test_the_guard_notices_a_break(release, monkeypatch, damage, command, lost):
    def found():
        return outputs.lines([command]) if command else interface.names()

    assert lost in promised(release, "outputs.txt" if command else "interface.txt") & found()
    damage(monkeypatch)
    assert lost not in found()


@pytest.mark.parametrize(("host", "build"), [("control_plane", control_plane), ("worker", machine)])
def test_remove_restores_every_file_in_a_hosts_journal(release, host, build, monkeypatch):
    stored = [one for path in sorted((release / host).glob("journal/*")) for one in read(path)["files"]]
    before = {one["path"]: one["before"] and base64.b64decode(one["before"]) for one in stored}
    after = {one["path"]: base64.b64decode(one["after"]) for one in stored}
    monkeypatch.setattr(journal, "ROOT", str(release / host))
    surveyed = build(files=after, journal=journal.in_effect(), has_journal=True)
    plans = [catalog.plan_host(step, surveyed) for step in catalog.undo_steps(Scope(None, False))]
    assert written([change for plan in plans for change in plan.changes]) == before != {}


def test_the_clusters_journal_opens_whole(release):
    stored = read(release / "cluster_journal.json")
    entries = history.cluster_entries(world(machine(), objects=stored).cluster)
    records = [json.loads(one["data"]["entry.json"]) for one in stored]
    assert {one.step: one.found for one in entries} == {one["step"]: one["found"] for one in records} != {}


def test_a_workspaces_record_opens_whole(release):
    stored = read(release / "workspace.json")
    [(key, text)] = Blueprint.recorded_in(stored, defaults_of(Settings())).record().items()
    assert json.loads(text)["spec"] == json.loads(stored["data"][key])["spec"] != {}


def test_the_autoscalers_state_opens_whole(release):
    stored = read(release / "autoscale.json")
    found = {name: one.model_dump(exclude_unset=True) for name, one in store.parse([stored]).records.items()}
    assert found == json.loads(stored["data"]["state.json"])["machines"] != {}


def test_a_bundles_manifest_opens_whole(release):
    held = manifest.load(str(release)).manifest
    assert held.model_dump(mode="json", exclude_unset=True) == read(release / manifest.MANIFEST)
