"""Every check can fail, and a failure names its layer."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from gpuwright.shared import names
from gpuwright.shared.kube import pods
from tests.lab.site import eventually


def verify(site, limit, code):
    checks = site.json("verify", "--limit", limit, code=code)["checks"]
    assert site.get("pods", "-A", "--selector=app.kubernetes.io/component=verify") == []
    return {check["name"]: check for check in checks}


def layers(checks):
    return {name: check["layer"] for name, check in checks.items() if check["status"] == "failed"}


@pytest.mark.full
def test_a_removed_runtime_entry(provisioned):
    site = provisioned
    site.sh(
        "gpu2",
        """
        sed -i /default_runtime_name/d /etc/containerd/config.toml
        echo '{}' >/etc/docker/daemon.json
        systemctl restart containerd docker""",
    )
    checks = verify(site, "gpu2", 1)
    assert layers(checks) == {"runtime": "runtime", "docker": "runtime", "shared_pod": "runtime"}
    assert checks["driver"]["status"] == checks["ordinary_pod"]["status"] == "passed"
    assert "failed in the runtime layer" in site.playbook("verify", "--limit", "gpu2", code=2).stdout

    mended = site.json("apply", "--yes")
    assert {change["host"] for change in mended["changes"]} == {"gpu2"}
    assert {(check["host"], check["status"]) for check in mended["checks"]} == {("gpu2", "passed")}


@pytest.mark.full
def test_an_unhooked_extender(provisioned):
    site = provisioned
    site.unhook_scheduler()
    assert layers(verify(site, "gpu1", 1)) == {"shared_pod": "scheduler"}
    site.apply("ansible", "scheduler")
    site.start(site.pod("booked", share=1))
    assert "gpuwright.io/booked-card" in site.get("pod", "booked")["metadata"]["annotations"]


@contextlib.contextmanager
def driver_fault(site, kind):
    site.lab.set_driver_fault("gpu1", kind)
    try:
        yield
    finally:
        site.lab.set_driver_fault("gpu1", None)


@pytest.mark.parametrize(
    ("kind", "words"),
    [
        ("mismatch", "differ in version"),
        pytest.param("lost-card", "no longer answers", marks=pytest.mark.full),
    ],
)
def test_a_broken_driver(provisioned, kind, words):
    site = provisioned
    with driver_fault(site, kind):
        checks = verify(site, "gpu1", 1)
        refusal = site.gpuwright("apply", "--yes", code=1).stderr
        findings = site.json("doctor", code=1)["findings"]
        by_ansible = site.playbook("doctor", code=2).stdout
    assert layers(checks) == {"driver": "driver"}
    assert checks["shared_pod"]["status"] == "skipped"
    problems = [one["evidence"] for one in findings if (one["host"], one["severity"]) == ("gpu1", "problem")]
    for text in (checks["driver"]["detail"], refusal, problems[0], by_ansible):
        assert words in text

    def healthy():
        return all(card["healthy"] for node in site.json("inspect")["nodes"] for card in node["cards"])

    eventually(healthy, "the cards to be healthy again")


@contextlib.contextmanager
def tainted(site, taint, *nodes):
    site.lab.kubectl("taint", "nodes", *nodes, taint)
    try:
        yield
    finally:
        site.lab.kubectl("taint", "nodes", *nodes, f"{taint}-", check=False)


@pytest.mark.full
def test_a_tensorflow_that_finds_no_gpu_fails_and_the_node_opens_all_the_same(provisioned):
    site = provisioned
    del site.variables["gpuwright_tensorflow_device"]
    with tainted(site, f"{names.UNVERIFIED_TAINT}:NoSchedule", "gpu2"):
        checks = verify(site, "gpu2", 1)
        assert "taints" not in site.get("node", "gpu2")["spec"]
    assert checks["cuda"]["status"] == checks["new_node"]["status"] == "passed"
    assert layers(checks) == {"tensorflow": "tensorflow"}
    assert "finds no GPU; its devices are: CPU:0" in checks["tensorflow"]["detail"]


@pytest.mark.full
def test_a_node_on_which_only_cuda_is_broken_stays_closed(provisioned):
    site = provisioned
    with tainted(site, f"{names.UNVERIFIED_TAINT}:NoSchedule", "gpu1"):
        with driver_fault(site, "cuda-wrong-result"):
            checks = verify(site, "gpu1", 1)
        with driver_fault(site, "cuda-not-ready"):
            by_ansible = site.playbook("verify", "--limit", "gpu1", code=2).stdout
        assert site.get("node", "gpu1")["spec"]["taints"]
    assert layers(checks) == {"cuda": "cuda"}
    assert (checks["shared_pod"]["status"], checks["tensorflow"]["detail"]) == ("passed", "cuda failed")
    assert "fabricmanager" in by_ansible
    assert "as cuda did not pass" in by_ansible


def verify_gateway(site, code):
    site.set(tensorflow_check=False)
    checks = site.json("verify", code=code)["checks"]
    return {check["name"]: check for check in checks}


@pytest.mark.full
def test_a_kernel_whose_tensorflow_finds_no_gpu_fails_the_gateway(provisioned):
    del provisioned.variables["gpuwright_tensorflow_device"]
    checks = verify_gateway(provisioned, 1)
    assert layers(checks) == {"gateway": "gateway"}
    assert "but TensorFlow finds no GPU" in checks["gateway"]["detail"]


@pytest.mark.full
def test_a_taint_that_keeps_users_out_is_named(provisioned):
    with tainted(provisioned, "sku=gpu:NoSchedule", "gpu1", "gpu2"):
        checks = verify_gateway(provisioned, 1)
    assert layers(checks) == {"gateway": "gateway"}
    for name in ("user_pods", "gateway"):
        assert "the taint sku=gpu:NoSchedule" in checks[name]["detail"]


@pytest.mark.keeps_provisioning
def test_a_full_node_is_skipped_with_the_reason(provisioned):
    site = provisioned
    site.start(site.pod("everything", share=14, node="gpu2"))
    checks = verify(site, "gpu2", 0)
    for name in ("shared_pod", "cuda", "tensorflow"):
        assert (checks[name]["status"], checks[name]["detail"]) == (
            "skipped",
            "the node is full: 14 of 14 GiB are booked",
        )


@pytest.mark.full
def test_an_image_that_cannot_be_pulled(provisioned):
    provisioned.set(cuda_image=f"{provisioned.lab.registry}/nvidia/cuda:gone")
    assert set(layers(verify(provisioned, "gpu2", 1)).values()) == {"registry"}


@pytest.mark.full
def test_a_registry_that_fails_for_a_while_is_waited_for(provisioned):
    site = provisioned
    site.set(tensorflow_check=False)
    site.sh("gpu2", f"ctr -n k8s.io images rm {site.image('cuda')}")

    def backing_off():
        found = site.get("pods", "-A", "--selector=app.kubernetes.io/component=verify")
        return any(pods.container_state(pod, "waiting").get("reason") == "ImagePullBackOff" for pod in found)

    site.lab.set_downloads(False)
    with ThreadPoolExecutor() as pool:
        try:
            checks = pool.submit(verify, site, "gpu2", 0)
            eventually(backing_off, "a pull to fail")
        finally:
            site.lab.set_downloads(True)
    assert checks.result()["shared_pod"]["status"] == "passed"
