"""The node agent, on the real kubelet's cgroups and the real API server."""

import pytest
from prometheus_client.parser import text_string_to_metric_families

from gpuwright.controller.steps.device_plugin.node_agent import METRICS_PORT
from gpuwright.shared import names
from tests.lab.site import eventually

USE_CARD = "/usr/lib/nvidia-simulated/use-card"
AGENTS = ("--namespace=kube-system", f"--selector=app.kubernetes.io/name={names.NODE_AGENT}")


def using(site, name, mib, share):
    pod = site.pod(name, share=share, node="gpu2")
    # As a child, so that its PID is not the container's first.
    pod["spec"]["containers"][0]["command"] = ["sh", "-c", f"{USE_CARD} {mib} & wait"]
    # Only such a container can use a card that it has not booked.
    pod["spec"]["containers"][0]["securityContext"] = {"capabilities": {"add": ["SYS_ADMIN"] * (not share)}}
    return pod


def scrape(site):
    """gpu2's samples by metric and pod, with amounts in MiB."""
    [agent] = site.get("pods", *AGENTS, "--field-selector=spec.nodeName=gpu2")
    path = f"/api/v1/namespaces/kube-system/pods/{agent['metadata']['name']}:{METRICS_PORT}/proxy/metrics"
    return {
        (one.name.removeprefix("gpuwright_"), one.labels.get("pod")): one.value
        / (2**20 if one.name.endswith("_bytes") else 1)
        for family in text_string_to_metric_families(site.lab.kubectl("get", "--raw", path).stdout)
        for one in family.samples
    }


def events(site, pods):
    """What the agent has said of these pods."""
    uids = {pod["metadata"]["uid"] for pod in pods}
    found = site.get("events", f"--field-selector=source={names.NODE_AGENT}")
    ours = [event for event in found if event["involvedObject"]["uid"] in uids]
    return {(event["involvedObject"]["name"], event["reason"]): event["message"] for event in ours}


def may_evict(site):
    account = f"--as=system:serviceaccount:kube-system:{names.NODE_AGENT}"
    asked = site.lab.kubectl(
        "auth", "can-i", "create", "pods", "--subresource=eviction", account, check=False
    )
    return {"yes": True, "no": False}[asked.stdout.strip()]


def test_use_is_put_down_to_pods_and_overuse_raises_an_event(provisioned):
    site = provisioned
    wanted = {"modest": (2500, 2), "greedy": (5000, 3), "freeloader": (700, 0), "veiled": ("unknown", 1)}
    site.sh("gpu2", f"systemd-run --unit=stray-user --collect {USE_CARD} 300")
    try:
        site.start(*(using(site, name, *amounts) for name, amounts in wanted.items()))

        def all_seen():
            found = scrape(site)
            seen = [found.get(("pod_memory_used_bytes", name), "unknown") for name in wanted]
            return seen == [mib for mib, _ in wanted.values()] and found

        found = eventually(all_seen, "the pods' use", timeout=60)
    finally:
        site.sh("gpu2", "systemctl stop stray-user")
    assert [found["pod_memory_booked_bytes", name] for name in wanted] == [2048, 3072, 0, 1024]
    card = {kind: found[f"card_memory_{kind}_bytes", None] for kind in ("total", "booked", "used", "stray")}
    assert card == {"total": 15360, "booked": 6144, "used": 8500, "stray": 300}

    pods = site.get("pods", "--selector=test")
    said = eventually(lambda: len(now := events(site, pods)) >= 2 and now, "the Events", timeout=30)
    assert said.keys() == {("greedy", "GPUShareExceeded"), ("freeloader", "GPUNotBooked")}
    assert "uses 5000 MiB of GPU 0" in said["greedy", "GPUShareExceeded"]
    assert not may_evict(site)
    assert site.lab.kubectl("exec", "greedy", "--", "printenv", names.CONTAINER_MIB).stdout == "3072\n"


@pytest.mark.full
def test_eviction_is_an_opt_in_that_respects_disruption_budgets(provisioned):
    site = provisioned
    site.set(evict_overuse=True, overuse_grace_seconds=10)
    site.apply("pyinfra", "device_plugin")
    try:
        assert may_evict(site)
        site.create(
            {
                "apiVersion": "policy/v1",
                "kind": "PodDisruptionBudget",
                "metadata": {"name": "guarded", "labels": {"test": "guarded"}},
                "spec": {"minAvailable": 1, "selector": {"matchLabels": {"test": "guarded"}}},
            }
        )
        wanted = {"modest": 2000, "greedy": 4000, "guarded": 4000}
        site.start(*(using(site, name, mib, 2) for name, mib in wanted.items()))
        pods = site.get("pods", "--selector=test")
        outcomes = {("greedy", "GPUShareEviction"), ("guarded", "GPUShareEvictionRefused")}
        eventually(lambda: outcomes <= events(site, pods).keys(), "the evictions")
        site.lab.kubectl("wait", "--for=delete", "pod/greedy", check=False)
        left = [pod["metadata"]["name"] for pod in site.get("pods", "--selector=test")]
        assert left == ["guarded", "modest"]
        assert scrape(site)["evictions_total", None] == 1
    finally:
        site.undo("pyinfra", "rollback")
    assert not may_evict(site)


@pytest.mark.full
def test_the_agent_can_be_turned_off_and_rollback_brings_it_back(provisioned):
    site = provisioned
    site.set(node_agent=False)
    site.apply("pyinfra", "device_plugin")
    try:
        assert site.get("pods", *AGENTS) == []
    finally:
        site.undo("pyinfra", "rollback")
    eventually(lambda: len(site.get("pods", *AGENTS, "--field-selector=status.phase=Running")) == 2, "agents")
    findings = site.json("doctor", code=None)["findings"]
    assert [one for one in findings if names.NODE_AGENT in one["evidence"]] == []
