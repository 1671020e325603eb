"""The checks on nodes and of the gateway, against a cluster that answers from memory."""

import json
import sys
import time
import types

import pytest

from gpuwright.controller.config.settings import Settings
from gpuwright.controller.planning import own_image, service_objects
from gpuwright.controller.planning.nodes import GpuNode
from gpuwright.controller.verify import dns, gateway, kernel_trial, network, scripts
from gpuwright.controller.verify.model import Failed, Report, Skipped
from gpuwright.controller.verify.nodes import NodeChecks
from gpuwright.controller.verify.trials import Trials
from gpuwright.shared import names, pins
from gpuwright.shared.gpu.usage import cluster_usage
from gpuwright.shared.workspaces import gateway as gateway_objects
from tests.unit.builders import CONTAINERD, machine, node, world
from tests.unit.services import builders as shared

UUID = "GPU-gpu1-0"
SMI = f"0, {UUID}, Tesla T4, 15109, 550.163.01, 00000000:00:00.0"
READY = {"type": "Ready", "status": "True"}
SKU = {"key": "sku", "value": "gpu", "effect": "NoSchedule"}
UNVERIFIED = {"key": names.UNVERIFIED_TAINT, "effect": "NoSchedule"}


def printed(**report):
    return f"gpuwright-report:{json.dumps(report)}\n"


def cuda_log(capability=(7, 5)):
    return printed(cards=[{"name": "card", "uuid": UUID, "capability": capability, "wrong": 0}])


def gpu_node(architecture="amd64", taints=()):
    labels = {names.SHARE_LABEL: "true", names.SLICES_LABEL: "1"}
    made = node("gpu1", labels=labels, allocatable={names.GPU_MEM: "14"})
    made["metadata"]["annotations"] = shared.node("gpu1", 14)["metadata"]["annotations"]
    made["status"]["nodeInfo"]["architecture"], made["spec"]["taints"] = architecture, list(taints)
    return made


def workload(kind, name, image="old"):
    spec = {"selector": {"matchLabels": {}}, "template": {"spec": {"containers": [{"image": image}]}}}
    return {"kind": kind, "metadata": {"name": name, "namespace": "default"}, "spec": spec}


class Cluster:
    """A cluster in which every test pod ends at once, and TensorFlow finds no GPU."""

    def __init__(self, *nodes, capability=(7, 5)):
        self.nodes, self.capability, self.created = list(nodes), capability, []
        self.create = self.created.append

    def nodes_and_pods(self, *queries):
        return self.nodes, []

    get_each = nodes_and_pods

    def find(self, kinds, **_):
        return self.get(kinds)

    def get(self, kind, *query):
        if kind == "node":
            return self.nodes
        if kind == "pods":
            return [{"metadata": {"name": "a"}, "status": {"conditions": [READY]}}]
        pod = json.loads(json.dumps(self.created[-1]))
        pod["spec"]["nodeName"], pod["metadata"]["annotations"] = (
            "gpu1",
            {names.BOOKED_CARD: UUID, names.CARD_INDEX: "0"},
        )
        pod["spec"]["containers"][0].setdefault("resources", {})
        ended = {"state": {"terminated": {"exitCode": 0}}}
        return [pod | {"status": {"phase": "Succeeded", "containerStatuses": [ended]}}]

    def must(self, *arguments):
        if scripts.source("cuda") in self.created[-1]["spec"]["containers"][0]["command"]:
            return cuda_log(self.capability)
        if self.created[-1]["spec"]["containers"][0]["command"][0] == "sh":
            return SMI
        return printed(version="2.17.0", devices=["/physical_device:CPU:0"])

    def delete(self, objects):
        pass


def run_checks(cluster, host=None, wanted=("cuda", "user_pods", "tensorflow"), **survey):
    host = host or machine()
    objects = [
        workload("DaemonSet", service_objects.DEVICE_PLUGIN),
        workload("ConfigMap", names.WHOLE_CARDS_READY),
    ]
    seen = world(machine(), nodes=cluster.nodes, objects=objects, **survey).cluster
    trials = Trials(cluster, 60, True, None, host.target.settings.pull_secrets())
    checks, report = NodeChecks(host, seen, trials), Report(wanted)
    checks.run(report)
    checks.run_tensorflow(report)
    return {check.name: check for check in report.checks}


@pytest.mark.parametrize(
    ("architecture", "capability", "settings", "status", "words"),
    [
        ("amd64", (9, 0), {}, "failed", "finds no GPU"),
        ("arm64", (9, 0), {}, "skipped", "amd64 only, not for arm64"),
        ("amd64", (10, 0), {}, "skipped", "compute capability 10.0"),
        (
            "amd64",
            (12, 0),
            {"tensorflow_image": "own.test/tensorflow/tensorflow:2.17.0-gpu"},
            "skipped",
            "12.0",
        ),
        ("arm64", (12, 1), {"tensorflow_image": "own.test/tensorflow:25.02"}, "failed", "finds no GPU"),
        ("amd64", (9, 0), {"tensorflow_check": False}, "skipped", "is off"),
    ],
)
def test_tensorflow_is_tried_where_its_image_can_work(architecture, capability, settings, status, words):
    cluster = Cluster(gpu_node(architecture), capability=capability)
    checks = run_checks(cluster, machine(settings=settings))
    assert (checks["cuda"].status, checks["tensorflow"].status) == ("passed", status)
    assert words in checks["tensorflow"].detail
    assert len(cluster.created) == 1 + (status == "failed")


def container_of(cluster):
    return cluster.created[0]["spec"]["containers"][0]


def test_the_cuda_trial_runs_in_the_image_that_the_node_has():
    ours = own_image.reference(Settings())
    for loaded, expected in (([ours], ours), ([], "old")):
        cluster = Cluster(gpu_node())
        run_checks(cluster, machine(containerd=CONTAINERD | {"images": loaded}))
        container = container_of(cluster)
        assert (container["image"], container["imagePullPolicy"]) == (expected, "Never")
        assert container["env"] == [{"name": "NVIDIA_DRIVER_CAPABILITIES", "value": "compute,utility"}]


def test_nvidia_smi_is_tried_even_where_the_driver_is_older_than_the_images_cuda():
    cluster = Cluster(gpu_node())
    assert run_checks(cluster, wanted=("shared_pod",))["shared_pod"].status == "passed"
    assert container_of(cluster)["env"] == [{"name": "NVIDIA_DISABLE_REQUIRE", "value": "true"}]


@pytest.mark.parametrize(
    ("state", "status", "words"),
    [
        ("Default, P0, Enabled, 0", "skipped", "MIG"),
        ("Default, [GPU requires reset], [N/A], 0", "failed", "reset"),
    ],
)
def test_a_host_that_can_share_no_card_says_why(state, status, words):
    check = run_checks(Cluster(gpu_node()), machine(smi={"code": 0, "output": f"{SMI}, {state}"}))["cuda"]
    assert check.status == status
    assert words in check.detail


def test_a_divided_pod_fails_where_the_extender_books_one_card():
    two = gpu_node()
    two["metadata"]["annotations"] = shared.node("gpu1", 7, 7)["metadata"]["annotations"]
    cluster = Cluster(two)
    check = run_checks(cluster, wanted=("divided_pod",))["divided_pod"]
    assert (check.status, check.layer) == ("failed", "extender")
    assert cluster.created[0]["metadata"]["labels"][names.GPU_COUNT] == "2"


@pytest.mark.parametrize(("seen", "status"), [(UUID, "passed"), ("GPU-other", "failed")])
def test_a_mixed_node_must_give_the_whole_card_that_was_booked(monkeypatch, seen, status):
    mixed = gpu_node()
    mixed["metadata"]["annotations"] = shared.node("gpu1", 14, mixed=True)["metadata"]["annotations"]
    mixed["metadata"]["labels"][names.MODE_LABEL] = "mixed"
    mixed["status"]["allocatable"][names.WHOLE_GPU] = "1"
    monkeypatch.setattr(Cluster, "must", lambda *_: SMI.replace(UUID, seen))
    checks = run_checks(Cluster(mixed), machine(settings={"mode": "mixed"}), wanted=("gpu_pod",))
    assert checks["gpu_pod"].status == status


def test_only_a_new_node_has_its_pod_network_tried(monkeypatch):
    monkeypatch.setattr(network, "check", lambda trials, node, image: f"tried {node}")
    new = run_checks(Cluster(gpu_node(taints=[UNVERIFIED])), wanted=("pod_network",))
    assert new["pod_network"].detail == "tried gpu1"
    assert run_checks(Cluster(gpu_node()), wanted=("pod_network",)) == {}


def test_a_managed_node_pulls_it_with_the_sites_secrets():
    target = machine(settings={"image_registry": "own.test/team", "image_pull_secrets": ["login"]}).target
    cluster = Cluster(gpu_node())
    assert (
        run_checks(cluster, GpuNode(cluster.nodes[0], target), image_pushed=True)["cuda"].status == "passed"
    )
    container = container_of(cluster)
    assert container["image"].startswith("own.test/team/gpuwright:")
    assert container["imagePullPolicy"] == "IfNotPresent"
    assert [pod["spec"]["imagePullSecrets"] for pod in cluster.created] == [[{"name": "login"}]] * 2


def test_a_taint_that_keeps_users_out_is_named():
    passing = [UNVERIFIED, {"key": names.WHOLE_GPU, "effect": "NoSchedule"}]
    cluster = Cluster(gpu_node(taints=[SKU, *passing]))
    check = run_checks(cluster)["user_pods"]
    assert check.status == "skipped"
    assert "the taint sku=gpu:NoSchedule. " in check.detail
    assert "user_pods" not in run_checks(cluster, machine(settings={"tolerations": ["sku=gpu:NoSchedule"]}))


@pytest.mark.parametrize(
    ("nodes", "outcome", "words"),
    [
        ([gpu_node(taints=[UNVERIFIED])], Skipped, "no kernel or CoreDNS can run"),
        ([gpu_node(taints=[UNVERIFIED]), node("cp1")], Skipped, "every Node that could hold a kernel"),
        ([gpu_node(taints=[SKU])], Failed, "gpu1 has the taint sku=gpu:NoSchedule.*gpuwright_tolerations"),
        ([gpu_node("arm64")], Failed, "amd64 only.*gpuwright_kernel_image"),
    ],
)
def test_the_gateway_check_says_why_no_kernel_can_run(nodes, outcome, words):
    survey = world(machine(), objects=[workload("Deployment", gateway_objects.NAME)]).cluster
    settings = Settings(kernel_image=pins.TENSORFLOW_JUPYTER_IMAGE)
    with pytest.raises(outcome, match=words):
        gateway.check(settings, survey, Trials(Cluster(*nodes), 60, True))


def judge_kernel(monkeypatch, capsys, cuda, tensorflow, torch):
    """Run the kernel's script with frameworks that see so many GPUs, or are not installed."""
    modules = {
        "tensorflow": {
            "config": types.SimpleNamespace(list_physical_devices=lambda kind: [kind] * tensorflow)
        },
        "torch": {"cuda": types.SimpleNamespace(is_available=lambda: torch > 0, device_count=lambda: torch)},
    }
    for (name, members), count in zip(modules.items(), (tensorflow, torch), strict=True):
        module = None if count is None else types.SimpleNamespace(__spec__=name, **members)
        monkeypatch.setitem(sys.modules, name, module)
    monkeypatch.setenv(names.CARD_INDEX, "0")
    asked = {"smi_command": ["echo", SMI], "cuda_script": f"print({cuda!r})", "frameworks": list(modules)}
    kernel_trial.trial(3, asked | {"index_variable": names.CARD_INDEX})
    report = scripts.report_in(capsys.readouterr().out)
    return gateway._judge_gpu("mine", report, cluster_usage([gpu_node()], []))


@pytest.mark.parametrize(
    ("tensorflow", "torch", "seeing"),
    [(None, None, "CUDA"), (1, None, "CUDA and TensorFlow"), (0, 1, "CUDA and PyTorch")],
)
def test_the_gateway_check_lists_who_sees_the_card(monkeypatch, capsys, tensorflow, torch, seeing):
    assert judge_kernel(monkeypatch, capsys, cuda_log(), tensorflow, torch) == f"its card is seen by {seeing}"


@pytest.mark.parametrize(
    ("cuda", "tensorflow", "words"),
    [
        (cuda_log(), 0, "TensorFlow finds no GPU"),
        (printed(cards=[], call="dlopen", error="no such file"), None, "cannot use libcuda"),
    ],
)
def test_a_kernel_that_cannot_use_its_card_fails(monkeypatch, capsys, cuda, tensorflow, words):
    with pytest.raises(Failed, match=words):
        judge_kernel(monkeypatch, capsys, cuda, tensorflow, None)


def test_coredns_is_waited_for_while_it_starts(monkeypatch):
    slept = []
    monkeypatch.setattr(time, "sleep", slept.append)
    monkeypatch.setattr(time, "monotonic", lambda: sum(slept))

    def coredns(reason):
        """Return a cluster whose CoreDNS pod becomes ready after five minutes."""
        slept.clear()

        def get(*query):
            status = {"containerStatuses": [{"state": {"waiting": {"reason": reason}}}]}
            return [
                {
                    "metadata": {"name": "a"},
                    "spec": {},
                    "status": {"conditions": [READY]} if sum(slept) > 300 else status,
                }
            ]

        return types.SimpleNamespace(get=get)

    dns.require(coredns("ContainerCreating"), 900)
    assert sum(slept) > 300
    with pytest.raises(Failed, match="CoreDNS has no ready pod: CrashLoopBackOff"):
        dns.require(coredns("CrashLoopBackOff"), 900)
