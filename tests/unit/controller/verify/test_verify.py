import json

import pytest

from gpuwright.controller.clients.remote import Output
from gpuwright.controller.execute.fleet import Fleet
from gpuwright.controller.planning.checks import HOST_CHECKS
from gpuwright.controller.steps import catalog
from gpuwright.controller.steps.runtime import plan as runtime
from gpuwright.controller.verify import run, trials
from gpuwright.controller.verify.hosts import expect_only, verify_host
from gpuwright.controller.verify.model import Failed, Report, Skipped
from gpuwright.controller.verify.tensorflow import judge as judge_tensorflow
from gpuwright.shared import names
from gpuwright.shared.errors import UnreachableError
from gpuwright.shared.gpu import smi
from gpuwright.shared.kube import pods
from tests.unit.builders import DOCKER, machine, smi_rows, world, written

CARDS = smi_rows(("Tesla T4", 15109), ("Tesla T4", 15109))["output"].splitlines()
GOOD = {
    "version": "2.20.0",
    "devices": ["/physical_device:GPU:0"],
    "ran_on": "/task:0/device:GPU:0",
    "wrong": 0,
}


def log(report):
    return f"failed call to cuInit: CUDA error\ngpuwright-report:{json.dumps(report)}\n"


def pod(*, placed=True, booked=True, state=None, refusal=None, **status):
    conditions = [{"type": "PodScheduled", "status": "False", **refusal}] if refusal else []
    containers = [{"resources": {"limits": {names.GPU_MEM: "1"}}}]
    return {
        "metadata": {"annotations": {names.BOOKED_CARD: "GPU-0"} if booked else {}},
        "spec": {"containers": containers, **({"nodeName": "gpu1"} if placed else {})},
        "status": {
            "phase": "Pending",
            "conditions": conditions,
            "containerStatuses": [{"state": state or {}}],
        }
        | status,
    }


def host_checks(host, code=0, out=CARDS[1], err=""):
    """Return each check's layer at fault, or its status, given this result from `docker run`."""

    class Shell:
        def run(self, command, stdin):
            return Output(
                0, "\ngpuwright-reply:" + json.dumps({"result": {"code": code, "out": out, "err": err}}), ""
            )

    report = Report()
    verify_host(Fleet(world(host).inventory, lambda _: Shell(), {host.name: host.survey}), host.name, report)
    return {check.name: check.layer or check.status for check in report.checks}


def provisioned(**facts):
    return machine(files=written(runtime.plan(machine())), docker={**DOCKER, "runtimes": ["nvidia"]}, **facts)


def test_tensorflow_passes_on_the_device_with_the_right_product():
    assert "lists GPU:0, and multiplies matrices right on the GPU" in judge_tensorflow("GPU", 0, log(GOOD))


@pytest.mark.parametrize(
    ("code", "text", "cause"),
    [
        (0, log({"version": "2.20.0", "devices": ["/physical_device:CPU:0"]}), "(?s)finds no GPU.*cuInit"),
        (0, log(GOOD | {"ran_on": "/task:0/device:CPU:0"}), "not on the GPU"),
        (0, log(GOOD | {"wrong": 3}), "3 elements"),
        (139, log(GOOD), "status 139"),
        (0, "", "status 0"),
    ],
)
def test_tensorflow_fails_on_anything_less(code, text, cause):
    with pytest.raises(Failed, match=cause):
        judge_tensorflow("GPU", code, text)


@pytest.mark.parametrize(
    ("code", "output", "layer"),
    [
        (0, "\n".join(CARDS), "chooser"),
        (0, CARDS[1], "chooser"),
        (6, "No devices were found", "chooser"),
        (0, "", "chooser"),
        (127, "sh: nvidia-smi: not found", "runtime"),
        (18, "Driver/library version mismatch", "driver"),
    ],
)
def test_a_container_must_see_its_card_and_no_other(code, output, layer):
    with pytest.raises(Failed) as caught:
        expect_only("GPU-00000000", smi.parse(code, output), "chooser")
    assert caught.value.layer == layer


@pytest.mark.parametrize(
    ("stuck", "layer"),
    [
        (pod(booked=False, state={"terminated": {"exitCode": 0}}), "scheduler"),
        (pod(state={"waiting": {"reason": "ErrImagePull", "message": "a:1: not found"}}), "registry"),
        (pod(state={"waiting": {"reason": "CreateContainerError"}}), "runtime"),
        (pod(state={"terminated": {"reason": "StartError", "exitCode": 128}}), "runtime"),
        (pod(phase="Failed", reason="UnexpectedAdmissionError"), "device_plugin"),
        (pod(phase="Failed", reason="Evicted"), "kubelet"),
        (pod(placed=False), "scheduler"),
        (pod(placed=False, refusal={"reason": "SchedulerError", "message": "refused"}), "extender"),
        (pod(placed=False, refusal={"message": f"Post {names.EXTENDER_PATH}/filter: refused"}), "extender"),
    ],
)
def test_a_pod_that_does_not_run_names_its_layer(stuck, layer):
    with pytest.raises(Failed) as caught:
        trials._ended(stuck, waited=1000, pull=pods.PullWatch())
    assert caught.value.layer == layer


def test_a_pod_gets_time_and_a_full_node_is_no_failure():
    assert (
        trials._ended(pod(placed=False, refusal={"message": "not yet"}), waited=1, pull=pods.PullWatch())
        is None
    )
    assert (
        trials._ended(
            pod(state={"waiting": {"reason": "ContainerCreating"}}), waited=1000, pull=pods.PullWatch()
        )
        is None
    )
    with pytest.raises(Skipped, match="full"):
        trials._ended(
            pod(placed=False, refusal={"message": "1 Too many pods"}), waited=1, pull=pods.PullWatch()
        )


def test_a_test_pod_is_deleted_even_after_an_interruption():
    calls = []

    class Cluster:
        def __getattr__(self, verb):
            return lambda argument: calls.append((verb, argument))

    with (
        pytest.raises(KeyboardInterrupt),
        trials.Trials(Cluster(), 60, True).pod("gpu1", "image", ["true"], 1),
    ):
        raise KeyboardInterrupt
    (_, created), (verb, (deleted,)) = calls
    assert (verb, deleted["metadata"]["name"]) == ("delete", created["metadata"]["name"])
    assert "nodeName" not in created["spec"]


def test_a_provisioned_host_passes_and_a_fresh_one_does_not():
    assert host_checks(provisioned()) == dict.fromkeys(HOST_CHECKS, "passed")
    assert host_checks(machine())["runtime"] == "runtime"


def test_a_broken_driver_is_blamed_once():
    checks = host_checks(provisioned(smi={"code": 9, "output": ""}))
    assert checks == {"driver": "driver", "runtime": "passed", "docker": "skipped"}


@pytest.mark.parametrize(
    ("err", "layer"),
    [
        ("Unable to find image 'a' locally\npull access denied", "registry"),
        (
            "Unable to find image 'a' locally\nStatus: Downloaded newer image\nOCI runtime create failed",
            "runtime",
        ),
    ],
)
def test_a_container_that_docker_cannot_start_names_its_layer(err, layer):
    assert host_checks(provisioned(), 125, "", err)["docker"] == layer


def test_a_node_whose_kubelet_is_stopped_does_not_pass():
    checks = host_checks(provisioned(kubelet=None, containerd=None, kubelet_stopped=True))
    assert set(checks.values()) != {"passed"}


def test_an_unreachable_host_is_a_failed_check():
    def shell_for(name):
        raise UnreachableError(f"{name}: not reached")

    report = Report()
    run.verify(Fleet(world(machine()).inventory, shell_for), ["gpu1"], report)
    assert not report.ok
    assert [(check.host, check.layer) for check in report.checks] == [("gpu1", "connection")]


def test_apply_verifies_what_it_touched():
    fleet = Fleet(world(machine(), machine("gpu2")).inventory, None)
    assert run.scope_of(fleet, {"gpu2"}, catalog.select(["runtime"])) == run.Scope(["gpu2"], HOST_CHECKS)
    assert run.scope_of(fleet, set(), catalog.select()).checks == ()
