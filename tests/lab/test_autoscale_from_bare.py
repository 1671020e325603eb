"""One node with a 14 GiB card, and a pool of bare machines that are off. Each test goes on from the last."""

import pytest

from gpuwright.lab import CardSpec, HostSpec, LabSpec, Role
from gpuwright.shared import names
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
    bare = not site.sh("cp1", "ls /etc/kubernetes/admin.conf", check=False)
    for host in POOL * bare:
        site.lab.power_off(host)
    if bare or site.lab.kubectl("get", "deployment", "tf-notebook", check=False).returncode:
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


def grow(site):
    """For a test that runs alone."""
    if len(site.get("pods")) < 7:
        scale(site, 7)
        await_unschedulable(site, 4)
        once(site)
        await_replicas(site)


def back_to_one(site):
    # The oldest replica is to stay. Left alone, Kubernetes would keep the one on the emptiest node.
    oldest = min(site.get("pods"), key=lambda pod: pod["metadata"]["creationTimestamp"])["metadata"]["name"]
    site.lab.kubectl("annotate", "--overwrite", "pod", oldest, "controller.kubernetes.io/pod-deletion-cost=1")
    scale(site, 1)
    eventually(lambda: len(site.get("pods")) == 1, "six replicas to end")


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
    grow(site)
    back_to_one(site)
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


def test_5_gib_add_a_node_to_two_cards_with_3_free_and_20_gib_add_none(site):
    grow(site)
    back_to_one(site)
    site.start(site.pod("left", 7, "gpu1"), site.pod("right", 11, "gpu2"))
    site.create(site.pod("huge", 20))
    await_unschedulable(site, 1)
    decisions, _ = once(site)
    assert "needs 20 GiB on one GPU but the largest has 14 GiB" in decisions["refuse"][0][2]
    assert running(site) == ["gpu2"]

    site.create(site.pod("five", 5))
    await_unschedulable(site, 2)
    assert hosts_to("start", once(site)[0]) == ["gpu3"]
    site.lab.kubectl("wait", "--for=condition=Ready", "--timeout=90s", "pod/five")
