"""The extender, the device plugin and the gateway, on the real scheduler and kubelet."""

import json
import signal
import subprocess
from collections import Counter

import pytest

from gpuwright.shared import names
from tests.lab.site import BIN, eventually, run

pytestmark = pytest.mark.keeps_provisioning


def test_a_burst_of_equal_pods_gets_the_booked_cards_and_overbooks_none(provisioned):
    site = provisioned
    site.create(*(site.pod(f"burst-{number}", share=4) for number in range(10)))

    def running():
        pods = [pod for pod in site.get("pods", "--selector=test") if pod["status"]["phase"] == "Running"]
        return pods if len(pods) >= 9 else None

    pods = eventually(running, "nine pods")
    cards = {pod["metadata"]["name"]: site.cards_in(pod["metadata"]["name"]) for pod in pods}
    assert cards == {
        pod["metadata"]["name"]: [pod["metadata"]["annotations"][names.BOOKED_CARD]] for pod in pods
    }
    assert list(Counter(card for [card] in cards.values()).values()) == [3, 3, 3]
    # gpu1 has 4 GiB left, but 2 on each card.
    [waiting] = site.get("pods", "--field-selector=status.phase=Pending")
    assert "nodeName" not in waiting["spec"]


def test_a_second_pod_fills_the_first_ones_card_where_the_scheduler_alone_would_spread(provisioned):
    site = provisioned
    site.start(site.pod("first-half", share=7, node="gpu2"))
    site.start(site.pod("second-half", share=7))
    assert site.cards_in("second-half") == site.cards_in("first-half")


def test_inspect_watches_and_serves_as_a_kubectl_plugin(provisioned):
    site = provisioned
    command = [BIN / "gpuwright", "inspect", "--watch", "--json", "--interval=0.5", "-i", site.inventory]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as watcher:
        try:
            assert json.loads(watcher.stdout.readline())["booked"] == 0
            site.start(site.pod("watched", share=4, node="gpu2"))
            assert json.loads(watcher.stdout.readline())["booked"] == 4
        finally:
            watcher.send_signal(signal.SIGTERM)
    assert watcher.returncode == 0
    environment = {"KUBECONFIG": str(site.lab.kubeconfig), "PATH": f"{BIN}:{site.lab.kubectl_path.parent}"}
    lines = run(site.lab.kubectl_path, "inspect", "gpushare", env=environment).stdout.splitlines()
    assert lines[2].split() == ["gpu2", site.lab.address("gpu2"), "4/14", "0/0", "4/14"]
    assert lines[-1] == "4/42 (9%)"


def test_why_names_the_room_that_is_split_between_cards(provisioned):
    site = provisioned
    site.start(*(site.pod(f"holder-{number}", share=11, node="gpu1") for number in range(2)))
    site.create(site.pod("waiter", share=4, node="gpu1"))
    assert "6 GiB free on gpu1, but at most 3 on one card" in site.gpuwright("why", "waiter").stdout
    assert [node["fits"] for node in site.json("why", "default/waiter")["nodes"]] == [False, False]


def test_preemption_frees_one_card_and_spares_the_other(provisioned):
    site = provisioned
    classes = {"test-low": -5, "test-high": 1000}
    kind = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass"}
    site.create(*({**kind, "metadata": {"name": name}, "value": value} for name, value in classes.items()))
    try:
        site.start(*(site.pod(f"large-{n}", share=8, node="gpu1") for n in range(2)))
        site.start(
            *(site.pod(f"small-{n}", share=6, node="gpu1", priorityClassName="test-low") for n in range(2))
        )
        # By the node's total the two small pods would go, which frees 6 GiB on each card.
        site.start(site.pod("urgent", share=10, node="gpu1", priorityClassName="test-high"))
        left = {pod["metadata"]["name"] for pod in site.get("pods", "--selector=test")}
        large, small = sorted(left - {"urgent"})
        assert (large[:5], small[:5]) == ("large", "small")
        assert site.cards_in(large) == site.cards_in(small) != site.cards_in("urgent")
    finally:
        site.lab.kubectl("delete", "priorityclass", *classes)


def test_all_containers_of_a_pod_get_its_one_card(provisioned):
    site = provisioned
    pod = site.pod("many", share=2, node="gpu1")
    main = pod["spec"]["containers"][0]
    pod["spec"]["containers"].append({**main, "name": "second", "resources": {"limits": {names.GPU_MEM: 3}}})
    pod["spec"]["initContainers"] = [{**main, "name": "first", "command": ["nvidia-smi"]}]
    site.start(pod)
    assert site.cards_in("many") == site.cards_in("many", "second")
    assert len(site.cards_in("many")) == 1
    assert site.json("inspect", "--limit", "gpu1")["booked"] == 5


def test_a_whole_card_pod_waits_for_an_idle_card_and_preempts_a_share_for_it(provisioned):
    site = provisioned
    kind = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass"}
    site.create({**kind, "metadata": {"name": "test-high"}, "value": 1000})
    try:
        site.start(site.pod("wide", share=4, divided_over=2), site.pod("whole", gpus=1, node="gpu2"))
        assert len(site.cards_in("wide")) == 2
        site.create(
            site.pod("waiter", gpus=1), site.pod("uneven", 3, divided_over=2), site.pod("vast", gpus=3)
        )
        assert (
            "on gpu1, but the pod needs 1, and pods with shares are on 2"
            in site.gpuwright("why", "waiter").stdout
        )

        def told():
            events = site.get("events", "--field-selector=reason=GPURequestImpossible")
            return {one["involvedObject"]["name"]: one["message"] for one in events if len(events) > 1}

        said = eventually(told, "the Events")
        assert "divided evenly" in said["uneven"]
        assert "no node has more than 2" in said["vast"]
        site.start(site.pod("urgent", gpus=2, priorityClassName="test-high"))
        left = {
            pod["metadata"]["name"]: pod["spec"].get("nodeName")
            for pod in site.get("pods", "--selector=test")
        }
        assert {name for name, node in left.items() if node} == {"whole", "urgent"}
    finally:
        site.lab.kubectl("delete", "priorityclass", "test-high")
