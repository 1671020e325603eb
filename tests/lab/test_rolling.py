"""A toolkit change while GPU pods run: consent, drains, disruption budgets and the failure budget."""

import socket

import pytest

from tests.lab.site import one_engine_unless_full

OLDER = "1.17.8-1"


@pytest.fixture
def busy(provisioned):
    """A Deployment holds a share on gpu1, and the inventory asks for another toolkit version."""
    site = provisioned
    pod = site.pod("training", share=2, node="gpu1")
    template = {"metadata": {"labels": pod["metadata"]["labels"]}, "spec": pod["spec"]}
    spec = {"selector": {"matchLabels": pod["metadata"]["labels"]}, "template": template}
    site.create({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": pod["metadata"], "spec": spec})
    site.lab.kubectl("rollout", "status", "deployment/training", "--timeout=120s")
    site.set(toolkit_version=OLDER, drain_timeout=60)
    yield site
    site.lab.kubectl("delete", "deployments,poddisruptionbudgets,pods", "--selector=test")
    site.lab.kubectl("uncordon", "gpu1")
    site.set(toolkit_version=None)
    site.apply("pyinfra", "toolkit")
    site.lab.kubectl("rollout", "status", "-n", "gpuwright", "deployment/gpuwright-gateway", "--timeout=300s")


def version(site, host):
    return site.sh(host, "dpkg-query -W -f '${Version}' nvidia-container-toolkit")


def training(site):
    return [pod["metadata"]["uid"] for pod in site.get("pods", "--selector=test=training")]


def cordoned(site):
    return site.get("node", "gpu1")["spec"].get("unschedulable", False)


@pytest.mark.full
def test_a_drain_needs_consent_and_respects_disruption_budgets(busy, engine):
    site, first = busy, training(busy)
    changes = site.json("plan")["changes"]
    assert {one["host"]: one["disruption"] for one in changes} == {"gpu1": "drain", "gpu2": "none"}
    assert "default/training" in changes[0]["warnings"][0]
    assert "gpuwright_allow_disruption" in site.apply(engine, "toolkit", fails=True).text
    assert OLDER not in (version(site, "gpu1"), version(site, "gpu2"))

    site.set(allow_disruption=True, drain_timeout=8)
    budget = {"minAvailable": 1, "selector": {"matchLabels": {"test": "training"}}}
    metadata = {"name": "training", "labels": {"test": "training"}}
    site.create(
        {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": metadata, "spec": budget}
    )
    assert "cannot be drained" in site.apply(engine, "toolkit", fails=True).text
    assert (training(site), cordoned(site)) == (first, False)
    assert version(site, "gpu1") != OLDER == version(site, "gpu2")

    site.lab.kubectl("delete", "poddisruptionbudget", "training")
    site.set(drain_timeout=90)
    site.apply(engine, "toolkit")
    assert (version(site, "gpu1"), cordoned(site)) == (OLDER, False)
    site.lab.kubectl("rollout", "status", "deployment/training", "--timeout=120s")
    assert not set(training(site)) & set(first)


@pytest.mark.full
def test_a_node_that_the_operator_cordoned_stays_cordoned(busy):
    busy.lab.kubectl("cordon", "gpu1")
    busy.gpuwright("apply", "--yes", "--only", "toolkit,labels", "--allow-disruption")
    assert (version(busy, "gpu1"), cordoned(busy)) == (OLDER, True)


@one_engine_unless_full
def test_within_the_budget_the_others_go_on_and_the_run_still_fails(provisioned, engine):
    site = provisioned
    site.lab.kubectl("label", "node", "gpu1", "aliyun.accelerator/nvidia_mem-")
    site.set(failure_budget=1)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        site.hosts["gpu2"]["ansible_port"] = closed.getsockname()[1]
        assert "gpu2: not reached" in site.apply(engine, "labels", fails=True).text
        site.gpuwright("plan", "--exit-code", code=1)
        site.pyinfra("labels", "-y", code=1)
    assert "aliyun.accelerator/nvidia_mem" in site.get("node", "gpu1")["metadata"]["labels"]
