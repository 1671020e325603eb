"""Shares as limits, in real containers on the simulated driver. The library's own tests need no lab."""

import json
import subprocess

import pytest

from benchmarks.limited.rig import PROGRAM
from gpuwright.lab.build.workspaces import MUSL
from gpuwright.shared import names
from gpuwright.shared.gpu.limits import CONTEXT_MIB, HOST_FOLDER
from tests.lab import test_kernels as kernels
from tests.lab.site import BIN, eventually
from tests.lab.test_monitoring import USE_CARD
from tests.lab.workspaces import Workspaces

SOURCE = PROGRAM.read_text()
CONFIG = "/etc/nvidia-container-runtime/config.toml"
PLUGINS = ("--namespace=kube-system", f"--selector=app.kubernetes.io/name={names.DEVICE_PLUGIN}")


def with_python(site, name, share, *expressions, percent=0, **more):
    """A pod that runs benchmarks/limited/program.py, or else sleeps."""
    pod = site.pod(name, share=share, **more)
    [container] = pod["spec"]["containers"]
    container["image"] = site.image("tensorflow")
    container["resources"]["limits"] |= {names.GPU_PERCENT: percent} if percent else {}
    if expressions:
        container["command"] = ["python3", "-c", SOURCE, *expressions, "time.sleep(86400)"]
    return pod


def in_pod(site, pod, *expressions):
    """Run the program with no variable at all."""
    command = ("env", "-i", "/usr/local/bin/python3", "-", *expressions)
    return list(
        map(json.loads, site.lab.kubectl("exec", "-i", pod, "--", *command, stdin=SOURCE).stdout.splitlines())
    )


def pods_in(site):
    cards = [card for node in site.json("inspect")["nodes"] for card in node["cards"]]
    return {pod["name"]: pod for card in cards for pod in card["pods"]}


@pytest.fixture
def workspaces(provisioned):
    made = Workspaces(provisioned)
    yield made
    made.clear()


@pytest.mark.keeps_provisioning
def test_a_pod_stops_at_its_share_its_neighbour_goes_on_and_an_unbooked_one_sees_nothing(provisioned):
    site = provisioned
    greedy = with_python(site, "greedy", 4, "start() or fill()", node="gpu2")
    neighbour = with_python(site, "neighbour", 9, node="gpu2", securityContext={"runAsUser": 4321})
    neighbour["spec"]["containers"][0]["securityContext"] = {"readOnlyRootFilesystem": True}
    bypassing = site.pod("bypassing", share=1, node="gpu2")
    bypassing["spec"]["containers"][0]["command"] = [USE_CARD, "100"]
    split = with_python(site, "split", 6, divided_over=2)
    site.start(greedy, neighbour, bypassing, split, site.pod("unbooked", node="gpu1"))

    log = eventually(
        lambda: (text := site.lab.kubectl("logs", "greedy").stdout).count("\n") > 1 and text, "a refusal"
    )
    assert f"{4096 - CONTEXT_MIB}" in log.splitlines()
    assert "gpuwright: refused 64 MiB of GPU memory" in log
    assert in_pod(site, "neighbour", "start() or fill()") == [9216 - CONTEXT_MIB]
    assert in_pod(site, "greedy", "start()") == [2]
    assert in_pod(site, "split", "start(0) or fill()", "start(1) or fill()") == [3072 - CONTEXT_MIB] * 2
    query = ("nvidia-smi", "--query-gpu=memory.total,memory.used", "--format=csv,noheader")
    assert site.lab.kubectl("exec", "greedy", "--", *query).stdout == "4096 MiB, 4096 MiB\n"
    assert (
        site.lab.kubectl("exec", "unbooked", "--", "sh", "-c", "echo /dev/nvidia*").stdout == "/dev/nvidia*\n"
    )

    seen = eventually(lambda: (now := pods_in(site))["greedy"]["used_mib"] and now, "the agent's reading")
    assert (seen["greedy"]["limit"], seen["neighbour"]["limit"]) == ("library", "library")
    assert 4096 - CONTEXT_MIB < seen["greedy"]["used_mib"] <= 4096
    [finding] = site.json("doctor", "--limit", "gpu2", code=None)["findings"]
    assert (finding["check"], finding["evidence"].split()[2]) == ("escapes_limit", "bypassing")


@pytest.mark.keeps_provisioning
def test_the_limit_holds_in_a_kernel(provisioned):
    kernel = kernels.started(provisioned, "tensorflow")
    try:
        cell = SOURCE.partition("if __name__")[0] + "print(start() or fill())"
        assert kernels.client(provisioned, "run", kernel, cell).split()[-1] == str(2048 - CONTEXT_MIB)
    finally:
        kernels.stop(provisioned, kernel)


@pytest.mark.keeps_provisioning
@pytest.mark.full
def test_the_limit_holds_over_ssh_in_a_workspace_with_a_ratio(workspaces):
    workspaces(
        "create", "box", "--kind=ssh", "--gpu-mem=3", "--gpu-percent=30%", f"--key={workspaces.key('ann')}"
    )
    done = workspaces("connect", "box", command=["python3", "-", "start() or fill()"], stdin=SOURCE)
    assert done.stdout == f"{3072 - CONTEXT_MIB}\n"
    assert "gpuwright: refused" in done.stderr
    assert [pod["percent"] for pod in pods_in(workspaces.site).values()] == [30]


@pytest.mark.full
def test_ratios_are_booked_by_card_and_split_the_throughput(provisioned):
    site = provisioned
    site.start(*(with_python(site, f"p{n}", 2, percent=n, node="gpu2") for n in (30, 70)))
    site.start(*(with_python(site, f"sixty{n}", 1, percent=60, node="gpu1") for n in (1, 2)))
    site.create(with_python(site, "third", 1, percent=60, node="gpu1"))
    assert site.cards_in("sixty1") != site.cards_in("sixty2")
    assert "at most 40% of the compute" in site.gpuwright("why", "default/third").stdout

    begin = float(site.sh("gpu2", "date +%s")) + 5
    command = ("python3", "-c", SOURCE, f"start() or busy({begin}, {begin + 10})")
    runs = [
        subprocess.Popen(site.lab.kubectl_command("exec", pod, "--", *command), stdout=subprocess.PIPE)
        for pod in ("p30", "p70")
    ]
    steps = [int(run.communicate()[0]) for run in runs]
    print(f"steps: {steps}")
    assert 100 * steps[0] / sum(steps) == pytest.approx(30, abs=5)
    assert "nodeName" not in site.get("pod", "third")["spec"]


@pytest.mark.full
def test_the_limit_outlasts_a_new_plugin_and_a_reboot_and_a_musl_image_still_runs(provisioned):
    site = provisioned
    musl = site.pod("musl", share=1, node="gpu2")
    musl["spec"]["containers"][0]["image"] = f"{site.lab.registry}/{MUSL}"
    site.start(with_python(site, "lasting", 4, node="gpu2"), musl)
    assert site.lab.kubectl("exec", "musl", "--", "echo", "runs").stdout == "runs\n"
    site.lab.kubectl("delete", "pods", *PLUGINS)
    assert in_pod(site, "lasting", "start() or fill()") == [4096 - CONTEXT_MIB]

    site.sh("gpu2", f"touch -d yesterday {HOST_FOLDER}/*/")
    eventually(lambda: site.sh("gpu2", f"ls -d {HOST_FOLDER}/*/").count("\n") == 2, "the old folders to go")
    site.lab.power_off("gpu2")
    site.lab.power_on("gpu2")
    # A kubelet that boots rejects its GPU pods, because no device plugin has registered yet.
    eventually(lambda: site.get("pod", "lasting")["status"]["phase"] == "Failed", "the kubelet's refusal")
    site.start(with_python(site, "next", 4, node="gpu2"))
    assert in_pod(site, "next", "start() or fill()") == [4096 - CONTEXT_MIB]


@pytest.mark.full
def test_three_workspaces_of_8_gib_take_turns_on_one_card_of_14(workspaces):
    site, key, users = workspaces.site, workspaces.key("ann"), ("ann", "bob", "cat")
    asked = ("--kind=ssh", "--gpu-mem=8", "--on-demand", f"--key={key}")
    assert "no node has gpuwright_mode: on_demand" in workspaces("create", "ann", *asked, code=2).stderr
    site.start(site.pod("holder", share=1, node="gpu2"))
    site.set("gpu2", mode="on-demand")
    assert "default/holder" in site.gpuwright("apply", "--yes", code=2).stderr
    site.lab.kubectl("delete", "pod", "holder")
    try:
        assert {check["status"] for check in site.json("apply", "--yes")["checks"]} == {"passed"}
        site.gpuwright("verify", "--limit", "gpu2")
        for name in users:
            workspaces("create", name, *asked)
        assert "24/28" in site.gpuwright("inspect").stdout
        site.create(site.pod("ordinary", share=1, node="gpu2"))
        assert names.ON_DEMAND_LABEL in site.gpuwright("why", "default/ordinary").stdout

        def run_in(name):
            (site.folder / "program.py").write_text(SOURCE)
            steps = ("start() or fill()", "time.time()", "time.sleep(8)", "time.time()")
            argv = (
                BIN / "gpuwright",
                "workspace",
                "connect",
                name,
                "-i",
                site.inventory,
                "--",
                "python3",
                "-",
                *steps,
            )
            with (site.folder / "program.py").open() as source:
                return subprocess.Popen(
                    argv, stdin=source, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
                )

        outputs = [run.communicate() for run in [run_in(name) for name in users]]
        results = [list(map(json.loads, out.splitlines())) for out, _ in outputs]
        assert [result[0] for result in results] == [8192 - CONTEXT_MIB] * 3
        moments = [
            moment
            for _, began, _, ended in sorted(results, key=lambda one: one[1])
            for moment in (began, ended)
        ]
        assert moments == sorted(moments)
        assert sum("gpuwright: waiting for 8 GiB" in err for _, err in outputs) == 2
        assert len(site.get("events", "-n", "gpuwright", "--field-selector=reason=GPULeaseWaiting")) >= 2
    finally:
        workspaces.clear()
        site.lab.kubectl("delete", "pods", "--selector=test")
        eventually(lambda: not pods_in(site), "the pods to go")
        site.set("gpu2", mode="mixed")
        site.gpuwright("apply", "--yes")


@pytest.mark.full
def test_requiring_bookings_waits_for_older_pods_and_takes_no_card(provisioned, engine):
    site = provisioned

    def apply():
        return site.playbook("site").text if engine == "ansible" else site.gpuwright("apply", "--yes").text

    def is_shut():
        return "unprivileged = false" in site.sh("gpu2", f"cat {CONFIG}")

    def restart_container(pod):
        site.lab.kubectl("exec", pod, "--", "touch", "/tmp/end")
        eventually(
            lambda: site.get("pod", pod)["status"]["containerStatuses"][0]["restartCount"], "a restart"
        )
        site.lab.kubectl("wait", "--for=condition=Ready", f"pod/{pod}")

    def restartable(name):
        pod = site.pod(name, share=1, node="gpu2")
        pod["spec"]["containers"][0]["command"] = ["sh", "-c", "until [ -e /tmp/end ]; do sleep 0.2; done"]
        return pod

    site.set(require_booking=False, enforcement="off")
    apply()
    assert not is_shut()
    site.start(restartable("older"), site.pod("unbooked", node="gpu2"))
    card = site.cards_in("unbooked")
    site.start(site.pod("whole", gpus=1, node="gpu1"))
    assert site.json("doctor", "--limit", "gpu1", code=None)["findings"] == []
    site.lab.kubectl("delete", "pod", "whole")

    site.set(require_booking=True, enforcement="library")
    assert "default/older, default/unbooked" in apply()
    assert not is_shut()
    restart_container("older")
    assert site.cards_in("older") == card
    checks = {one["check"] for one in site.json("doctor", "--limit", "gpu2", code=None)["findings"]}
    assert checks >= {"escapes_limit", "exposed_cards"}
    assert "not limited" in site.gpuwright("inspect").stdout

    site.start(restartable("newer"))
    site.lab.kubectl("delete", "pods", "older", "unbooked")
    eventually(
        lambda: "default/" not in site.gpuwright("plan", "--only", "booking").text, "their containers to end"
    )
    apply()
    assert is_shut()
    restart_container("newer")
    assert site.cards_in("newer") == card
