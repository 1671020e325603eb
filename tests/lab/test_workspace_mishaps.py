"""Workspaces on a full, drained or restricted cluster, and under commands that run at the same time."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from gpuwright.lab.build.workspaces import MUSL
from gpuwright.shared import names
from tests.lab import test_workspaces
from tests.lab.site import eventually
from tests.lab.workspaces import HOMES

pytestmark = pytest.mark.full
SPACE = ("-n", "gpuwright")
workspaces = test_workspaces.workspaces  # The fixture.


def small(workspaces):
    image = f"{workspaces.site.lab.registry}/{MUSL}"
    return "--kind", "ssh", "--key", workspaces.key("ann"), "--image", image


def detail(workspaces, name):
    listed = workspaces.site.json("workspace", "list")["workspaces"]
    return next(one["detail"] for one in listed if one["name"] == name)


def test_declared_workspaces_wait_in_line_and_are_updated_at_their_next_start(workspaces):
    site, key = workspaces.site, workspaces.key("ann")
    one = {"kind": "ssh", "gpu_mem": 12, "keys": [key.read_text()], "image": f"{site.lab.registry}/{MUSL}"}
    declared = {name: dict(one) for name in ("a", "b", "c", "d")} | {"off": {**one, "stopped": True}}
    site.set(workspaces=declared, share_wait=3)
    said = site.apply("pyinfra", "workspaces").text
    states = workspaces.states()
    # The lab has three cards, on two nodes.
    assert sorted(states.values()) == ["running", "running", "running", "stopped", "waiting"]
    assert "a home is a folder on one node" in " ".join(said.split())
    first = next(name for name, state in states.items() if state == "running")
    late = next(name for name, state in states.items() if state == "waiting")
    workspaces("stop", late)

    (pod,) = workspaces.objects("pods", first)
    declared[first]["env"] = {"EDITED": "yes"}
    assert "its update waits" in " ".join(site.apply("pyinfra", "workspaces").text.split())
    workspaces("start", first)
    assert [now["metadata"]["uid"] for now in workspaces.objects("pods", first)] == [pod["metadata"]["uid"]]

    node = pod["spec"]["nodeName"]
    workspaces("stop", first)
    site.lab.kubectl("cordon", node)
    try:
        workspaces("start", first, "--no-wait")
        cause = f"Its home is on {node}, which is cordoned."
        eventually(lambda: detail(workspaces, first) == cause, "the cause", 30)
    finally:
        site.lab.kubectl("uncordon", node)
    site.set(share_wait=20)
    workspaces("start", first)
    login = ("connect", first, "--identity", key.with_suffix(""))
    assert workspaces(*login, command=["echo $EDITED"]).stdout == "yes\n"
    assert workspaces.states()["off"] == "stopped"
    assert site.json("plan", "--only", "workspaces")["changes"] == []
    assert f"The workspace {late} is not running" in " ".join(said.split())


def test_commands_on_one_workspace_take_turns(workspaces):
    site, options = workspaces.site, small(workspaces)
    with ThreadPoolExecutor() as pool:
        both = [pool.submit(workspaces, "create", "ann", *options, code=None) for _ in range(2)]
        winner, loser = sorted((one.result() for one in both), key=lambda result: result.returncode)
        assert (winner.returncode, loser.returncode) == (0, 2), winner.text + loser.text
        assert "There is a workspace ann already." in loser.stderr

        workspaces("connect", "ann", command=["touch old"])
        deleting = pool.submit(workspaces, "delete", "ann", "--data", "--yes")
        eventually(lambda: not workspaces.objects("deployments"), "the deletion to begin")
        workspaces("create", "ann", *options)
        deleting.result()
    assert workspaces("connect", "ann", command=["touch new; ls"]).stdout == "new\n"

    site.lab.kubectl("delete", *SPACE, "service/workspace-ann")
    assert "It has no Service" in detail(workspaces, "ann")
    workspaces("start", "ann")
    assert workspaces("connect", "ann", command=["ls"]).stdout == "new\n"
    assert not [one for one in site.get("leases", "-n", "kube-system") if "ann" in one["metadata"]["name"]]


@contextlib.contextmanager
def storage_class(site, name, mode):
    """A default class with one volume that any node can mount."""
    about = {"name": "disks", "annotations": {"storageclass.kubernetes.io/is-default-class": "true"}}
    by_hand = {"provisioner": "kubernetes.io/no-provisioner", "volumeBindingMode": "WaitForFirstConsumer"}
    disk = {"storageClassName": "disks", "capacity": {"storage": "20Gi"}, "accessModes": ["ReadWriteOnce"]}
    disk["hostPath"] = {"path": f"{HOMES}/disk"}
    named = {"name": "disk", "labels": {names.WORKSPACE_LABEL: name}}
    for host in ("gpu1", "gpu2"):
        site.sh(host, f"install -d -m {mode} {HOMES}/disk")
    site.create(
        {"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": about, **by_hand},
        {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": named, "spec": disk},
    )
    try:
        yield
    finally:
        site.lab.kubectl("delete", "storageclass", "disks")


def test_a_restricted_namespace_with_a_quota_takes_a_workspace_or_names_the_cause(workspaces):
    site, options = workspaces.site, (*small(workspaces), "--gpu-mem", "4")
    kubectl, level = site.lab.kubectl, "pod-security.kubernetes.io/enforce"
    hard = f"--hard=requests.{names.GPU_MEM}=2,limits.cpu=20,limits.memory=20Gi"
    site.set(default_cpu_limit=2, default_memory_limit="1Gi")
    kubectl("label", "--overwrite", "namespace", "gpuwright", f"{level}=restricted")
    try:
        assert "needs a storage class" in workspaces("create", "box", *options, code=2).stderr
        kubectl("create", "quota", "team", *SPACE, hard)
        eventually(lambda: site.get("quota", "team", *SPACE)["status"].get("used"), "the quota to count")
        with storage_class(site, "box", "777"):  # As NFS and local-path provisioners make a volume.
            assert "ResourceQuota team" in workspaces("create", "box", *options, code=1).stderr
            assert "ResourceQuota team" in detail(workspaces, "box")
            assert "ResourceQuota team" in workspaces("start", "box", code=1).stderr
            more = f'{{"spec": {{"hard": {{"requests.{names.GPU_MEM}": "4"}}}}}}'
            kubectl("patch", "quota", "team", *SPACE, "--patch", more)
            workspaces("start", "box")
            assert workspaces("connect", "box", command=["touch file; ls"]).stdout == "file\n"
            (pod,) = workspaces.objects("pods")
            assert pod["spec"]["securityContext"]["fsGroup"] == 100
    finally:
        kubectl("delete", "quota", "team", "--ignore-not-found", *SPACE)
        kubectl("label", "--overwrite", "namespace", "gpuwright", f"{level}=baseline")


def test_a_notebook_starts_on_the_node_where_its_kernel_fits(workspaces):
    site = workspaces.site

    def node():
        (pod,) = eventually(
            lambda: [one for one in workspaces.objects("pods") if "nodeName" in one["spec"]], "a node"
        )
        return pod["spec"]["nodeName"]

    with storage_class(site, "notes", "755"):
        site.start(*(site.pod(f"hog{card}", share=10, node="gpu1") for card in (0, 1)))
        workspaces("create", "notes", "--kind", "jupyter", "--gpu-mem", "8", "--no-wait")
        assert node() == "gpu2"
        workspaces("stop", "notes")
        site.lab.kubectl("delete", "pods", "--selector=test")
        site.start(site.pod("hog", share=10, node="gpu2"))
        workspaces("start", "notes")
        assert node() == "gpu1"


def test_pytorch_starts_through_its_entry_point_and_programs_hear_of_a_stop(workspaces):
    site, options = workspaces.site, ("--kind", "ssh", "--key", workspaces.key("ann"), "--node", "gpu2")
    workspaces("create", "torch", *options, "--image", "pytorch", "--entrypoint")
    (pod,) = workspaces.objects("pods")
    assert pod["spec"]["containers"][0]["image"] == site.image("pytorch")
    assert workspaces("connect", "torch", command=["printenv CONDA_DEFAULT_ENV"]).stdout == "base\n"
    job = "nohup sh -c 'trap \"sleep 2; touch saved; exit\" TERM; sleep 600 & wait' >/dev/null 2>&1 &"
    workspaces("connect", "torch", command=[job])
    workspaces("stop", "torch")
    assert site.sh("gpu2", f"ls {HOMES}/torch") == "saved\n"
