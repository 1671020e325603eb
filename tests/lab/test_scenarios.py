"""One table of scenarios, for each way to run gpuwright. Without --full, each scenario has one caller."""

import itertools
import json
import sys

import pytest

from gpuwright.lab import HostSpec, LabSpec
from tests.lab.site import Site, run

SPEC = LabSpec((HostSpec.parse("box:standalone:1"),))
DAEMON_JSON = "/etc/docker/daemon.json"
FOLDERS = "/etc/docker /etc/apt /etc/systemd/system /usr/share/keyrings"

API = """
import sys, gpuwright

def show(plan):
    print(*(one.diff for one in plan.changes), *(one.text for one in plan.notes), sep="\\n")
    return True

inventory, verb = sys.argv[1:]
try:
    site = gpuwright.Site(inventory)
    if verb == "plan":
        show(site.plan())
    else:
        print(*getattr(site, verb)(approve=show).checks, sep="\\n")
except gpuwright.GpuwrightError as error:
    sys.exit(str(error))
"""


def command(site, verb):
    return site.gpuwright(verb, "--diff", *["--yes"] * (verb != "plan"), code=None)


def api(site, verb):
    return run(sys.executable, "-c", API, site.inventory, verb, code=None)


def pyinfra(site, verb):
    script = "site" if verb in ("plan", "apply") else verb
    return site.pyinfra(script, "--diff", "--dry" if verb == "plan" else "-y", code=None)


def ansible(site, verb):
    playbook = "site" if verb in ("plan", "apply") else verb
    return site.playbook(playbook, "--diff", *["--check"] * (verb == "plan"), code=None)


class Box(Site):
    def __init__(self, lab, folder, caller):
        super().__init__(lab, folder)
        self.caller, self.log = caller, folder / "log"

    def does(self, verb, fails=False):
        """What the caller printed, on one line, since each wraps text in its own way."""
        result = self.caller(self, verb)
        assert (result.returncode != 0) == fails, result.text[-6000:]
        return " ".join(result.text.split())

    def state(self):
        return self.files("box", FOLDERS)

    def logging(self, word, code=0):
        return [
            "sh",
            "-c",
            f'echo {word} $GPUWRIGHT_STEP $GPUWRIGHT_HOSTS >>"$0"; exit {code}',
            str(self.log),
        ]

    def has_runtime(self):
        return "nvidia" in self.sh("box", "docker info")


def a_dry_run_shows_the_diff_and_the_batch_commands_and_does_nothing(box):
    before = box.state()
    box.set(before_batch=box.logging("before"))
    shown = box.does("plan")
    assert '+ "runtimes": {' in shown
    assert "Before each batch of hosts, the controller runs: sh -c" in shown
    assert (box.state(), box.log.exists()) == (before, False)


def a_first_run_verifies_a_second_does_nothing_and_remove_restores(box):
    before = box.state()
    assert "docker passed" in box.does("apply")
    after = box.state()
    assert "docker passed" not in box.does("apply")
    assert box.state() == after != before
    box.does("remove")
    assert (box.state(), box.has_runtime()) == (before, False)


def a_broken_file_stops_the_run_before_its_first_step(box):
    box.write("box", DAEMON_JSON, '{"debug": false,}\n')
    before = box.state()
    said = box.does("apply", fails=True)
    assert f"box: {DAEMON_JSON} line 1" in said
    assert "Nothing was changed." in said
    assert box.state() == before


def commands_surround_each_batch_and_a_template_is_used(box):
    (folder := box.folder / "templates").mkdir()
    (folder / "nvidia-devices.service.j2").write_text(
        '{% include "builtin/nvidia-devices.service.j2" %}\nEnvironment=NAME={{ host }}\n'
    )
    box.set(before_batch=box.logging("before"), after_batch=box.logging("after"), templates=str(folder))
    box.does("apply")
    steps = itertools.product(("toolkit", "runtime"), ("before", "after"))
    assert box.log.read_text().splitlines() == [f"{when} {step} box" for step, when in steps]
    assert "NAME=box" in box.sh("box", "cat /etc/systemd/system/gpuwright-nvidia-devices.service")


def a_restart_that_stops_containers_needs_consent(box):
    box.sh("box", f"docker run --detach --stop-timeout 1 {box.variables['gpuwright_cuda_image']} sleep 86400")
    before = box.state()
    box.set(docker_log_options={"max-file": 3})
    assert "To consent, set gpuwright_allow_disruption" in box.does("apply", fails=True)
    assert box.state() == before
    box.set(allow_disruption=True)
    box.does("apply")
    assert json.loads(box.sh("box", f"cat {DAEMON_JSON}"))["log-opts"]["max-file"] == "3"


def a_failing_batch_command_stops_the_run_and_frees_the_lock(box):
    box.set(after_batch=box.logging("after", code=3))
    assert "gpuwright_after_batch failed for the step toolkit on box" in box.does("apply", fails=True)
    assert not box.has_runtime()
    assert "lease" not in box.sh("box", "ls /var/lib/gpuwright")


def an_interrupted_change_is_restored_and_then_made_again(box):
    box.gpuwright("apply", "--yes")
    after = box.state()
    journal = "/var/lib/gpuwright/journal"
    box.sh("box", f"""sed -i 's/"applied"/"started"/' $(grep -l daemon.json {journal}/*)""")
    box.does("apply")
    assert box.sh("box", f"""grep -l '"restored"' {journal}/* | wc -l""") == "1\n"
    assert (box.state(), box.has_runtime()) == (after, True)


def rollback_takes_back_the_last_run_only(box):
    box.gpuwright("apply", "--yes")
    after = box.state()
    box.set(registry_mirrors=["http://mirror.lab.test"])
    box.gpuwright("apply", "--yes")
    assert box.state() != after
    box.does("rollback")
    assert (box.state(), box.has_runtime()) == (after, True)


# Each scenario, with its caller in a run without --full.
SCENARIOS = {
    a_dry_run_shows_the_diff_and_the_batch_commands_and_does_nothing: ansible,
    a_first_run_verifies_a_second_does_nothing_and_remove_restores: api,
    a_broken_file_stops_the_run_before_its_first_step: pyinfra,
    commands_surround_each_batch_and_a_template_is_used: ansible,
    a_restart_that_stops_containers_needs_consent: pyinfra,
    a_failing_batch_command_stops_the_run_and_frees_the_lock: command,
    an_interrupted_change_is_restored_and_then_made_again: api,
    rollback_takes_back_the_last_run_only: command,
}


@pytest.mark.parametrize(
    ("scenario", "caller"),
    [
        pytest.param(scenario, caller, marks=() if caller is usual else pytest.mark.full)
        for scenario, usual in SCENARIOS.items()
        for caller in (command, api, pyinfra, ansible)
    ],
)
def test_scenario(labs, tmp_path, scenario, caller):
    scenario(Box(labs.get(SPEC, fresh=True), tmp_path, caller))
