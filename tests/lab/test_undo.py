"""rollback, remove, and taking over from Alibaba's gpushare."""

import json

import pytest

from gpuwright.lab import LabSpec
from tests.lab.site import Site, changed, eventually


@pytest.mark.full
def test_rollback_undoes_the_last_run_and_no_more(provisioned, engine):
    site = provisioned
    before = site.all_files()
    site.set(registry_mirrors=["http://mirror.lab.test"], kernel_gpu_mem=3, toolkit_version="1.17.8-1")
    site.gpuwright("apply", "--yes", "--only", "toolkit,runtime,gateway")
    assert site.all_files() != before
    site.undo(engine, "rollback")
    assert site.all_files() == before
    assert "mirror.lab.test" not in site.sh("gpu1", "docker info")
    site.set(registry_mirrors=None, kernel_gpu_mem=None, toolkit_version=None)
    site.gpuwright("plan", "--exit-code")


@pytest.mark.full
def test_remove_keeps_what_others_have_added_and_what_they_still_run_on(provisioned):
    site = provisioned
    site.sh(
        "gpu1",
        "echo '# Theirs.' >>/etc/containerd/config.toml\n"
        "sed -i 's/rack=lab/rack=new/' /etc/docker/daemon.json",
    )
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    metadata = {"name": "data", "namespace": "gpuwright"}
    site.create({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": claim})
    site.start(site.pod("survivor", share=1, node="gpu1"))

    result = site.gpuwright("remove", "--yes")
    assert "only gpuwright's part is taken out" in result.stdout
    assert "packages stay, because the nvidia runtime started" in result.stdout
    daemon_json = json.loads(site.sh("gpu1", "cat /etc/docker/daemon.json"))
    assert (daemon_json["labels"], "runtimes" in daemon_json) == (["rack=new"], False)
    config = site.sh("gpu1", "cat /etc/containerd/config.toml")
    assert "# Theirs." in config
    assert "nvidia" not in config
    assert site.get("pvc", "-n", "gpuwright", "data")["metadata"].get("deletionTimestamp") is None
    assert len(site.cards_in("survivor")) == 1
    site.assert_pods_schedule("gpu1")


def gpushare_by_hand(site):
    """The original's two workloads, as sleepers, and its entry in a scheduler configuration."""

    def workload(kind, name, **spec):
        pod = site.pod(name)
        pod["spec"].update(spec)
        template = {"metadata": {"labels": {"app": name}}, "spec": pod["spec"]}
        body = {"selector": {"matchLabels": {"app": name}}, "template": template}
        return {
            "apiVersion": "apps/v1",
            "kind": kind,
            "metadata": {"name": name, "namespace": "kube-system"},
            "spec": body,
        }

    site.lab.kubectl("label", "node", "gpu2", "gpushare=true")
    site.create(
        workload("DaemonSet", "gpushare-device-plugin-ds", nodeSelector={"gpushare": "true"}),
        workload("Deployment", "gpushare-schd-extender"),
    )
    site.write(
        "cp1",
        "/etc/kubernetes/scheduler-policy-config.yaml",
        """\
# By hand.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
clientConnection:
  kubeconfig: /etc/kubernetes/scheduler.conf
extenders:
- urlPrefix: http://127.0.0.1:32766/gpushare-scheduler
  filterVerb: filter
  bindVerb: bind
  nodeCacheCapable: true
  managedResources:
  - name: aliyun.com/gpu-mem
""",
    )
    site.sh(
        "cp1",
        r"""
        file=/etc/kubernetes/scheduler-policy-config.yaml
        sed -i -e "s#^    - kube-scheduler#&\n    - --config=$file#" \
          -e "s#^    volumeMounts:#&\n    - {name: policy, mountPath: $file, readOnly: true}#" \
          -e "s#^  volumes:#&\n  - {name: policy, hostPath: {path: $file, type: FileOrCreate}}#" \
          /etc/kubernetes/manifests/kube-scheduler.yaml""",
    )
    eventually(
        lambda: "policy-config" in site.sh("cp1", "pgrep -a kube-scheduler", check=False), "the scheduler"
    )
    eventually(lambda: len(gpushare_pods(site)) == 2, "gpushare's pods")


def gpushare_pods(site):
    pods = site.get("pods", "-n", "kube-system", "--field-selector=status.phase=Running")
    return [pod for pod in pods if pod["metadata"]["name"].startswith("gpushare-")]


@pytest.mark.full
def test_gpushare_is_taken_over_and_comes_back_with_remove(labs, tmp_path):
    site = Site(labs.get(LabSpec(), fresh=True), tmp_path)
    gpushare_by_hand(site)
    before = site.all_files()
    site.set(gateway=False)
    site.gpuwright(
        "apply", "--yes", "--only", "toolkit,runtime,images,labels,device_plugin,extender,scheduler"
    )
    eventually(lambda: not gpushare_pods(site), "gpushare's pods to go")
    config = site.sh("cp1", "cat /etc/kubernetes/scheduler-policy-config.yaml")
    assert ("# By hand." in config, "32766" in config, config.count("bindVerb")) == (True, False, 1)

    assert changed(site.playbook("remove")) == ["cp1", "gpu1", "gpu2"]
    assert site.all_files() == before
    # The operator's own label stays, and so does the toolkit on the hosts where gpushare's pods use it.
    assert [item for item in site.leftovers() if "nvidia-container-toolkit" not in item] == ["gpushare"]
    eventually(lambda: len(gpushare_pods(site)) == 2, "gpushare's pods")
