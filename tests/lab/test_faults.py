"""After any fault the host is in its old state or its new one, pods schedule, and the next run converges."""

import itertools
import json
import os
import signal
import subprocess

import pytest

from tests.lab.site import BIN, ROOT, eventually, one_engine_unless_full

DAEMON_JSON = "/etc/docker/daemon.json"

# Stops the guarded change as it reaches a stage, and prints its process id.
FREEZER = """
import os, signal, sys
twin, config, stage = "/etc/docker/.daemon.json.gpuwright-new", "/etc/docker/daemon.json", sys.argv[1]
reached = {
    "validating": lambda: os.path.exists(twin),
    "activating": lambda: os.path.exists("/run/reloading"),
    "probing": lambda: os.path.exists("/run/reloaded"),
}[stage]
print("ready", flush=True)
while not reached():
    pass
inode = os.stat("/var/lib/gpuwright/lock").st_ino
[pid] = [int(line.split()[4]) for line in open("/proc/locks") if f":{inode} " in line and "FLOCK" in line]
os.kill(pid, signal.SIGSTOP)
print(pid, flush=True)
"""
SLOW_RELOAD = """[Service]
ExecReload=
ExecReload=/bin/sh -c 'touch /run/reloading; sleep 1; kill -HUP $MAINPID; touch /run/reloaded'
"""


@pytest.fixture
def pending(provisioned):
    """gpu2's daemon.json needs the runtime again, and Docker's reload shows how far it has got."""
    site = provisioned
    site.write("gpu2", DAEMON_JSON, '{"debug": false}\n')
    site.write("gpu2", "/etc/systemd/system/docker.service.d/slow.conf", SLOW_RELOAD)
    site.sh("gpu2", "rm -f /run/reloading /run/reloaded; systemctl daemon-reload")
    yield site
    site.sh("gpu2", "rm /etc/systemd/system/docker.service.d/slow.conf; systemctl daemon-reload")


def frozen_run(site, engine, stage):
    """Start a run, and return it with the id of its guarded change, stopped at that stage."""
    site.write("gpu2", "/run/freezer.py", FREEZER)
    freezing = site.lab.ssh_command("gpu2", f"sudo timeout 90 python3 /run/freezer.py {stage}")
    command = {
        "pyinfra": [BIN / "gpuwright", "apply", "--yes", "--only", "runtime"],
        "ansible": [BIN / "ansible-playbook", ROOT / "playbooks/runtime.yml"],
    }[engine]
    with subprocess.Popen(freezing, stdout=subprocess.PIPE, stdin=subprocess.DEVNULL, text=True) as freezer:
        assert freezer.stdout.readline() == "ready\n"
        with (site.folder / "run.log").open("w") as log:
            controller = subprocess.Popen(
                [*command, "-i", site.inventory],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        return controller, int(freezer.stdout.readline())


def states(site, host):
    return [
        json.loads(line)["state"]
        for line in site.sh(
            host, "for f in /var/lib/gpuwright/journal/*; do tr -d '\\n' <$f; echo; done"
        ).splitlines()
    ]


def assert_recovers(site, engine):
    assert site.sh("gpu2", "docker info --format ok") == "ok\n"
    site.assert_pods_schedule("gpu2")
    site.apply(engine, "runtime")
    site.gpuwright("plan", "--exit-code")
    assert "gpuwright" not in site.sh("gpu2", "ls -A /etc/docker")


QUICK = {
    ("pyinfra", "activating", "cut"),
    ("ansible", "probing", "killed"),
}
EVERY = itertools.product(("pyinfra", "ansible"), ("validating", "activating", "probing"), ("killed", "cut"))


@pytest.mark.parametrize(
    ("engine", "stage", "fault"),
    [pytest.param(*case, marks=() if case in QUICK else pytest.mark.full) for case in EVERY],
)
def test_a_change_finishes_without_its_controller(pending, engine, stage, fault):
    site = pending
    controller, change = frozen_run(site, engine, stage)
    if fault == "killed":
        os.killpg(controller.pid, signal.SIGKILL)
    else:
        # The session's sshd is among the change's ancestors.
        site.sh(
            "gpu2",
            f"p={change}; until grep -q ^sshd /proc/$p/comm; do p=$(($(ps -o ppid= -p $p))); done\n"
            "kill -KILL $p",
        )
    assert controller.wait(120) != 0
    site.sh("gpu2", f"kill -CONT {change}")
    eventually(
        lambda: not site.sh("gpu2", f"ps -o stat= -p {change} | grep -v Z", check=False), "the change to end"
    )
    assert states(site, "gpu2")[-1] == "applied"
    assert json.loads(site.sh("gpu2", f"cat {DAEMON_JSON}")).keys() == {"debug", "runtimes"}
    assert_recovers(site, engine)


@pytest.mark.full
def test_a_second_run_is_refused_while_the_first_lives(pending, engine):
    site = pending
    controller, change = frozen_run(site, "pyinfra", "validating")
    try:
        site.lab.kubectl("label", "node", "gpu1", "aliyun.accelerator/nvidia_mem-")
        refusal = site.apply(engine, "labels", fails=True).text
    finally:
        site.sh("gpu2", f"kill -CONT {change}")
    assert "another run holds the lock" in refusal
    assert controller.wait(120) == 0
    site.apply(engine, "labels")


@pytest.mark.full
def test_a_change_that_is_itself_killed_is_restored_by_the_next_run(pending, engine):
    site = pending
    controller, change = frozen_run(site, engine, "probing")
    site.sh("gpu2", f"kill -KILL {change}")
    assert controller.wait(120) != 0
    assert [one["step"] for one in site.json("plan")["changes"]] == ["recover"]
    assert_recovers(site, engine)
    assert states(site, "gpu2")[-2:] == ["restored", "applied"]


@pytest.mark.full
@pytest.mark.parametrize("stage", ["validating", "activating", "probing"])
def test_a_host_loses_power(pending, stage):
    site = pending
    controller, _ = frozen_run(site, "pyinfra", stage)
    site.lab.power_off("gpu2")
    assert controller.wait(240) == 1
    site.lab.power_on("gpu2")
    assert json.loads(site.sh("gpu2", f"cat {DAEMON_JSON}")).keys() == (
        {"debug"} if stage == "validating" else {"debug", "runtimes"}
    )
    eventually(
        lambda: (
            site.lab.kubectl("get", "--raw", "/api/v1/nodes/gpu2/proxy/healthz", check=False).stdout == "ok"
        ),
        "the kubelet",
    )
    assert_recovers(site, "pyinfra")


@one_engine_unless_full
def test_a_configuration_that_validates_but_kills_docker(provisioned, engine):
    site = provisioned
    site.set(docker_log_options={"no-such-option": "1"}, health_timeout=15)
    before = site.all_files()
    text = site.apply(engine, "runtime", fails=True).text
    assert "The original is back in place, and the host works as before" in text
    assert "unknown log opt 'no-such-option'" in text
    assert site.all_files() == before
    assert "restored" not in states(site, "gpu2")[-1:]  # The canary took the blow.
    assert site.sh("gpu1", "docker info --format ok") == "ok\n"
    site.assert_pods_schedule("gpu1")
    site.set(docker_log_options={})
    site.gpuwright("plan", "--exit-code")


SABOTEUR = """
while [ -e /run/sabotage ]; do
  for pid in $(pidof kube-scheduler); do grep -q gpuwright /proc/$pid/cmdline && kill -KILL $pid; done
  sleep 0.2
done
"""


@pytest.mark.full
def test_a_scheduler_that_does_not_come_back(provisioned, engine):
    site = provisioned
    site.unhook_scheduler()
    site.write("cp1", "/run/sabotage", SABOTEUR)
    site.sh("cp1", "setsid -f sh /run/sabotage </dev/null >/dev/null 2>&1")
    try:
        site.set(health_timeout=40)
        before = site.all_files()
        text = site.apply(engine, "scheduler", fails=True).text
        assert "The original is back in place, and the host works as before" in text
        assert site.all_files() == before
        site.assert_pods_schedule("gpu1")
    finally:
        site.sh("cp1", "rm /run/sabotage")
    del site.variables["gpuwright_health_timeout"]
    site.apply(engine, "scheduler")
    site.gpuwright("plan", "--exit-code")


@pytest.mark.full
@pytest.mark.parametrize("folder", ["/etc/docker", "/var/lib/gpuwright/journal"])
def test_a_full_disk(pending, folder):
    site = pending
    site.sh(
        "gpu2",
        f"""set -e
        cp -a {folder} /root/kept; mount -t tmpfs -o size=1m tmpfs {folder}
        cp -a /root/kept/. {folder}; rm -r /root/kept
        ! cat /dev/zero >{folder}/filler""",
    )
    try:
        text = site.apply("pyinfra", "runtime", fails=True).text
        assert "No space left on device. Nothing was changed." in text
        assert site.sh("gpu2", f"cat {DAEMON_JSON}") == '{"debug": false}\n'
    finally:
        site.sh("gpu2", f"umount {folder}")
    assert_recovers(site, "pyinfra")
