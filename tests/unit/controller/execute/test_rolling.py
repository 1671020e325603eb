import dataclasses
import types

import pytest

from gpuwright.controller.clients.remote import Output
from gpuwright.controller.config.settings import Settings
from gpuwright.controller.execute import actions, converge, parallel, rolling
from gpuwright.controller.execute.converge import Converger
from gpuwright.controller.execute.fleet import Fleet
from gpuwright.controller.planning import cordon, waves
from gpuwright.controller.planning.model import Plan, Record, ReleaseNamespace
from gpuwright.controller.planning.step import Step
from gpuwright.controller.planning.workspace_defaults import defaults_of
from gpuwright.controller.steps import catalog
from gpuwright.shared.changes import Change, Disruption
from gpuwright.shared.errors import GpuwrightError, InputError, UnreachableError
from gpuwright.shared.workspaces.gateway import namespace
from tests.unit.builders import control_plane, machine, node, world

HOSTS = ("a", "b", "c", "d", "e")
CHANGE = Change("mark it", "+mark\n", [Record({})])
DRAINING = dataclasses.replace(CHANGE, disruption=Disruption.DRAIN, consent_reason="It stops pods.")


class Site(Fleet):
    """Hosts that a step marks by installing Docker, and their Nodes. ``events`` holds what happened."""

    def __init__(self, *, broken=(), unreachable=(), stubborn=(), undrainable=(), **settings):
        super().__init__(world(*(machine(name, settings=settings) for name in HOSTS)).inventory, None)
        self.faults = {"record": broken, "survey": unreachable}
        self.stubborn, self.undrainable = stubborn, undrainable
        self.events, self.nodes = [], {name: node(name) for name in HOSTS}
        self.cluster = Api(self)

    def remote(self, name):
        def call(operation, request):
            if name in self.faults.get(operation, ()):
                raise UnreachableError(f"{name}: its {operation} failed.")
            if operation == "survey":
                marked = name in self.did("record") and name not in self.stubborn
                return machine(name, docker_installed=marked).survey.model_dump()
            self.events.append((operation, name))
            return {"holder": None}

        return types.SimpleNamespace(call=call)

    def did(self, operation):
        return [name for kind, name in self.events if kind == operation]

    def get(self, kind, *_):
        return list(self.nodes.values()) if kind == "nodes" else []

    def patch(self, target, patch):
        target["spec"] |= patch["spec"]
        marks = patch["metadata"]["annotations"]
        target["metadata"]["annotations"] = {key: value for key, value in marks.items() if value}

    def cordoned(self):
        return [name for name, one in self.nodes.items() if one["spec"].get("unschedulable")]


class Api:
    """The cluster of a :class:`Site`."""

    def __init__(self, site):
        self.site, self.get, self.patch = site, site.get, site.patch
        self.find = site.get

    def create(self, lease):
        pass

    def run(self, verb, name, *_, **__):
        self.site.events.append((verb, name))
        return Output(int(name in self.site.undrainable), "", "it would violate a disruption budget")


def roll(site, change=CHANGE, approved=None):
    step = Step("mark", lambda host: [] if host.survey.docker_installed else [change])
    converger = Converger(site, approved=approved)
    rolling.roll(converger, step)
    return converger


def test_waves_are_a_canary_and_then_batches():
    arranged = waves.arrange({"idle": [], **{name: [CHANGE] for name in HOSTS}}, 3)
    assert [(wave.hosts, wave.canary) for wave in arranged] == [
        (["a"], True),
        (["b", "c", "d"], False),
        (["e"], False),
    ]
    assert waves.arrange({"idle": []}, 3) == []


def test_the_canary_needs_no_drain_if_there_is_such_a_host():
    first, second = waves.arrange({"a": [DRAINING], "b": [CHANGE]}, 10)
    assert (first.hosts, first.drains, second.drains) == (["b"], [], ["a"])


def test_control_planes_that_stop_never_share_a_wave():
    stopping = [dataclasses.replace(DRAINING, one_host_at_a_time=True)]
    changes = {"cp1": stopping, "cp2": stopping, "cp3": stopping, "a": [DRAINING], "b": [DRAINING]}
    assert [wave.hosts for wave in waves.arrange(changes, 10)] == [["cp1"], ["a", "b"], ["cp2"], ["cp3"]]


def test_no_budget_covers_a_control_plane():
    inventory = world(control_plane(settings={"failure_budget": 5}), machine()).inventory
    assert waves.reason_to_stop(inventory, ["gpu1"]) is None
    assert waves.reason_to_stop(inventory, ["cp1"]) == "a control plane failed"


def test_every_host_is_locked_changed_once_and_unlocked():
    site = Site()
    roll(site).unlock_all()
    assert site.events.index(("take_lease", "a")) < site.events.index(("record", "a"))
    assert roll(site).done == []
    assert sorted(site.did("record")) == sorted(site.did("release_lease")) == list(HOSTS)


def test_a_failed_canary_stops_the_run_whatever_the_budget():
    site = Site(broken=["a"], failure_budget=4)
    with pytest.raises(GpuwrightError, match=r"(?s)a: its record failed.*first host"):
        roll(site)
    assert site.did("record") == []


def test_a_spent_budget_stops_before_the_next_batch():
    site = Site(broken=["b"], batch_size=2)
    with pytest.raises(GpuwrightError, match="gpuwright_failure_budget is 0"):
        roll(site)
    assert site.did("record") == ["a", "c"]


@pytest.mark.parametrize("fault", ["broken", "unreachable"])
def test_within_the_budget_the_run_goes_on_and_still_fails(fault):
    site = Site(**{fault: ["b"]}, failure_budget=1, batch_size=1)
    site.machines()
    roll(site)
    assert site.did("record") == ["a", "c", "d", "e"]
    with pytest.raises(GpuwrightError, match="Left out: b"):
        site.require_no_failure()


def test_an_unreachable_host_stops_a_run_without_a_budget():
    with pytest.raises(GpuwrightError, match="c: its survey failed"):
        Site(unreachable=["c"]).machines()


def test_a_change_that_had_no_effect_is_a_failure():
    with pytest.raises(GpuwrightError, match="a new survey still wants to mark it"):
        roll(Site(stubborn=["a"]))


def test_only_the_diff_that_was_shown_is_carried_out():
    site = Site(batch_size=1)
    shown = [dataclasses.replace(CHANGE, step="mark", host=name) for name in HOSTS]
    shown[1] = dataclasses.replace(shown[1], diff="+another\n")
    with pytest.raises(GpuwrightError, match="b: something changed since the plan was shown"):
        roll(site, approved=Plan(shown))
    assert site.did("record") == ["a"]


def test_nothing_is_drained_without_consent():
    site = Site()
    with pytest.raises(InputError, match=r"It stops pods\. To consent"):
        roll(site, DRAINING)
    assert (site.events, site.cordoned()) == ([], [])


def test_consent_is_each_hosts_own():
    fleet = Fleet(world(machine("a", settings={"allow_disruption": True}), machine("b")).inventory, None)
    with pytest.raises(InputError, match=r"^b: [^\n]*$"):
        converge.require_consent(fleet, [dataclasses.replace(DRAINING, host=name) for name in "ab"])


def test_nodes_are_drained_first_and_the_operators_cordon_stays():
    site = Site(allow_disruption=True)
    site.nodes["c"]["spec"]["unschedulable"] = True
    roll(site, DRAINING)
    assert all(site.events.index(("drain", name)) < site.events.index(("record", name)) for name in HOSTS)
    assert site.cordoned() == ["c"]


def test_a_node_that_cannot_be_drained_is_uncordoned_and_not_changed():
    site = Site(allow_disruption=True, undrainable=["a"])
    with pytest.raises(GpuwrightError, match="disruption budget"):
        roll(site, DRAINING)
    assert (site.did("record"), site.cordoned()) == ([], [])


def test_a_node_whose_change_failed_stays_cordoned_under_our_mark():
    site = Site(allow_disruption=True, broken=["a"])
    with pytest.raises(GpuwrightError):
        roll(site, DRAINING)
    assert site.cordoned() == ["a"]
    assert cordon.uncordon_patch(site.nodes["a"])


def surveyed(*hosts):
    return Fleet(world(*hosts).inventory, None, {host.name: host.survey for host in hosts})


def test_a_plan_lists_every_host_that_blocks_it_once():
    with pytest.raises(InputError) as caught:
        surveyed(machine("a", distribution="k0s"), machine("b", architecture="s390x")).plan(catalog.select())
    assert [line[:2] for line in str(caught.value).splitlines()] == ["a:", "b:"]


def test_an_interrupted_change_is_all_that_is_planned():
    plan = surveyed(machine("a"), machine("b", unfinished=["edit"], containerd=None)).plan(catalog.select())
    assert [(change.step, change.host) for change in plan.changes] == [("recover", "b")]


def test_a_bug_in_parallel_work_is_not_taken_for_a_hosts_failure():
    with pytest.raises(ZeroDivisionError):
        parallel.each([1, 0], lambda number: 1 / number)


@pytest.mark.parametrize(
    ("code", "content", "outcome"),
    [
        (0, "event/a event.events.k8s.io/a", "delete"),
        (0, "persistentvolumeclaim/home", "patch"),
        (1, "", "patch"),
        pytest.param(
            0,
            "eventlistener.triggers.tekton.dev/build",
            "patch",
        ),
    ],
)
def test_a_namespace_is_deleted_only_when_it_is_certainly_empty(code, content, outcome):
    calls, fleet = [], surveyed(machine())

    class Listing:
        def run(self, *_):
            return Output(code, f"serviceaccount/default configmap/kube-root-ca.crt {content}", "")

        def __getattr__(self, verb):
            return lambda *_: calls.append(verb)

    fleet.cluster = Listing()
    actions.on_cluster(fleet, ReleaseNamespace(namespace(defaults_of(Settings()))))
    assert calls == [outcome]


def test_an_early_change_that_fails_anywhere_comes_before_any_drain():
    site = Site(broken=["e"], allow_disruption=True)
    step = Step("mark", lambda host: [dataclasses.replace(CHANGE, before_drain=True), DRAINING])
    with pytest.raises(GpuwrightError, match="e: its record failed"):
        rolling.roll(Converger(site), step)
    assert (sorted(site.did("record")), site.did("drain")) == (["a", "b", "c", "d"], [])


def test_a_rebooted_node_stays_cordoned_while_it_reports_its_old_boot(monkeypatch):
    monkeypatch.setattr(rolling, "poll", lambda probe, timeout: probe())
    site = Site(allow_disruption=True)
    for name, one in site.nodes.items():
        one["status"]["nodeInfo"]["bootID"] = "earlier" if name == "c" else ""
    with pytest.raises(GpuwrightError, match=r"c: .*still cordoned: its Node is not ready"):
        roll(site, dataclasses.replace(DRAINING, disruption=Disruption.REBOOT, on_node=True))
    assert site.cordoned() == ["c"]


def logging_to(log, word, code=0):
    line = f'echo {word} "$GPUWRIGHT_STEP" "$GPUWRIGHT_HOSTS" "[$GPUWRIGHT_FAILED_HOSTS]" | tee -a "$0"'
    return ("sh", "-c", f"{line}; exit {code}", str(log))


def test_the_operators_commands_surround_each_batch_even_one_that_fails(tmp_path):
    log = tmp_path / "log"
    commands = {"before_batch": logging_to(log, "before"), "after_batch": logging_to(log, "after")}
    with pytest.raises(GpuwrightError, match="c: its record failed"):
        roll(Site(broken=["c"], batch_size=2, **commands))
    assert log.read_text() == "before mark a []\nafter mark a []\nbefore mark b,c []\nafter mark b,c [c]\n"


@pytest.mark.parametrize(("setting", "changed"), [("before_batch", []), ("after_batch", ["a"])])
def test_a_command_that_fails_stops_the_run_with_its_output(tmp_path, setting, changed):
    site = Site(**{setting: logging_to(tmp_path / "log", "no", code=3)})
    said = f"(?s)gpuwright_{setting} failed for the step mark on a.*exited with 3.*no mark a"
    with pytest.raises(GpuwrightError, match=said):
        roll(site)
    assert site.did("record") == changed


def test_a_missing_command_does_not_hide_why_the_batch_failed(tmp_path):
    with pytest.raises(GpuwrightError, match=r"(?s)a: its record failed.*none cannot be run"):
        roll(Site(broken=["a"], after_batch=(str(tmp_path / "none"),)))
