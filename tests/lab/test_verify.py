"""Every check can fail, and a failure names its layer."""

import contextlib

import pytest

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


def test_tensorflow_does_not_fall_back_to_the_cpu(provisioned):
    site = provisioned
    del site.variables["gpuwright_tensorflow_device"]
    checks = verify(site, "gpu2", 1)
    assert layers(checks) == {"tensorflow": "tensorflow"}
    assert "finds no GPU; its devices are: CPU:0" in checks["tensorflow"]["detail"]


def test_a_full_node_is_skipped_with_the_reason(provisioned):
    site = provisioned
    site.start(site.pod("everything", share=14, node="gpu2"))
    checks = verify(site, "gpu2", 0)
    for name in ("shared_pod", "tensorflow"):
        assert (checks[name]["status"], checks[name]["detail"]) == (
            "skipped",
            "the node is full: 14 of 14 GiB are booked",
        )


@pytest.mark.full
def test_an_image_that_cannot_be_pulled(provisioned):
    provisioned.set(cuda_image=f"{provisioned.lab.registry}/nvidia/cuda:gone")
    assert set(layers(verify(provisioned, "gpu2", 1)).values()) == {"registry"}
