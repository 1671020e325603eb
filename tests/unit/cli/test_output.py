"""What a person reads: plans, progress and the checks' results."""

import threading

import pytest

from gpuwright.cli import output
from gpuwright.cli.run import Run
from gpuwright.controller.config.settings import Settings
from gpuwright.controller.planning import text
from gpuwright.controller.planning.model import FileEdit, Plan, SigningKey
from gpuwright.controller.planning.short_diff import shorten
from gpuwright.controller.verify.model import Check, Report
from gpuwright.shared import progress
from gpuwright.shared.changes import Change, Disruption, Note, diff
from gpuwright.shared.kube import drift
from tests.unit.builders import objects_of

NUMBERS = "".join(f"line {number}\n" for number in range(1, 21))


def test_new_objects_of_one_name_are_one_line_and_the_whole_diff_stays_for_json_and_for_diff():
    objects = objects_of("device_plugin", Settings())
    whole = "".join(drift.object_diff(item, None) for item in objects)
    plan = Plan([Change("roll out", whole, [], step="device_plugin")])
    assert list(text.lines(plan))[1:-1] == [
        "+++ PriorityClass/gpuwright-verify (new)",
        *(
            f"+++ ServiceAccount, ClusterRole, ClusterRoleBinding, DaemonSet/kube-system/{name} (new)"
            for name in ("gpuwright-node-agent", "gpuwright-device-plugin")
        ),
    ]
    assert whole in "\n".join(text.lines(plan, whole=True))
    assert plan.as_json()["changes"][0]["diff"] == whole


@pytest.mark.parametrize(
    ("whole", "short"),
    [
        (diff("/etc/a", None, NUMBERS), ["+++ /etc/a (new, 20 lines)"]),
        (diff("/etc/a", None, "deb x /\n"), ["+++ /etc/a (new): deb x /"]),
        (diff("/etc/a", "", "one\ntwo\n"), ["+++ /etc/a", "+one", "+two"]),
        (diff("/etc/a", "one\n", None), ["--- /etc/a (deleted)", "-one"]),
        (diff("/etc/a", "one\n", "one\n\n"), ["+++ /etc/a", "@@ after line 1: one", "+"]),
        (diff("packages", "", "a 1\nb 2"), ["+++ packages: a 1, b 2"]),
        (diff("packages", "a 1", "a 2"), ["+++ packages", "-a 1", "+a 2"]),
        ("--- Service/a\n--- Service/b\n", ["--- Service/a", "--- Service/b"]),
        (
            FileEdit("/k.gpg", None, SigningKey("https://a.example/k", "AB")).diff,
            ["+++ /k.gpg (new): the key AB, from https://a.example/k"],
        ),
        (
            diff("/etc/a", NUMBERS, NUMBERS.replace("line 2\n", "two\n").replace("line 18\n", "")),
            [
                "+++ /etc/a",
                "@@ after line 1: line 1",
                "-line 2",
                "+two",
                "@@ after line 17: line 17",
                "-line 18",
            ],
        ),
        (
            diff("/etc/a", "-- /dev/null\n", "++ b\n") + diff("Secret/b", None, "x\ny"),
            ["+++ /etc/a", "--- /dev/null", "+++ b", "+++ Secret/b (new)"],
        ),
    ],
)
def test_the_short_form(whole, short):
    assert list(shorten(whole)) == short


def test_without_content_things_are_only_named():
    whole = diff("/etc/a", "one", "two") + diff("/etc/b", None, "three") + "--- Service/c\n"
    assert list(shorten(whole, content=False)) == ["+++ /etc/a", "+++ /etc/b (new)", "--- Service/c"]


def test_hosts_share_an_entry_and_a_note_but_a_warning_stays_with_its_change():
    changes = [Change(summary, "", [], host=host, step="s") for host in "ab" for summary in ("add", "use")]
    changes += [Change("stop x", "", [], warnings=["It stops."], step="t"), Change("add y", "", [], step="t")]
    assert list(text.lines(Plan(changes, [Note("Old.", "a"), Note("Old.", "b")])))[:-1] == [
        "== s on a, b: add; use (disruption: none)",
        "== t on cluster: stop x (disruption: none)",
        "! It stops.",
        "== t on cluster: add y (disruption: none)",
        "! a, b: Old.",
    ]


def test_a_long_wait_says_what_it_waits_for_without_secrets(monkeypatch):
    monkeypatch.setattr(progress, "FIRST_PAUSE_SECONDS", 0.001)
    lines, seen = [], threading.Event()

    def write(line):
        lines.append(line)
        if "pulling" in line:
            seen.set()

    with progress.logged("Creating ann", write):
        progress.waiting_for("pulling\nhttps://ann:hunter2@registry.example")
        assert seen.wait(60)
    assert lines[-1].endswith(" s] Creating ann: pulling https://<hidden>@registry.example ...")


def test_a_log_has_lines_for_drains_and_failures_and_none_for_quick_changes(capsys):
    with output.Activity() as activity:
        for change in Change("label", "", [], host="a"), Change("drain", "", [], Disruption.DRAIN, host="a"):
            with activity.change(change):
                pass
        with pytest.raises(OSError, match="full"), activity.change(Change("write", "", [])):
            raise OSError("full")
    lines = [line.partition(" (")[0] for line in capsys.readouterr().err.splitlines()]
    assert lines == ["[a] drain ...", "[a] drain: done", "[cluster] write: failed"]


def test_passed_checks_share_a_line_and_the_others_keep_their_reasons(capsys):
    checks = [Check(name, "a", "passed", True, "fine") for name in ("driver", "runtime")]
    checks.append(Check("driver", "b", "failed", False, "no card", "driver"))
    output.print_checks(Report(checks=checks), whole=False)
    assert capsys.readouterr().out.splitlines()[:2] == [
        "a: driver, runtime passed (simulated)",
        "b: driver failed in the driver layer: no card",
    ]


def test_a_note_from_a_running_change_is_printed_and_kept_for_json(capsys):
    run = Run(runner=None)
    run.tell(Note("The workspace bob waits for room.", step="workspaces"))
    assert capsys.readouterr().out == "! The workspace bob waits for room.\n"
    assert run.planned.as_json()["notes"][0]["step"] == "workspaces"


def test_new_objects_in_several_namespaces_are_counted():
    titles = ("Role/team-a/x", "Role/team-b/x", "ClusterRole/x", "Deployment/kube-system/x")
    whole = "".join(diff(title, None, "a: 1\nb: 2\n") for title in titles)
    assert list(shorten(whole)) == [
        "+++ for kube-system, team-a, team-b: 2 Role, 1 ClusterRole, 1 Deployment (new)"
    ]
