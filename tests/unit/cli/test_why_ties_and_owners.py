"""`why` for a pod that is tied to a node, for a workspace, and for an owner whose pod was refused."""

import json

import pytest

from gpuwright.controller import why
from gpuwright.controller.autoscale.snapshot import Snapshot
from gpuwright.controller.clients.cluster import Cluster
from gpuwright.shared import names
from tests.unit.cli.test_why import changed
from tests.unit.services.builders import node, pod

NODES = [node("gpu1", 14), node("gpu2", 14)]
HELD = pod("held", 4, on="gpu2", card="GPU-gpu2-0")
ON_GPU2 = {
    "nodeSelectorTerms": [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["gpu2"]}]}]
}
VOLUME = {"metadata": {"name": "home"}, "spec": {"nodeAffinity": {"required": ON_GPU2}}}
CLAIM = {"metadata": {"namespace": "default", "name": "home"}, "spec": {"volumeName": "home"}}
WITH_HOME = changed(
    pod("p", 12), "spec", volumes=[{"name": "home", "persistentVolumeClaim": {"claimName": "home"}}]
)
PINNED = changed(
    pod("p", 12),
    "spec",
    affinity={"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": ON_GPU2}},
)
QUOTA = (
    'pods "ann-1" is forbidden: exceeded quota: team, requested: requests.aliyun.com/gpu-mem=2, '
    "used: requests.aliyun.com/gpu-mem=8, limited: requests.aliyun.com/gpu-mem=8"
)


def owner(kind="Deployment", labels=None, status=None, **spec):
    metadata = {"namespace": "default", "name": "train", "uid": "uid-train", "labels": labels or {}}
    spec = {"selector": {"matchLabels": {"app": "train"}}, "template": {"spec": pod("p", 2)["spec"]}, **spec}
    return {"kind": kind, "metadata": metadata, "spec": spec, "status": status or {}}


def refused(message):
    return {
        "conditions": [
            {"type": "ReplicaFailure", "status": "True", "reason": "FailedCreate", "message": message}
        ]
    }


def event(message, uid="uid-train"):
    return {"reason": "FailedCreate", "involvedObject": {"uid": uid}, "message": f"Error creating: {message}"}


def owned(item):
    return changed(item, "metadata", labels={"app": "train"})


@pytest.mark.parametrize("waiting", [WITH_HOME, PINNED], ids=["volume", "affinity"])
def test_room_on_a_node_that_the_pod_cannot_use_is_no_room(waiting):
    found = why.about_pod(waiting, Snapshot(NODES, [HELD], [VOLUME], [CLAIM]))
    assert found.summary == "default/p needs 12 GiB on one card. It must run on gpu2, which has 10 GiB free."
    assert [verdict.fits for verdict in found.nodes] == [False, False]


def test_the_one_node_of_a_pod_may_be_cordoned():
    nodes = [NODES[0], changed(NODES[1], "spec", unschedulable=True)]
    assert why.about_pod(PINNED, Snapshot(nodes)).summary.endswith(
        "must run on gpu2, but the node is cordoned."
    )


def test_a_missing_claim_is_named():
    assert "default/home does not exist" in why.about_pod(WITH_HOME, Snapshot(NODES)).nodes[0].reason


@pytest.mark.parametrize(
    ("item", "events", "pods", "words"),
    [
        (
            owner(status=refused(QUOTA)),
            [],
            [],
            "Deployment default/train has no pod, because the ResourceQuota team",
        ),
        (
            owner(status=refused(QUOTA), replicas=2),
            [],
            [owned(HELD)],
            "lacks a pod, because the ResourceQuota",
        ),
        (owner("Job"), [event(QUOTA)], [], "the limit is requests.aliyun.com/gpu-mem=8."),
        (
            owner("StatefulSet"),
            [event('pods "a" is forbidden: violates PodSecurity')],
            [],
            "its pod: violates PodSecurity.",
        ),
        (owner("Job"), [event(QUOTA, "uid-other")], [], "has no pod yet"),
        (owner("Job"), [event(QUOTA)], [owned(HELD)], "default/held has its place on gpu2"),
        (
            owner("Job", status={"conditions": [{"type": "Complete", "status": "True"}]}),
            [event(QUOTA)],
            [],
            "wants no pod",
        ),
        (owner(replicas=2), [], [owned(HELD), owned(pod("p", 20))], "default/p needs 20 GiB"),
        (owner(labels={names.WORKSPACE_LABEL: "ann"}, replicas=0), [], [], "The workspace ann is stopped"),
    ],
)
def test_an_owner_is_explained_by_its_refusal_or_its_pod(item, events, pods, words):
    assert words in why.about_owner(item, events, Snapshot(NODES, pods)).summary


def test_a_workspace_is_found_by_its_own_name_in_any_namespace():
    workspace = changed(owner(labels={names.WORKSPACE_LABEL: "ann"}), "metadata", namespace="gpuwright")

    def answer(call):
        found = [workspace] if {"--all-namespaces", "gpuwright"} & set(call["arguments"]) else []
        return {"code": 0, "out": json.dumps(found), "err": ""}

    cluster = Cluster("test", [], lambda request: {"results": list(map(answer, request["calls"]))})
    assert why.find_owner(cluster, None, "ann") == why.find_owner(cluster, "gpuwright", "train") == workspace
    assert why.find_owner(cluster, "other", "ann") is why.find_owner(cluster, None, "bob") is None


def test_a_workspace_that_runs_is_explained_by_its_kernel_that_waits():
    labels = {names.WORKSPACE_LABEL: "ann"}
    pods = [owned(HELD), changed(pod("kernel", 20), "metadata", labels=labels)]
    assert why.about_owner(owner(labels=labels), [], Snapshot(NODES, pods)).name == "kernel"
