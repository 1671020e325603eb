import json

import pytest

from gpuwright.controller.distributions.kubeadm import scheduler
from gpuwright.controller.formats.edits.scheduler import SCHEDULER_CONFIG
from gpuwright.controller.planning.model import (
    ForgetJournal,
    GuardedEdit,
    InstallPackages,
    PurgePackages,
    Record,
    UnloadImages,
)
from gpuwright.controller.planning.survey import TOOLKIT_PACKAGES
from gpuwright.controller.planning.undo_scope import Scope, last_run
from gpuwright.controller.steps import catalog
from gpuwright.controller.steps.images import undo as images_undo
from gpuwright.controller.steps.runtime import plan as runtime
from gpuwright.controller.steps.runtime import undo as runtime_undo
from gpuwright.controller.steps.toolkit import undo as toolkit_undo
from gpuwright.host.files import encode
from gpuwright.shared.changes import Disruption
from gpuwright.shared.errors import GpuwrightError
from tests.unit.builders import (
    CONFIG_TOML,
    CONTAINERD,
    DAEMON_JSON,
    DOCKER,
    KUBELET,
    MANIFEST,
    SCHEDULER,
    actions_of,
    changes_of,
    container,
    control_plane,
    installed,
    machine,
    notes_of,
    written,
)

REMOVE, ROLLBACK = Scope(None, False), Scope("run-2", False)
ON_DOCKER = {"kubelet": {**KUBELET, "endpoint": "dockershim"}, "containerd": None}
SITE = b'{\n    "data-root": "/srv/d"\n}\n'


def entry(step, number=1, run="run-2", **fields):
    return {"number": number, "run": run, "step": step, "summary": step, "files": [], **fields}


def applied(step, planned):
    """Return the journal and the files that these changes leave on a host."""
    planned, journal = list(planned), []
    for number, action in enumerate(actions_of(planned, GuardedEdit), 1):
        records = [
            {"path": one.path, "before": encode(one.before), "after": encode(one.after), "folders": []}
            for one in action.files
        ]
        journal.append(entry(step, number, files=records, daemon=action.daemon))
    return {"journal": journal, "files": written(planned)}


def docker_applied(**facts):
    return applied("runtime", runtime.plan(machine(files={DAEMON_JSON: SITE}, **ON_DOCKER, **facts)))


def with_toolkit(before=None, **facts):
    journal = [entry("toolkit", packages=before or dict.fromkeys(TOOLKIT_PACKAGES))]
    return machine(**{"journal": journal, "has_journal": True, "packages": installed("1.20.2-1"), **facts})


def test_steps_run_backwards_with_configuration_before_packages():
    order = [step.name for step in catalog.undo_steps(REMOVE)]
    assert (
        order.index("scheduler") < order.index("extender") < order.index("runtime") < order.index("toolkit")
    )


def test_the_last_run_is_the_newest_on_any_host():
    fleet = [machine(journal=[entry("images", run=run)]) for run in ("run-2", "run-3", "run-1")]
    assert (last_run(fleet, None), last_run([machine()], None)) == ("run-3", None)


@pytest.mark.parametrize("scope", [REMOVE, ROLLBACK])
def test_files_return_to_their_original_bytes(scope):
    host = machine(**applied("runtime", runtime.plan(machine())))
    assert written(runtime_undo.plan(scope, host)) == {DAEMON_JSON: None, CONFIG_TOML: b"version = 2\n"}


def test_a_rollback_leaves_other_runs_alone():
    host = machine(**applied("runtime", runtime.plan(machine())))
    assert list(runtime_undo.plan(Scope("run-3", False), host)) == []


def test_docker_is_told_its_default_before_the_key_vanishes():
    planned = runtime_undo.plan(REMOVE, machine(**ON_DOCKER, **docker_applied()))
    interim, final = actions_of(planned, GuardedEdit)
    assert (
        json.loads(interim.files[0].after)["default-runtime"] == interim.daemon["default_runtime"] == "runc"
    )
    assert (final.files[0].before, final.files[0].after) == (interim.files[0].after, SITE)
    assert (interim.undoes, final.undoes) == ([], [1])


def test_docker_restarts_where_a_reload_would_drop_a_flags_runtimes():
    docker = {**DOCKER, "argv": ["dockerd", "--add-runtime=runsc=/opt/runsc"], "running_containers": 3}
    (change,) = runtime_undo.plan(
        REMOVE, machine(docker=docker, **ON_DOCKER, **docker_applied(docker=docker))
    )
    assert [action.daemon["verb"] for action in change.actions] == ["restart"]
    assert change.disruption == Disruption.DRAIN


def test_a_file_edited_since_loses_only_our_part():
    state = docker_applied()
    state["files"][DAEMON_JSON] = state["files"][DAEMON_JSON].replace(b"/srv/d", b"/srv/new")
    (change,) = runtime_undo.plan(REMOVE, machine(**ON_DOCKER, **state))
    assert json.loads(written([change])[DAEMON_JSON]) == {"data-root": "/srv/new"}
    assert "edited since" in change.warnings[0]


@pytest.mark.parametrize("files", [{}, {DAEMON_JSON: SITE}])
def test_a_file_deleted_or_restored_by_hand_is_only_removed_from_the_journal(files):
    (change,) = runtime_undo.plan(REMOVE, machine(**ON_DOCKER, **docker_applied() | {"files": files}))
    assert change.actions == [Record({"undoes": [1]})]


def test_a_containerd_that_cannot_be_restarted_is_never_skipped_silently():
    state = applied("runtime", runtime.plan(machine(docker=None))) | {"containerd": None}
    with pytest.raises(GpuwrightError, match="containerd is not running"):
        list(runtime_undo.plan(REMOVE, machine(**state)))
    (change,) = runtime_undo.plan(REMOVE, machine(kubelet=None, kubelet_stopped=True, **state))
    assert "not restarted" in change.warnings[-1]


def test_the_manifest_is_restored_before_its_configuration_goes():
    host = control_plane(**applied("scheduler", scheduler.plan(control_plane())))
    assert list(written(scheduler.undo(REMOVE, host)).items()) == [
        (MANIFEST, SCHEDULER),
        (SCHEDULER_CONFIG, None),
    ]


def test_a_configuration_that_the_manifest_still_names_only_loses_the_extender():
    from_kubeadm = {MANIFEST: written(scheduler.plan(control_plane()))[MANIFEST]}
    state = applied("scheduler", scheduler.plan(control_plane(files=from_kubeadm)))
    state["files"] |= from_kubeadm
    config = written(scheduler.undo(REMOVE, control_plane(**state)))[SCHEDULER_CONFIG]
    assert b"scheduler.conf" in config
    assert b"urlPrefix" not in config


def test_a_rollback_unloads_only_its_own_runs_image():
    host = machine(
        containerd={**CONTAINERD, "images": ["a:1", "a:2"]}, journal=[entry("images", image="a:2")]
    )
    assert actions_of(images_undo.plan(ROLLBACK, host), UnloadImages)[0].references == ["a:2"]
    assert actions_of(images_undo.plan(REMOVE, host), UnloadImages)[0].references == ["a:1", "a:2"]


def test_remove_purges_what_was_installed_and_then_forgets():
    ours = [container("kube-system/gpuwright-device-plugin-x"), container("gpuwright/kernel-1")]
    ours.append(container("kube-system/gpuwright-node-agent-x"))
    ours += [container("gpuwright/workspace-ann-5d9f-x7k2p"), container("pod/gpuwright-device-plugin-x")]
    purge, forget = toolkit_undo.plan(REMOVE, with_toolkit(containers=ours))
    assert purge.actions[0] == PurgePackages(list(TOOLKIT_PACKAGES), True)
    assert forget.actions == [ForgetJournal()]


def test_rollback_keeps_the_packages_for_a_workspace_that_it_does_not_delete():
    ann = [container("gpuwright/workspace-ann-5d9f-x7k2p")]
    assert actions_of(toolkit_undo.plan(ROLLBACK, with_toolkit(containers=ann)), PurgePackages) == []
    declared = {"workspaces": {"ann": {"kind": "jupyter"}}}
    assert actions_of(
        toolkit_undo.plan(ROLLBACK, with_toolkit(containers=ann, settings=declared)), PurgePackages
    )


@pytest.mark.parametrize(
    ("facts", "cause"),
    [
        ({"containers": [container("team/web", has_cards=False)]}, "started team/web"),
        ({"files": {DAEMON_JSON: b'{"runtimes": {"x": {"path": "nvidia-container-runtime"}}}'}}, DAEMON_JSON),
        ({"kubelet": None, "containerd": None, "kubelet_stopped": True}, "kubelet is stopped"),
    ],
)
def test_packages_and_journal_stay_while_the_runtime_may_be_in_use(facts, cause):
    planned = list(toolkit_undo.plan(REMOVE, with_toolkit(**facts)))
    assert changes_of(planned) == []
    assert cause in notes_of(planned)[0]


def test_an_upgrade_is_taken_back_by_rollback_and_kept_by_remove():
    host = with_toolkit(dict.fromkeys(TOOLKIT_PACKAGES, "1.17.8-1"))
    assert (
        actions_of(toolkit_undo.plan(ROLLBACK, host), InstallPackages)[0].packages
        == host.survey.journal[0].packages
    )
    assert actions_of(toolkit_undo.plan(REMOVE, host), InstallPackages | PurgePackages) == []


def test_a_package_that_the_sites_own_toolkit_now_needs_is_not_purged():
    before = dict.fromkeys(TOOLKIT_PACKAGES, "1.10.0-1") | {"nvidia-container-toolkit-base": None}
    assert actions_of(toolkit_undo.plan(REMOVE, with_toolkit(before)), PurgePackages) == []
