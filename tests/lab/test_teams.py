"""A group on the lab's three cards of 14 GiB: two on gpu1, and one on gpu2."""

import json
import sqlite3
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx
import pytest

from gpuwright.shared import names
from tests.lab.group import SMITH
from tests.lab.site import BIN, Site, eventually
from tests.lab.test_monitoring import USE_CARD

pytestmark = pytest.mark.full

QUEUE = ("--namespace=kube-system", f"--selector=app.kubernetes.io/name={names.QUEUE}")
SERVICES = (
    f"app.kubernetes.io/name in ({names.QUEUE},{names.EXTENDER},{names.DEVICE_PLUGIN},{names.NODE_AGENT})"
)
# Runs until it is told to end, and says so when it gets its grace period.
UNTIL_TOLD = (
    "trap 'echo saving; exit 143' TERM; echo began; until [ -e /tmp/end ]; do sleep 0.2; done; echo ended"
)


def test_a_day_of_three_teams(group):
    site, kubectl = group.site, group.site.lab.kubectl
    assert {one["name"]: one["status"] for one in group.apply()["checks"]}["queue"] == "passed"
    with group.stopwatch() as held:
        # Six requests at once, of which the team's 14 GiB hold two.
        plain = [site.pod(f"plain{n}", share=5) for n in range(4)]
        with ThreadPoolExecutor() as pool:
            makers = [pool.submit(group.create_in, "speech", pod) for pod in plain]
            makers += [
                pool.submit(group.submit, "cat", "--gpu-mem=5", "--no-borrow", script=UNTIL_TOLD)
                for _ in "12"
            ]
        own_jobs = [maker.result() for maker in makers][4:]
        eventually(lambda: len(group.running("speech")) == 2, "two pods")
        refused = group(
            "workspace", "create", "cat", "--kind=ssh", "--user=cat", "--gpu-mem=5", code=1
        ).stderr
        assert "over quota: the team speech holds 10 of 14 GiB (" in refused
        assert all(f"{pod}" in refused for pod in group.running("speech"))

        group.create_in("speech", site.pod("sneak", share=5, nodeName="gpu1"))
        eventually(
            lambda: "GPUQuotaExceeded" in kubectl("get", "events", "-n", "team-speech").stdout, "an eviction"
        )
        eventually(lambda: len(group.running("speech")) == 2, "the pod that named its node to go")
        for job in own_jobs:
            assert "cancelled" in group("job", "cancel", job).stdout
        kubectl("delete", "pods", "-n", "team-speech", "--selector=test")

        # One team takes all three cards, two of them borrowed.
        sweep = [group.submit(SMITH, "--gpus=1", script=UNTIL_TOLD) for _ in range(3)]
        eventually(lambda: [one["state"] for one in group.jobs(*sweep)] == ["running"] * 3, "three jobs")
        assert [one["borrowed"] for one in group.jobs(*sweep)] == [False, True, True]
        group("workspace", "create", "ann", "--profile=small", "--user=ann")
        [returned] = [one for one in group.jobs(*sweep) if one["state"] == "waiting"]
        assert "its GPU was borrowed, and workspace-ann" in returned["detail"]
        [waiting] = site.json("queue")["waiting"]
        assert (waiting["name"], waiting["user"], waiting["cause"]) == (returned["name"], SMITH, "team_quota")

        # A job has its owner's home and the datasets, and passes on its exit code.
        group("workspace", "connect", "ann", f"--identity={group.key}", command=["echo from-ann > note"])
        script = "cat note /data/digits/README; touch /team/made /data/digits/no; exit 7"
        done = group("job", "run", "--user=ann", "--gpu-mem=2", command=["sh", "-c", script], code=7)
        assert "from-ann\nten digits\n" in done.stdout
        assert [line for line in done.stdout.splitlines() if "touch" in line] == [
            "touch: cannot touch '/data/digits/no': Read-only file system"
        ]
        assert (
            "ann in the team vision holds 4 of 8 GiB"
            in group(
                "workspace", "create", "more", "--profile=small", "--user=ann", "--gpu-mem=5", code=1
            ).stderr
        )

        before = group.running("robots")
        kubectl("delete", "pods", "--namespace=kube-system", "--selector", SERVICES)
        site.sh("cp1", "pkill -x kube-scheduler")
        site.sh("gpu1", "systemctl restart kubelet")
        group("workspace", "stop", "ann", "--reason=the demo is over")
        eventually(lambda: len(group.running("robots")) == 3, "the returned job to run again")
        assert before < group.running("robots")
        for pod in group.running("robots"):
            kubectl("exec", "-n", "team-robots", pod, "--", "touch", "/tmp/end")
        logs = {job: group("job", "logs", "-f", job).stdout for job in sweep}
        assert [one["exit_code"] for one in group.jobs(*sweep)] == [0, 0, 0]

    lines = logs.pop(returned["name"]).splitlines()
    assert [line for line in lines if not line.startswith("gpuwright: ")] == [
        "began",
        "saving",
        "began",
        "ended",
    ]
    assert list(logs.values()) == ["began\nended\n"] * 2

    def reported():
        report = site.json("usage", "--by=team")
        return report if report["until"] > held.ended else None

    rows = {row["team"]: row["booked_gib_hours"] for row in eventually(reported, "the last count")["rows"]}
    print(f"reported {rows}, and watched {held.gib_hours}")
    assert sum(rows[team] for team in held.gib_hours) == pytest.approx(sum(held.gib_hours.values()), rel=0.02)
    assert rows["robots"] == pytest.approx(held.gib_hours["robots"], rel=0.02)
    assert f'"\'{SMITH}","robots"' in group("usage", "--csv").stdout
    assert "the demo is over" in group("workspace", "list").stdout


def test_jobs_end_for_a_reason_and_use_is_measured(group):
    site = group.site
    group.apply()
    limited = group("job", "run", "--user=bob", "--gpu-mem=1", "--time=8s", command=["sleep", "99"], code=124)
    assert "bob had no home" in limited.stderr
    assert "time limit" in limited.stderr
    missing = ("--user=bob", "--gpu-mem=1", f"--image={site.lab.registry}/none:1")
    assert "could not start" in group("job", "run", *missing, command=["true"], code=1).stderr
    assert (
        "executable file not found" in group("job", "run", "--user=bob", command=["pithon"], code=128).stderr
    )
    assert (
        "could never start" in group("job", "run", "--user=bob", "--gpus=1", command=["true"], code=2).stderr
    )
    echoed = group("job", "run", "--user=bob", command=["echo", "$(HOME)", "$$", "a  b"])
    assert echoed.stdout == "$(HOME) $$ a  b\n"

    image = f"--image={site.variables['gpuwright_cuda_image']}"
    user = group.submit("cat", "--gpu-mem=4", image, script=f"exec {USE_CARD} 1024")
    row = eventually(
        lambda: next(
            (one for one in site.json("usage", "--user=cat")["rows"] if one["used_gib_hours"]), None
        ),
        "a reading",
    )
    assert 0 < row["memory_percent"] <= 45
    assert [one["node"] for one in site.json("usage", "--by=gpu")["rows"]]

    # While the queue is down, a job runs on, another can be cancelled, and the time shows as a gap.
    site.lab.kubectl("scale", "-n", "kube-system", f"deployment/{names.QUEUE}", "--replicas=0")
    site.lab.kubectl("wait", "--for=delete", "pods", *QUEUE)
    late, never = (group.submit("cat", "--gpu-mem=1", script="echo late") for _ in "12")
    group("job", "cancel", never)
    site.start(site.pod("outsider", share=1))
    assert "does not answer" in group("queue", code=1).stderr
    time.sleep(45)
    assert [one["state"] for one in group.jobs(user, late, never)] == ["running", "waiting", "cancelled"]
    site.lab.kubectl("scale", "-n", "kube-system", f"deployment/{names.QUEUE}", "--replicas=1")
    assert group("job", "logs", "-f", late).stdout == "late\n"
    assert "Gap from" in group("usage").stderr
    group("usage", f"--backup={site.folder}/history.db")
    with closing(sqlite3.connect(site.folder / "history.db")) as db:
        assert db.execute("SELECT count(*) FROM gaps").fetchone() == (1,)
    assert "network_policies" in {one["check"] for one in site.json("doctor", code=None)["findings"]}


def test_a_home_is_backed_up_restored_and_moved_and_a_drain_tells_its_people(group):
    site = group.site
    group.apply()

    def ssh(script, *options, **more):
        return group(
            "workspace", "connect", "ann", f"--identity={group.key}", *options, command=[script], **more
        )

    group("workspace", "create", "ann", "--profile=small", "--user=ann")
    ssh("mkdir -p 'a b' && echo one > 'a b/é' && ln -s /etc link && head -c 3000000 /dev/urandom > big")
    listing = """find . -name 'before-restore*' -prune -o -name '.gpuwright*' \
        -o -type f -exec sha256sum {} + -o -printf '%p %l %m %u\\n' | sort"""
    original, backup = ssh(listing).stdout, str(site.folder / "ann.tar.gz")
    group("workspace", "backup", "ann", backup)
    ssh("echo two > 'a b/é'; rm big")
    assert "Stop it first" in group("workspace", "restore", "ann", backup, code=2).stderr
    group("workspace", "stop", "ann")
    aside = site.json("workspace", "restore", "ann", backup)["replaced_files_in"]

    source = site.json("workspace", "list")["workspaces"][0]["node"]
    [target] = {"gpu1", "gpu2"} - {source}
    group("workspace", "move", "ann", f"--node={target}")
    assert site.sh(source, "ls -A /var/lib/gpuwright-homes/team-vision/ann") == ""
    group("workspace", "update", "ann", "--gpu-mem=6")
    assert site.json("workspace", "start", "ann")["node"] == target
    assert ssh(listing).stdout == original
    assert ssh(f"cat '{aside}/a b/é'; echo $ALIYUN_COM_GPU_MEM_POD").stdout == "two\n6\n"

    job = group.submit("cat", "--gpu-mem=4", f"--node={target}", script=UNTIL_TOLD)
    eventually(lambda: group.jobs(job)[0]["state"] == "running", "the job")
    affected = site.json("node", "drain", target, "--dry-run")["affected"]
    assert {(one["kind"], one["user"]) for one in affected} >= {("workspace", "ann"), ("job", "cat")}
    group("node", "drain", target, "--deadline=10s", "--reason=new fans", "--yes")
    eventually(lambda: group.jobs(job)[0]["state"] == "waiting", "the job to go back")
    assert f"{target} takes no new pods" in group.jobs(job)[0]["detail"]
    assert (
        f"{target} is cordoned" in eventually(lambda: site.json("queue")["waiting"], "its place")[0]["reason"]
    )
    assert "ann" in group("node", "resume", target).stdout
    eventually(lambda: group.jobs(job)[0]["state"] == "running", "the job to run again")
    group("workspace", "start", "ann")
    assert "(new fans)" in ssh("sleep 2", "--tty").stdout
    assert "new fans" not in ssh("sleep 2", "--tty").stdout

    [pod] = group.running("vision")
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
    path = f"/api/v1/namespaces/team-vision/pods/{pod}/eviction"
    site.lab.kubectl("create", "--raw", path, "-f", "-", stdin=json.dumps(eviction))
    eventually(
        lambda: "was evicted from" in site.json("workspace", "list")["workspaces"][0]["notices"][-1],
        "a notice",
    )

    # A person who leaves loses access, and no file.
    group("workspace", "start", "ann")
    site.variables["gpuwright_teams"]["vision"]["members"].remove("ann")
    assert "ann is no longer in the team vision" in site.gpuwright("apply", "--yes").text
    ssh("true", code=255)
    assert "big" in site.sh(target, "ls /var/lib/gpuwright-homes/team-vision/ann")


def test_kernels_count_against_the_quota_and_an_idle_stop_is_explained(group):
    site = group.site
    site.set(workspaces={"nb": {"kind": "jupyter", "user": "bob", "gpu_mem": 5}})
    site.variables["gpuwright_workspaces"]["nap"] = {"kind": "ssh", "user": "cat", "idle_timeout": 1}
    site.set(share_wait=3)
    group.apply()
    argv = [BIN / "gpuwright", "workspace", "connect", "nb", "--json", "-i", site.inventory]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True) as tunnel:
        try:
            base, _, token = json.loads(tunnel.stdout.readline())["url"].partition("lab?")
            answers = [httpx.post(f"{base}api/kernels?{token}", timeout=120, trust_env=False) for _ in "12"]
        finally:
            tunnel.terminate()
    assert answers[0].status_code == 201
    assert "over quota: bob in the team vision holds 5 of 8 GiB (kernel-" in answers[1].text
    assert "bob" in group("inspect").stdout

    def notices():
        return {one["name"]: one["notices"] for one in site.json("workspace", "list")["workspaces"]}["nap"]

    assert "because nobody was connected" in eventually(notices, "the idle stop")[-1]


def test_teams_are_rolled_back_and_removed_without_their_data(group, engine):
    site = group.site
    plain = Site(site.lab, site.folder / "plain")
    plain.folder.mkdir()
    plain.gpuwright("apply", "--yes", "--skip-tensorflow")
    before = site.leftovers()
    site.playbook("site") if engine == "ansible" else group.apply()
    site.gpuwright("plan", "--exit-code")
    site.undo(engine, "rollback")
    assert sorted(site.leftovers()) == sorted(before)

    group.apply()
    group("job", "run", "--user=ann", command=["sh", "-c", "echo kept > file; echo ours > /team/file"])
    job = group.submit("cat", "--gpu-mem=1", script=UNTIL_TOLD)
    eventually(lambda: group.jobs(job)[0]["state"] == "running", "the job")
    site.undo(engine, "remove")
    assert site.leftovers() == []
    files = "cat /var/lib/gpuwright-homes/team-vision/*/file; ls /var/lib/gpuwright-homes/kube-system/*"
    assert set("".join(site.sh(host, files, check=False) for host in site.hosts).split()) >= {
        "kept",
        "ours",
        "history.db",
    }
