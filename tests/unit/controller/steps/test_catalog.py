"""A step, a kind of workspace and a distribution are each one entry in one list."""

import dataclasses

import pytest
import yaml

from gpuwright.controller.config.settings import Settings, describe
from gpuwright.controller.distributions import catalog as distributions
from gpuwright.controller.planning.step import RenderInput
from gpuwright.controller.planning.undo_scope import Scope
from gpuwright.controller.steps import catalog
from gpuwright.shared.changes import Change
from gpuwright.shared.errors import InputError
from gpuwright.shared.workspaces import kinds, planning
from gpuwright.shared.workspaces.blueprint import Blueprint
from gpuwright.shared.workspaces.workspace_settings import Workspace
from scripts.generators import playbooks, roles
from tests.made_up_step import FENCE, Fence
from tests.unit.builders import control_plane, defaults


@pytest.fixture
def with_fence(monkeypatch):
    monkeypatch.setattr(catalog, "STEPS", [*catalog.STEPS, FENCE])


@pytest.mark.usefixtures("with_fence")
def test_a_new_step_gets_its_role_playbook_and_deploy_script():
    files = dict([*roles.files(), *playbooks.files()])
    [task] = yaml.safe_load(files["roles/fence/tasks/main.yml"])
    assert task["ansible.builtin.import_tasks"].endswith("cluster.yml")
    assert task["vars"] == {"common_step": "fence"}
    assert "- A NetworkPolicy\n" in files["roles/fence/README.md"]
    assert 'deploys.step("fence")' in files["deploy_scripts/fence.py"]
    site, alone = (yaml.safe_load(files[f"playbooks/{name}.yml"])[1] for name in ("site", "fence"))
    assert [one["ansible.builtin.import_role"]["name"] for one in site["tasks"][-2:]] == ["fence", "verify"]
    assert [one["role"] for one in alone["roles"]] == ["fence"]


@pytest.mark.usefixtures("with_fence")
def test_steps_are_undone_last_first_and_the_journal_goes_at_the_end():
    order = " ".join(step.name for step in catalog.undo_steps(Scope(None, False)))
    assert order == (
        "fence workspaces portal teams gateway whole_cards scheduler extender booking device_plugin labels "
        "images runtime cluster driver toolkit"
    )


def test_an_unknown_step_is_an_error():
    for find in (catalog.named, lambda name: catalog.select([name])):
        with pytest.raises(InputError, match=r"There is no step 'kitchen'. The steps are: driver, "):
            find("kitchen")


def test_every_setting_names_steps_that_exist():
    named = {step for name in Settings.model_fields for step in describe(name)["steps"]}
    assert named <= {*catalog.all_names(), *roles.OTHER_ROLES, "autoscale"}


def test_every_step_can_be_undone_and_says_how():
    for step in catalog.STEPS:
        assert step.undoing(Scope(None, False)).parts, step.name
        assert all(dataclasses.astuple(step.doc)), step.name


def test_an_object_that_the_survey_would_miss_is_caught():
    fence = Fence()
    fence.kinds = ()
    with pytest.raises(TypeError, match=r"Add NetworkPolicy to Fence\.kinds"):
        fence.objects(RenderInput(Settings()))


def test_a_new_kind_of_workspace_gets_its_pod_and_service(monkeypatch):
    def server(given):
        return kinds.Server(["board", f"--port={given.port}"], token_variables=["BOARD_TOKEN"])

    monkeypatch.setitem(
        kinds.KINDS, "board", kinds.Kind("board", "TensorBoard", 6006, server, login="password")
    )
    spec = Workspace(kind="code-server").model_copy(update={"kind": "board"})
    *_, service, deployment = planning.objects(Blueprint("ann", spec, defaults()))
    main = deployment["spec"]["template"]["spec"]["containers"][0]
    assert main["command"][-2:] == ["board", "--port=6006"]
    assert main["env"][-1]["name"] == "BOARD_TOKEN"
    assert service["spec"]["ports"][0]["targetPort"] == 6006


def test_a_new_distribution_plans_the_hosts_that_run_it(monkeypatch):
    host, step = control_plane(distribution="k0s"), catalog.named("scheduler")
    with pytest.raises(InputError, match="it runs k0s"):
        catalog.plan_host(step, host)
    k0s = dataclasses.replace(
        distributions.KUBEADM,
        matches=lambda survey: survey.distribution == "k0s",
        plan_scheduler=lambda machine: iter([Change("write a drop-in", "", [])]),
    )
    monkeypatch.setattr(distributions, "DISTRIBUTIONS", [*distributions.DISTRIBUTIONS, k0s])
    assert [one.summary for one in catalog.plan_host(step, host).changes] == ["write a drop-in"]
    assert "extender" in catalog.plan_host(step, control_plane()).changes[0].summary
