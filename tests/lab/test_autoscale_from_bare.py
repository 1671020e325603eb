"""One node with a 14 GiB card, and a pool of bare machines that are off. Each test goes on from the last."""

import pytest

from gpuwright import names
from gpuwright.lab import CardSpec, HostSpec, LabSpec, Role
from tests.lab.pools import await_unschedulable, daemon, hosts_to, is_on, make_pool, once
from tests.lab.site import Site, eventually

pytestmark = pytest.mark.full

POOL = ("gpu2", "gpu3", "gpu4")
WORKERS = tuple(HostSpec(name, Role.WORKER, (CardSpec(),)) for name in ("gpu1", *POOL))
SPEC = LabSpec((HostSpec("cp1", Role.CONTROL_PLANE), *WORKERS), bare=True)


@pytest.fixture
def site(labs, tmp_path):
    site = Site(labs.get(SPEC), tmp_path)
    make_pool(site, *POOL)
    site.set(gateway=False)
    if not site.sh("cp1", "ls /etc/kubernetes/admin.conf", check=False):
        for host in POOL:
            site.lab.power_off(host)
    if site.lab.kubectl("get", "deployment", "tf-notebook", check=False).returncode:
        site.gpuwright("apply", "--yes")
        pod = site.pod("tf-notebook", 4)
        template = {"metadata": pod["metadata"], "spec": pod["spec"]}
        spec = {"selector": {"matchLabels": pod["metadata"]["labels"]}, "template": template}
        site.create(
            {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": pod["metadata"], "spec": spec}
        )
        await_replicas(site)
    return site


def scale(site, replicas):
    site.lab.kubectl("scale", "deployment/tf-notebook", f"--replicas={replicas}")


def await_replicas(site):
    site.lab.kubectl("rollout", "status", "deployment/tf-notebook", "--timeout=180s")


def running(site):
    return [host for host in POOL if is_on(site, host)]


def assert_seven_replicas_on_three_nodes(site):
    await_replicas(site)
    assert running(site) == ["gpu2", "gpu3"]
    assert "28/42 GiB (66%)" in site.gpuwright("inspect").text
    labelled = site.get("nodes", "--selector=workload_type=gpushare")
    assert [node["metadata"]["name"] for node in labelled] == ["gpu2", "gpu3"]


def test_machines_that_never_started_are_left_out(site):
    assert "gpu4: Left out. It has no Node" in site.gpuwright("plan", "--exit-code").text
    assert "4/14" in site.gpuwright("inspect").text
    assert site.json("autoscale", "--dry-run")["decisions"] == []


def test_seven_replicas_bring_exactly_two_more_nodes(site):
    scale(site, 7)
    await_unschedulable(site, 4)
    with daemon(site) as (_, log):
        eventually(lambda: log().count("offers its cards") == 2 or "failed" in log(), "two starts", 900)
        assert "failed" not in log()
        assert_seven_replicas_on_three_nodes(site)
    assert log().count("joining and provisioning") == 2


def test_the_empty_nodes_are_parked_and_return(site):
    scale(site, 7)
    once(site)
    await_replicas(site)
    # As in the article, the replica that stays is the oldest. Left alone, the one on the emptiest node would.
    oldest = min(site.get("pods"), key=lambda pod: pod["metadata"]["creationTimestamp"])["metadata"]["name"]
    site.lab.kubectl("annotate", "--overwrite", "pod", oldest, "controller.kubernetes.io/pod-deletion-cost=1")
    scale(site, 1)
    eventually(lambda: len(site.get("pods")) == 1, "six replicas to end")
    assert hosts_to("park", once(site)[0]) == ["gpu2", "gpu3"]
    assert running(site) == []
    assert len(site.get("nodes", f"--selector={names.PARKED}")) == 2
    assert "4/14" in site.gpuwright("inspect").text

    scale(site, 7)
    await_unschedulable(site, 4)
    decisions, said = once(site)
    assert hosts_to("start", decisions) == ["gpu2", "gpu3"]
    assert "provisioning" not in said
    assert "catching up" not in said
    assert_seven_replicas_on_three_nodes(site)
