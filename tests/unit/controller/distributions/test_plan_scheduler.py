import json

import pytest
import yaml

from gpuwright.controller.distributions.kubeadm import record as kubeadm
from gpuwright.controller.distributions.kubeadm import scheduler
from gpuwright.controller.formats.edits.scheduler import SCHEDULER_CONFIG
from gpuwright.controller.planning import takeover
from gpuwright.controller.planning.service_objects import extender_entry
from gpuwright.controller.planning.survey import GPUSHARE_EXTENDER, GPUSHARE_PLUGIN, KUBEADM_CONFIG
from gpuwright.controller.steps import catalog
from gpuwright.shared import names
from gpuwright.shared.errors import InputError
from gpuwright.shared.kube.actions import AwaitNoPods, PatchObject
from tests.unit.builders import (
    MANIFEST,
    SCHEDULER,
    actions_of,
    control_plane,
    foreign,
    machine,
    node,
    notes_of,
    world,
    written,
)

RECORD = "apiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\nscheduler: {}\n"
SITE_CONFIG = "/etc/kubernetes/kubescheduler-config.yaml"
OTHER = "/etc/kubernetes/manifests/other.yaml"


def running(old, new):
    return control_plane(files={MANIFEST: SCHEDULER.replace(old.encode(), new.encode())})


def kubespray():
    manifest = SCHEDULER.replace(b"--leader-elect=true", f"--config={SITE_CONFIG}".encode())
    config = b"apiVersion: kubescheduler.config.k8s.io/v1\nkind: KubeSchedulerConfiguration\n"
    return control_plane(files={MANIFEST: manifest, SITE_CONFIG: config})


def daemon_of(host):
    (change,) = scheduler.plan(host)
    return change.actions[0].daemon


def record(text=RECORD):
    return foreign("ConfigMap", KUBEADM_CONFIG, data={kubeadm.KEY: text})


def gpushare_plugin(unit="GiB", **pod):
    spec = {"containers": [{"command": ["plugin", f"--memory-unit={unit}"]}], **pod}
    return foreign("DaemonSet", GPUSHARE_PLUGIN, spec={"template": {"spec": spec}})


def test_the_configuration_is_written_before_the_manifest_and_only_once():
    files = written(scheduler.plan(control_plane()))
    assert list(files) == [SCHEDULER_CONFIG, MANIFEST]
    assert list(scheduler.plan(control_plane(files=files))) == []


def test_the_extender_is_probed_at_the_address_that_the_scheduler_gets():
    host = control_plane(settings={"extender_port": 12345})
    (extender,) = yaml.safe_load(written(scheduler.plan(host))[SCHEDULER_CONFIG])["extenders"]
    assert extender["urlPrefix"].startswith("http://127.0.0.1:12345/")
    assert daemon_of(host)["extender_url"] == "http://127.0.0.1:12345/readyz"


@pytest.mark.parametrize(
    ("tag", "version"),
    [
        ("v1.21.14", "v1beta1"),
        ("v1.23.0", "v1beta3"),
        ("v1.24.1-eks-1", "v1beta3"),
        ("v1.25.0@sha256:0a", "v1"),
    ],
)
def test_each_host_gets_its_own_schedulers_version(tag, version):
    config = yaml.safe_load(written(scheduler.plan(running("v1.34.3", tag)))[SCHEDULER_CONFIG])
    assert config["apiVersion"] == f"kubescheduler.config.k8s.io/{version}"


def test_a_scheduler_before_1_21_is_refused():
    with pytest.raises(InputError, match=r"its scheduler is 1\.20"):
        list(scheduler.plan(running("v1.34.3", "v1.20.0")))


@pytest.mark.parametrize(
    "backup", [SCHEDULER, json.dumps(yaml.safe_load(SCHEDULER)).encode(), SCHEDULER + b"\t["]
)
def test_a_backup_among_the_manifests_is_refused(backup):
    with pytest.raises(InputError, match=f"{MANIFEST} and {OTHER} all define"):
        list(scheduler.plan(control_plane(manifests=[MANIFEST, OTHER], files={OTHER: backup})))


def test_a_second_scheduler_under_another_pod_name_is_no_backup():
    second = SCHEDULER.replace(b"name: kube-scheduler", b"name: batch-scheduler", 1)
    assert (
        scheduler.manifest_path(control_plane(manifests=[MANIFEST, OTHER], files={OTHER: second})) == MANIFEST
    )


def test_a_control_plane_without_a_scheduler_is_refused():
    with pytest.raises(InputError, match="no kube-scheduler static pod"):
        list(scheduler.plan(control_plane(manifests=[])))


@pytest.mark.parametrize(
    ("flag", "place"),
    [
        ("--bind-address=0.0.0.0", "127.0.0.1:10259"),
        ("--bind-address=::1", "[::1]:10259"),
        ("--secure-port=10300", "127.0.0.1:10300"),
    ],
)
@pytest.mark.parametrize("sidecar", [b"", b"  - name: logs\n    image: tail\n"])
def test_health_is_asked_where_the_scheduler_listens(flag, place, sidecar):
    manifest = SCHEDULER.replace(b"--bind-address=127.0.0.1", flag.encode())
    manifest = manifest.replace(b"  containers:\n", b"  containers:\n" + sidecar)
    assert daemon_of(control_plane(files={MANIFEST: manifest}))["health_url"] == f"https://{place}/healthz"


def test_a_scheduler_is_restarted_where_only_its_configuration_changes():
    manifest = written(scheduler.plan(control_plane()))[MANIFEST]
    assert daemon_of(control_plane(files={MANIFEST: manifest}))["terminate"]
    assert not daemon_of(control_plane())["terminate"]


def test_a_crashing_scheduler_gets_time_for_the_kubelets_back_off():
    assert (
        daemon_of(control_plane(scheduler_running=False))["timeout"] > daemon_of(control_plane())["timeout"]
    )


def test_kubesprays_file_is_merged_and_its_variable_is_given():
    (change,) = scheduler.plan(kubespray())
    assert list(written([change])) == [SITE_CONFIG, MANIFEST]
    entry = change.warnings[-1].partition("kube_scheduler_extenders in its inventory: ")[2]
    assert yaml.safe_load(entry) == extender_entry(10276)
    assert list(kubeadm.plan(world(kubespray(), foreign=[record()]))) == []


def test_kubeadms_record_is_patched_once_and_can_be_restored():
    (patch,) = actions_of(kubeadm.plan(world(control_plane(), foreign=[record()])), PatchObject)
    assert patch.patch["metadata"] == {"resourceVersion": "7"}
    assert SCHEDULER_CONFIG in patch.patch["data"][kubeadm.KEY]
    recorded = world(control_plane(), foreign=[record(patch.patch["data"][kubeadm.KEY])])
    assert list(kubeadm.plan(recorded)) == []
    (undo,) = actions_of(kubeadm.plan_undo(recorded), PatchObject)
    assert undo.patch["data"][kubeadm.KEY] == RECORD


def test_the_record_waits_for_every_control_plane():
    limited = world(control_plane(), control_plane("cp2"), selected=["cp1"], foreign=[record()])
    assert list(catalog.named("scheduler").plan_cluster(limited)) == []


def test_before_1_25_there_is_a_note_and_no_record():
    planned = list(kubeadm.plan(world(running("v1.34.3", "v1.24.0"), foreign=[record()])))
    assert (len(planned), "after each upgrade" in notes_of(planned)[0]) == (1, True)


def test_alibabas_plugin_is_parked_once_and_can_return():
    (change,) = takeover.plan_plugin(world(machine(), foreign=[gpushare_plugin()]))
    assert [type(action) for action in change.actions] == [PatchObject, AwaitNoPods]
    parked = world(
        machine(), foreign=[gpushare_plugin(**change.actions[0].patch["spec"]["template"]["spec"])]
    )
    assert list(takeover.plan_plugin(parked)) == []
    (back,) = actions_of(takeover.plan_return(parked, GPUSHARE_PLUGIN), PatchObject)
    assert back.patch["spec"]["template"]["spec"] == {"nodeSelector": {takeover.PARKED: None}}


def test_alibabas_extender_returns_with_its_replicas():
    extender = foreign("Deployment", GPUSHARE_EXTENDER, spec={"replicas": 2, "template": {"spec": {}}})
    (parking,) = actions_of(takeover.plan_extender(world(machine(), foreign=[extender])), PatchObject)
    for part in ("metadata", "spec"):
        extender[part] |= parking.patch[part]
    (back,) = actions_of(
        takeover.plan_return(world(machine(), foreign=[extender]), GPUSHARE_EXTENDER), PatchObject
    )
    assert (parking.patch["spec"], back.patch["spec"]) == ({"replicas": 0}, {"replicas": 2})


@pytest.mark.parametrize(
    ("cluster", "cause"),
    [
        ({"foreign": [gpushare_plugin("MiB")]}, "in MiB"),
        ({"foreign": [gpushare_plugin()], "selected": ["gpu1"]}, "Drop --limit"),
        (
            {"daemon_sets": [{"namespace": "a", "name": "b", "images": ["k8s-gpushare-plugin:v2"]}]},
            "a/b runs",
        ),
    ],
)
def test_a_takeover_that_cannot_work_is_refused(cluster, cause):
    with pytest.raises(InputError, match=cause):
        list(takeover.plan_plugin(world(machine(), machine("gpu2"), **cluster)))


def test_running_shares_block_a_takeover_only_on_nodes_with_several_cards():
    def plan(cards):
        holder = node("gpu1")
        holder["status"]["capacity"] = {names.GPU_COUNT: cards}
        spec = {"nodeName": "gpu1", "containers": [{"resources": {"limits": {names.GPU_MEM: "2"}}}]}
        pods = [{"metadata": {"name": "train", "namespace": "team"}, "spec": spec}]
        cluster = world(machine(), nodes=[holder], foreign=[gpushare_plugin()], gpushare_pods=pods)
        return list(takeover.plan_plugin(cluster))

    assert plan("1")
    with pytest.raises(InputError, match="team/train"):
        plan("2")
