"""gpu2 as a pool of one, on the provisioned lab."""

import pytest

from gpuwright.controller.planning.parking import LABEL_KEYS
from gpuwright.shared import names
from tests.lab.pools import await_unschedulable, daemon, hosts_to, is_on, is_open, make_pool, once
from tests.lab.site import changed, eventually, recap


@pytest.fixture
def pooled(provisioned):
    site = provisioned
    make_pool(site, "gpu2")
    site.gpuwright("apply", "--yes", "--only", "labels")
    runs = {one["metadata"]["name"] for one in site.get("configmaps", "-n", "kube-system")}
    yield site
    site.lab.power_on("gpu2")
    kubectl = site.lab.kubectl
    kubectl("delete", "deployments,poddisruptionbudgets,pods,pvc,pv", "--selector=test")
    kubectl("taint", "node", "gpu2", f"{names.PARKED}-", check=False)
    labels = (names.PARKED, names.POOL_LABEL, names.HOST_LABEL, "workload_type")
    kubectl("label", "node", "gpu2", *(f"{label}-" for label in labels))
    kubectl("annotate", "node", "gpu2", f"{LABEL_KEYS}-")
    labelling = max(name for name in runs if name.endswith("-labels"))
    kubectl(
        "delete", "configmap", "-n", "kube-system", "--ignore-not-found", "gpuwright-autoscale", labelling
    )
    kubectl("rollout", "status", "-n", "kube-system", "daemonset/gpuwright-device-plugin", "--timeout=120s")


def park(site):
    assert hosts_to("park", once(site)[0]) == ["gpu2"]
    assert not is_on(site, "gpu2")


@pytest.mark.full
def test_an_idle_node_is_parked_and_wakes_for_a_pod_that_fits_no_single_card(pooled):
    site = pooled
    assert site.get("node", "gpu2")["metadata"]["labels"]["workload_type"] == "gpushare"
    site.create(site.pod("left", 11, "gpu1"), site.pod("right", 11, "gpu1"))
    park(site)
    assert site.json("inspect")["total"] == 28
    assert "gpu2: Left out. It is parked" in site.gpuwright("plan", "--exit-code").text

    site.create(site.pod("huge", 20))
    await_unschedulable(site, 1)
    decisions, _ = once(site)
    reason = "pool t4: the pod needs 20 GiB on one GPU but the largest has 14 GiB in all"
    assert decisions == {"refuse": [(None, "default/huge", reason)]}

    site.create(site.pod("five", 5))  # gpu1 has 6 GiB free, as 3 on each card.
    await_unschedulable(site, 2)
    decisions, said = once(site)
    assert [start[:2] for start in decisions["start"]] == [("gpu2", "default/five")]
    assert "catching up" not in said
    site.lab.kubectl("wait", "--for=condition=Ready", "--timeout=90s", "pod/five")
    assert site.get("pod", "five")["spec"]["nodeName"] == "gpu2"


@pytest.mark.full
def test_a_parked_node_holds_up_neither_engine_and_catches_up_when_it_wakes(pooled):
    site = pooled
    site.sh("gpu2", "ctr -n k8s.io images ls -q | grep gpuwright.invalid | xargs ctr -n k8s.io images rm")
    park(site)
    assert "Nothing to change" in site.gpuwright("apply", "--yes").text
    assert [one["check"] for one in site.json("doctor")["findings"] if one["host"] == "gpu2"] == ["asleep"]
    assert [one["status"] for one in site.json("verify")["checks"] if one["host"] == "gpu2"] == ["skipped"]
    played = site.playbook("site")
    assert (changed(played), recap(played)["gpu2"]["unreachable"]) == ([], 0)
    site.playbook("doctor")
    site.pyinfra("site", "-y")
    assert "out of reach: gpu2" in site.gpuwright("remove", "--yes", code=2).text
    plugin = ("-n", "kube-system", "daemonset/gpuwright-device-plugin")
    site.lab.kubectl("rollout", "restart", *plugin)
    site.lab.kubectl("rollout", "status", *plugin, "--timeout=90s")

    site.lab.kubectl("label", "node", "gpu2", f"{names.PARKED}-")
    assert "gpu2: not reached" in site.gpuwright("plan", code=1).text  # Down, and no longer parked.
    decisions, said = once(site)
    assert hosts_to("start", decisions) == ["gpu2"]
    assert "catching up" in said
    site.start(site.pod("after", 4, "gpu2"))


def home_on_gpu2():
    metadata, size = {"name": "home", "labels": {"test": "home"}}, {"storage": "1Gi"}
    on_gpu2 = {"key": "kubernetes.io/hostname", "operator": "In", "values": ["gpu2"]}
    common = {"accessModes": ["ReadWriteOnce"], "storageClassName": ""}
    volume = {
        "capacity": size,
        "local": {"path": "/srv"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [on_gpu2]}]}},
    }
    claim = {"volumeName": "home", "resources": {"requests": size}}
    return [
        {"apiVersion": "v1", "kind": kind, "metadata": metadata, "spec": common | spec}
        for kind, spec in (("PersistentVolume", volume), ("PersistentVolumeClaim", claim))
    ]


@pytest.mark.full
def test_the_service_evicts_wakes_a_node_for_its_volume_and_survives_kills(pooled):
    site = pooled
    template = site.pod("web")
    prefer = {"key": "kubernetes.io/hostname", "operator": "In", "values": ["gpu2"]}
    preferences = [{"weight": 100, "preference": {"matchExpressions": [prefer]}}]
    template["spec"]["affinity"] = {
        "nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preferences}
    }
    metadata, selector = template["metadata"], {"matchLabels": {"test": "web"}}
    web = {"selector": selector, "template": {"metadata": metadata, "spec": template["spec"]}}
    budget = {"selector": selector, "minAvailable": 1}
    site.create(
        {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": web},
        {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": metadata, "spec": budget},
        *home_on_gpu2(),
    )
    site.lab.kubectl("rollout", "status", "deployment/web", "--timeout=120s")
    with daemon(site) as (process, log):
        eventually(lambda: "disruption budget default/web" in log(), "the budget to keep gpu2")
        assert "Another autoscaler" in site.gpuwright("autoscale", "--once", code=1).text
        site.lab.kubectl("delete", "poddisruptionbudget", "web")
        eventually(lambda: "powering off" in log(), "the stop")
        process.kill()
    with daemon(site) as (process, log):
        eventually(lambda: "[gpu2] is parked" in log(), "parking to be taken up again")
        assert [pod["spec"]["nodeName"] for pod in site.get("pods", "--selector=test=web")] == ["gpu1"]
        notebook = site.pod(
            "notebook", volumes=[{"name": "home", "persistentVolumeClaim": {"claimName": "home"}}]
        )
        notebook["metadata"]["labels"]["gpuwright.io/workspace"] = "notebook"
        site.create(notebook)
        eventually(lambda: "powering on" in log(), "the start")
        process.kill()
    with daemon(site) as (process, log):
        site.lab.kubectl("wait", "--for=condition=Ready", "--timeout=150s", "pod/notebook")
        eventually(lambda: "a running workspace" in log(), "the workspace to keep gpu2")
    assert process.returncode == 0
    assert is_open(site, "gpu2")
