import dataclasses
import io
import types

import pytest

from gpuwright.cli.run import Run
from gpuwright.controller.execute.fleet import Fleet
from gpuwright.controller.planning import text
from gpuwright.controller.planning.step import Step
from gpuwright.shared.changes import Change
from gpuwright.shared.errors import GpuwrightError
from tests.unit.builders import machine, world

GROUND = Change("lay the ground", "+ground\n", [], ends_stage=True)
STEPS = [
    Step(
        "ground",
        lambda host: [] if host.survey.kubelet else [GROUND],
        lambda _: [Change("fence it", "+fence\n", [])],
        on_bare_hosts=True,
    ),
    Step("house", lambda _: [Change("build", "+house\n", [])]),
]


@pytest.fixture
def runner():
    """One bare host, which has a kubelet once a stage has run."""
    bare = machine(kubelet=None, docker=None, containerd=None)
    fleet = Fleet(world(bare).inventory, None, {"gpu1": bare.survey})
    fleet.cluster, fleet.cluster_survey = object(), lambda: world(bare).cluster
    stages = []

    def run(converger, wanted):
        stages.append([(step.name, bool(step.plan_cluster)) for step in wanted])
        converger.done += converger.approved.changes
        fleet.surveys["gpu1"] = machine().survey

    return types.SimpleNamespace(fleet=fleet, run=run, stages=stages)


def test_a_plan_stops_at_the_end_of_a_stage_and_says_so(runner):
    plan = runner.fleet.plan(STEPS)
    assert [change.summary for change in plan.changes] == ["lay the ground"]
    assert text.summary_of(plan).endswith("The rest (ground, house) is planned once this is done.")


def test_a_step_with_no_part_in_the_cluster_is_finished_by_its_stage(runner):
    assert runner.fleet.plan([dataclasses.replace(STEPS[0], plan_cluster=None), STEPS[1]]).later == ["house"]


def test_apply_runs_only_what_it_has_shown_and_then_plans_the_rest(runner):
    Run(runner, yes=True, as_json=False).carry_out(lambda: STEPS)
    assert runner.stages == [[("ground", False)], [("ground", True), ("house", False)]]


def test_apply_asks_before_each_stage_and_reports_what_it_did(runner, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO("y\nn\n"))
    with pytest.raises(GpuwrightError, match="Stopped after 1 change"):
        Run(runner, yes=False, as_json=False).carry_out(lambda: STEPS)
    assert len(runner.stages) == 1
