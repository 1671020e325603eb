"""Bookings stay right while pods come and go and every component is restarted."""

import json
import random
import time
from collections import Counter

import pytest

from gpuwright.shared import names
from gpuwright.shared.gpu.cards import published_cards
from gpuwright.shared.gpu.requests import has_ended
from gpuwright.shared.gpu.shares import granted_cards
from tests.lab import churn
from tests.lab.site import eventually

CARDS = "/var/lib/nvidia-simulated/cards"
EXTENDER, PLUGIN = "gpuwright-extender", "gpuwright-device-plugin"
NODES = ("gpu1", "gpu2")
# More than the cards hold, so that they stay full and some pods always wait.
AT_ONCE = 14
PLUGIN_DOWN = ("no healthy devices", "unregistered device", "code = Unavailable", "unknown Device Plugin")
ROOM_TAKEN = ("devices unavailable", "is held or booked", "didn't have enough resource")
NEVER_STARTED = ("StartError", "ContainerStatusUnknown")
CUT_SHORT = "the kubelet stopped between creating a container and starting it"
EXCUSES = (*PLUGIN_DOWN, *ROOM_TAKEN, CUT_SHORT)


def cards(site, node):
    return published_cards(site.get("node", node))


def our_pods(site, name):
    return site.get("pods", "-n", "kube-system", f"--selector=app.kubernetes.io/name={name}")


def signal(site, host, name, pattern):
    """The host has a PID namespace of its own, so the pattern reaches nothing outside it."""
    site.sh(host, f"pkill -{name} -f '^{pattern}'")


def await_api(site):
    def answers():
        return site.lab.kubectl("get", "--raw=/readyz", "--request-timeout=5s", check=False).returncode == 0

    eventually(answers, "the API server", 300)


def restart_extender(site):
    signal(site, "cp1", "KILL", "python3 -m gpuwright.services.extender.server")


def restart_plugin(site):
    signal(site, "gpu1", "KILL", "python3 -m gpuwright.services.device_plugin.plugin")


def restart_kubelet(site):
    site.sh("gpu1", "systemctl restart kubelet")


def restart_api_server(site):
    signal(site, "cp1", "KILL", "kube-apiserver")
    await_api(site)


def expire_the_watch(site):
    """A new API server cannot replay what the extender missed while it was frozen."""
    signal(site, "cp1", "STOP", "python3 -m gpuwright.services.extender.server")
    try:
        restart_api_server(site)
    finally:
        signal(site, "cp1", "CONT", "python3 -m gpuwright.services.extender.server")
    logs = ("logs", "-n", "kube-system", f"daemonset/{EXTENDER}")
    eventually(lambda: "too old" in site.lab.kubectl(*logs, check=False).stdout, "the watch to expire")


def rotate_the_token(site):
    """The old token dies with its account, and a kubelet that starts fetches a new one."""
    account = site.get("serviceaccount", "-n", "kube-system", EXTENDER)
    [pod] = our_pods(site, EXTENDER)
    digest = f"sha256sum /var/lib/kubelet/pods/{pod['metadata']['uid']}/volumes/*projected/*/token"
    before = site.sh("cp1", digest)
    site.lab.kubectl("delete", "serviceaccount", "-n", "kube-system", EXTENDER)
    site.create(
        {**account, "metadata": {k: v for k, v in account["metadata"].items() if k != "resourceVersion"}}
    )
    site.sh("cp1", "systemctl restart kubelet")
    eventually(lambda: site.sh("cp1", digest) != before, "a new token")


QUICK = (restart_extender, restart_plugin, restart_kubelet)
EVERY = (*QUICK, restart_api_server, expire_the_watch, rotate_the_token)


RESERVED_MIB = 450


@pytest.fixture
def mixed(provisioned):
    """A site of mixed nodes, where gpu1 has one card of 14 GiB and one of 22."""
    site = provisioned

    def resize(old, new):
        site.sh("gpu1", f"sed -i '2s/\\t{old}\\t/\\t{new}\\t/' {CARDS}")
        units = (new - RESERVED_MIB) // 1024
        offered = str(14 + units)
        eventually(
            lambda: (
                cards(site, "gpu1")[1].units == units
                and site.get("node", "gpu1")["status"]["allocatable"][names.GPU_MEM] == offered
            ),
            "the card's size",
        )

    for node in NODES:
        site.sh(node, f"rm -rf {churn.FOLDER}")
    resize(15360, 23028)
    yield site
    await_api(site)
    site.lab.kubectl("delete", "pods", "--selector=test")
    resize(23028, 15360)


def run_through(site, orders, faults):
    """Feed the pods in, with the faults spread among them.

    Returns each pod as last seen, by UID, and the refusals. A refused pod comes again, as a Job's would.
    """
    queue, by_name, last, refusals = list(orders), {order.name: order for order in orders}, {}, []
    due = [(len(orders) * (n + 1) // (len(faults) + 2), fault) for n, fault in enumerate(faults)]
    progress, finished = time.monotonic(), set()
    while (pods := {pod["metadata"]["name"]: pod for pod in site.get("pods", "--selector=test")}) or queue:
        last |= {pod["metadata"]["uid"]: pod for pod in pods.values()}
        done = [
            name
            for name, pod in pods.items()
            if "deletionTimestamp" not in pod["metadata"]
            # A terminating pod is deleted only once its record has come, so a missing record stalls the test.
            and (has_ended(pod) or (by_name[name].shape == "terminating" and is_recorded(pod)))
        ]
        for name in done:
            if pods[name]["status"]["phase"] == "Failed":
                refusals.append((by_name[name].shape, cause_of_failure(pods[name])))
                queue.append(by_name[name])
            else:
                finished.add(name)
                progress = time.monotonic()
        if done:
            site.lab.kubectl("delete", "pods", "--wait=false", *done)
        assert time.monotonic() - progress < 240, json.dumps({n: pod["status"] for n, pod in pods.items()})
        batch = [order for order in queue if order.name not in pods][
            : max(AT_ONCE - len(pods) + len(done), 0)
        ]
        if batch:
            queue = [order for order in queue if order not in batch]
            site.create(*(order.pod for order in batch))
        if due and len(finished) >= due[0][0]:
            due.pop(0)[1](site)
            progress = time.monotonic()
        time.sleep(1)
    assert not due
    return last, refusals


def cause_of_failure(pod):
    status = pod["status"]
    containers = [*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())]
    ends = json.dumps([one["state"] for one in containers])
    if not status.get("reason") and "nvidia" not in ends and any(sign in ends for sign in NEVER_STARTED):
        return CUT_SHORT
    return status.get("message") or ends


def is_recorded(pod):
    return pod["status"]["phase"] == "Running" and granted_cards(pod)


@pytest.mark.full
@pytest.mark.parametrize(("count", "faults"), [(24, QUICK), (200, EVERY)], ids=["24", "200"])
def test_churn_through_restarts_overbooks_no_card_and_records_the_right_one(mixed, count, faults):
    site = mixed
    orders = churn.orders(site, random.Random(20261225), count)
    sizes = {card.uuid: card.units for node in NODES for card in cards(site, node)}
    last, refusals = run_through(site, orders, faults)
    stays = churn.stays("".join(site.sh(node, f"cat {churn.FOLDER}/*") for node in NODES))

    by_name = {order.name: order for order in orders}
    assert {order.kind for order in orders} == churn.KINDS.keys()
    name_of = {uid: last[uid]["metadata"]["name"] for uid in stays}
    assert set(name_of.values()) == by_name.keys()
    for uid, stay in stays.items():
        name = name_of[uid]
        assert len(stay.cards) == 1, f"the containers of {name} saw {stay.cards}"
        assert len(stay.uuids & sizes.keys()) == churn.KINDS[by_name[name].kind], f"{name} saw {stay.cards}"
        annotations = last[uid]["metadata"].get("annotations", {})
        records = {annotations.get(names.CARD_UUID), ",".join(granted_cards(last[uid]))} - {None, ""}
        assert records <= stay.cards, f"{name} is recorded on {records}, and saw {stay.cards}"
    peaks = churn.peaks(stays, {uid: by_name[name].units for uid, name in name_of.items()}, sizes)
    assert all(peaks[card] <= sizes[card] for card in sizes), (peaks, sizes)
    # Cards that shares never came near to filling could not have shown a fault.
    shares = {uid: by_name[name].units for uid, name in name_of.items() if by_name[name].units}
    filled = churn.peaks({uid: stays[uid] for uid in shares}, shares, sizes)
    assert all(filled[card] > sizes[card] // 2 for card in sizes), (filled, sizes)

    # A scheduled pod is refused only while the plugin is down, or when a bypassing pod took its room first.
    causes = Counter(
        next((cause for cause in EXCUSES if cause in message), message)
        for shape, message in refusals
        if shape != "bypass"
    )
    print(f"{peaks=} {causes=} {len(refusals)=}")
    assert causes.keys() <= set(EXCUSES)
    assert causes[CUT_SHORT] <= AT_ONCE // 2
    assert site.json("inspect")["booked"] == 0


def test_the_judge_finds_an_overbooked_card():
    notes = "a.main X 1\na.main X 5\nb.init X 4\nb.main X 9\nc.main X 5.5\nd.main Y 4\n"
    assert churn.peaks(churn.stays(notes), {"a": 8, "b": 7, "c": 2, "d": 3}, {}) == {"X": 15, "Y": 3}
    beside = churn.stays("whole.main X,Y 1\nwhole.main X,Y 3\nshare.main Y 2\n")
    assert churn.peaks(beside, {"whole": None, "share": 1}, {"X": 14, "Y": 14}) == {"X": 14, "Y": 15}


@pytest.mark.full
def test_a_lost_card_turns_unhealthy_and_takes_no_new_pod(provisioned):
    site = provisioned

    def health():
        return [card.healthy for card in cards(site, "gpu1")]

    site.lab.set_driver_fault("gpu1", "lost-card")
    try:
        eventually(lambda: health() == [True, False], "the card to be lost")
        site.start(site.pod("survivor", share=8, node="gpu1"))
        assert site.cards_in("survivor") == [cards(site, "gpu1")[0].uuid]
        site.create(site.pod("waiter", share=8, node="gpu1"))
        eventually(lambda: site.get("pod", "waiter")["status"].get("conditions"), "the scheduler's verdict")
        assert "nodeName" not in site.get("pod", "waiter")["spec"]
        assert "(unhealthy)" in site.gpuwright("inspect").stdout
    finally:
        site.lab.set_driver_fault("gpu1", None)
    site.lab.kubectl("wait", "--for=condition=Ready", "--timeout=180s", "pod/waiter")
    assert site.cards_in("waiter") == [cards(site, "gpu1")[1].uuid]
