"""The whole job on the stand-ins for k3s and RKE2, and that the stand-ins behave as the real programs do."""

import base64
import multiprocessing
import re
from concurrent.futures import ProcessPoolExecutor

import pytest

import gpuwright
from gpuwright.controller.distributions.rancher import scheduler
from gpuwright.lab import HostSpec, LabSpec
from tests.lab.site import Site, changed, eventually, run

pytestmark = pytest.mark.full

# The server has a card too, as in many small clusters.
HOSTS = tuple(map(HostSpec.parse, ("cp1:control-plane:1", "gpu1:worker:1")))
WATCHED = "/etc/rancher /etc/systemd/system /etc/apt /usr/share/keyrings"


class RancherSite(Site):
    def __init__(self, lab, folder):
        super().__init__(lab, folder)
        self.name = name = str(lab.spec.distribution)
        self.etc, self.data = f"/etc/rancher/{name}", f"/var/lib/rancher/{name}"
        self.units = {"cp1": "k3s" if name == "k3s" else "rke2-server", "gpu1": f"{name}-agent"}
        self.ctr = "k3s ctr" if name == "k3s" else f"{self.data}/bin/ctr"
        self.ctr += " --address /run/k3s/containerd/containerd.sock --namespace k8s.io"
        self.token = re.search(r"::server:(\w+)", self.sh("cp1", f"cat {self.etc}/config.yaml"))[1]

    def restart(self, host):
        self.sh(host, f"timeout 120 systemctl restart {self.units[host]}")

    def show(self, host, fact):
        return self.sh(host, f"systemctl show --value -p {fact} {self.units[host]}").strip()

    def api_answers(self):
        return not self.lab.kubectl("get", "--raw", "/readyz", "--request-timeout=3s", check=False).returncode

    def containers_of(self, *pods):
        return [self.get("pod", pod)["status"]["containerStatuses"][0]["containerID"] for pod in pods]

    def snapshot(self):
        return {host: self.files(host, WATCHED) for host in self.units}

    def assert_no_token(self, text):
        """Surveys and journals hold files in base64, so look inside that too."""
        blobs = re.findall(r"[A-Za-z0-9+/]{40,}", text)
        decoded = b"".join(base64.b64decode(blob[: len(blob) // 4 * 4]) for blob in blobs)
        assert self.token not in text + decoded.decode("latin-1")


@pytest.fixture(scope="module", params=["k3s", "rke2"])
def cluster(request, labs, tmp_path_factory):
    lab = labs.get(LabSpec(HOSTS, distribution=request.param), fresh=not labs.keep)
    # RKE2's CIS profile admits only restricted pods elsewhere, and gpuwright must work with that.
    lab.kubectl("label", "--overwrite", "namespace", "default", "pod-security.kubernetes.io/enforce=baseline")
    return RancherSite(lab, tmp_path_factory.mktemp("site"))


def test_the_standin_has_only_the_real_programs_paths_and_processes(cluster):
    absent = (
        "command -v kubectl ctr crictl containerd docker; ls -d /etc/kubernetes; systemctl cat containerd"
    )
    assert cluster.sh("cp1", absent, check=False) == ""
    assert cluster.sh("gpu1", "ps -eo args | grep -c 'K1[0]'", check=False) == "0\n"
    names = set(cluster.sh("cp1", "ps -eo comm").split()) & {"kubelet", "kube-scheduler"}
    assert names == (set() if cluster.name == "k3s" else {"kubelet", "kube-scheduler"})


def test_each_start_of_the_standin_writes_containerds_files_and_pins_anew(cluster):
    config = f"{cluster.data}/agent/etc/containerd/config.toml"
    images, drop_ins = f"{cluster.data}/agent/images", f"{cluster.etc}/config.yaml.d"
    cluster.start(cluster.pod("outlives", node="gpu1"))
    before = cluster.containers_of("outlives")
    cluster.sh(
        "gpu1",
        f"""set -e
        echo '# by hand' >>{config}
        printf '{{{{ template "base" . }}}}\\n# from the template\\n' >{config}.tmpl
        image=$({cluster.ctr} images ls -q | grep pause:)
        {cluster.ctr} images tag --force $image lab.test/preloaded:1
        mkdir -p {images} {drop_ins}
        {cluster.ctr} images export {images}/one.tar lab.test/preloaded:1
        {cluster.ctr} images rm lab.test/preloaded:1
        echo 'default-runtime: absent' >{drop_ins}/70-first.yaml
        echo 'default-runtime: ""' >{drop_ins}/71-second.yaml""",
    )
    cluster.restart("gpu1")
    written = cluster.sh("gpu1", f"cat {config}")
    assert ("# by hand" in written, "# from the template" in written) == (False, True)
    listed = f"{cluster.ctr} images ls name==lab.test/preloaded:1"
    assert "io.cri-containerd.pinned=pinned" in cluster.sh("gpu1", listed)

    cluster.sh("gpu1", f"rm -r {images} {config}.tmpl {drop_ins}/71-second.yaml")
    cluster.sh("gpu1", f"systemctl restart --no-block {cluster.units['gpu1']}")
    log = f"journalctl -u {cluster.units['gpu1']} -n 20"
    eventually(lambda: "default runtime absent was not found" in cluster.sh("gpu1", log), "the failed start")
    cluster.sh("gpu1", f"rm {drop_ins}/70-first.yaml; rmdir --ignore-fail-on-non-empty {drop_ins}")
    cluster.restart("gpu1")
    assert re.search("preloaded(?!.*pinned)", cluster.sh("gpu1", listed))
    assert cluster.containers_of("outlives") == before
    cluster.lab.kubectl("delete", "pod", "outlives")


def test_the_whole_job_is_done_once_disturbs_no_pod_and_is_removed(cluster, engine):
    site = RancherSite(cluster.lab, cluster.folder)
    site.set(teams={"vision": {"members": ["ann"], "gpu_mem": 8}})
    site.set(workspaces={"desk": {"kind": "jupyter", "user": "ann", "gpu_mem": 2}})
    site.start(*(site.pod(f"on-{host}", node=host) for host in site.units))
    pods, original = site.containers_of("on-cp1", "on-gpu1"), site.snapshot()

    planned = site.gpuwright("plan").text
    assert f"{site.etc}/config.yaml.d/zz-gpuwright-runtime.yaml" in planned
    assert site.snapshot() == original
    applied = site.playbook("site", "-vvv") if engine == "ansible" else site.gpuwright("apply", "--yes")
    journals = "".join(site.sh(host, "cat /var/lib/gpuwright/journal/*") for host in site.units)
    site.assert_no_token(planned + applied.text + journals)
    assert "qps: 60" in site.sh("cp1", f"cat {site.etc}/gpuwright-scheduler.yaml")
    job = ("job", "run", "-i", site.inventory, "--user", "ann", "--gpu-mem", "3", "--no-home")
    assert "3072" in run("gpuwright", *job, "--", "nvidia-smi").stdout

    runs = [site.show(host, "InvocationID") for host in site.units]
    assert site.json("apply", "--yes")["changes"] == []
    assert changed(site.playbook("site")) == []
    assert [site.show(host, "InvocationID") for host in site.units] == runs
    assert [one["check"] for one in site.json("doctor")["findings"]] == ["network_policies"]

    site.undo(engine, "remove" if engine == "pyinfra" else "rollback")
    site.undo(engine, "remove")
    assert site.snapshot() == original
    assert [host for host in site.units if "gpuwright" in site.sh(host, f"{site.ctr} images ls -q")] == []
    assert site.containers_of("on-cp1", "on-gpu1") == pods
    site.assert_pods_schedule("gpu1")
    site.lab.kubectl("delete", "pods", "--selector=test")


@pytest.fixture
def breaking(cluster, monkeypatch):
    """A site where this process would give the scheduler a file with which it cannot start."""
    site = RancherSite(cluster.lab, cluster.folder)
    site.set(health_timeout=40)
    site.gpuwright(
        "apply", "--yes", "--only", "toolkit,runtime,images,labels,device_plugin,extender", code=None
    )
    good_entry, good_daemon = scheduler.extender_entry_for, scheduler._daemon
    monkeypatch.setattr(
        scheduler, "extender_entry_for", lambda host: {**good_entry(host), "no-such-field": 1}
    )
    # RKE2's running scheduler would reject the file beforehand.
    monkeypatch.setattr(scheduler, "_daemon", lambda *given: {**good_daemon(*given), "config": None})
    return site


def apply_scheduler(inventory):
    gpuwright.Site(inventory).apply(["scheduler"], approve=lambda plan: True)


def own_process():
    """A forked process keeps the test's patches, and its locks are free once it has ended."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("fork"))


def test_a_configuration_that_stops_the_scheduler_is_restored_by_itself(breaking):
    site = breaking
    before = site.snapshot()
    with own_process() as pool:
        failure = pool.submit(apply_scheduler, site.inventory)
        if site.name == "k3s":
            eventually(lambda: site.show("cp1", "NRestarts") != "0", "the server's crash")
        message = str(failure.exception())
    assert "The original is back in place, and the host works as before" in message
    assert "no-such-field" in message
    assert site.snapshot() == before
    site.assert_pods_schedule("gpu1")


@pytest.mark.parametrize("cluster", ["k3s"], indirect=True)
def test_the_next_run_restores_a_killed_change_while_the_api_is_down(cluster, breaking, engine):
    site = breaking
    with own_process() as pool:
        failure = pool.submit(apply_scheduler, site.inventory)
        started = 'grep -l \'"state": "started\' /var/lib/gpuwright/journal/*'
        eventually(lambda: site.sh("cp1", started, check=False) and not site.api_answers(), "the restart")
        site.sh(
            "cp1",
            "kill -KILL $(grep \":$(stat -c %i /var/lib/gpuwright/lock) \" /proc/locks | awk '{print $5}')",
        )
        assert "the change was killed" in str(failure.exception())
    site.apply(engine, "scheduler")
    site.start(site.pod("shares", share=2, terminationGracePeriodSeconds=1))
    site.lab.kubectl("delete", "pod", "shares")
    site.gpuwright("remove", "--yes")
