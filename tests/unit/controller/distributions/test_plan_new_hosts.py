"""What the cluster step gives a new host, and what it refuses, for each release and system."""

import tomllib

import pytest
import yaml

from gpuwright.controller.formats.edits.scheduler import SCHEDULER_CONFIG, edit_scheduler
from gpuwright.controller.planning import model
from gpuwright.controller.planning.service_objects import extender_entry
from gpuwright.host import apt, kubeadm
from gpuwright.host.system import Failure
from gpuwright.shared import pins
from gpuwright.shared.changes import Change
from gpuwright.shared.errors import InputError
from tests.unit.builders import CONFIG_TOML, actions_of, encoded, installed, notes_of, written
from tests.unit.controller.distributions.test_plan_cluster import LEADER, bare, joining, on_member, plan
from tests.unit.controller.formats.edits.support import DATA

DEBIAN_13 = {"ID": "debian", "VERSION_ID": "13"}
CURRENT = "1.37.4"
SYSTEMD = b"SystemdCgroup = true\n"


def founding(settings=None, **facts):
    """Return what is planned for the first control plane of a new cluster."""
    host = bare("cp1", settings={"kubernetes_version": CURRENT, **(settings or {})}, **facts)
    planned = plan(host, bare(settings=host.settings.model_dump(exclude_unset=True)))
    return [one for one in (*planned.changes, *planned.notes) if one.host == "cp1"]


def cri(planned):
    return tomllib.loads(written(planned)[CONFIG_TOML].decode())["plugins"]["io.containerd.grpc.v1.cri"]


def cautions(planned):
    return " ".join(text for one in planned if isinstance(one, Change) for text in one.warnings)


def kubelet_of(planned):
    return actions_of(planned, model.InstallPackages)[0].packages["kubelet"]


def test_a_current_release_gets_its_own_configuration_format_and_pause_image():
    planned = founding()
    documents = {one["kind"]: one for one in actions_of(planned, model.EnterCluster)[0].documents}
    # 1.37 has dropped v1beta3, and its v1 cannot be used yet.
    assert documents["InitConfiguration"]["apiVersion"] == "kubeadm.k8s.io/v1beta4"
    # With containerd 1, which cannot be asked, the kubelet falls back to this field.
    assert documents["KubeletConfiguration"]["cgroupDriver"] == "systemd"
    assert cri(planned)["sandbox_image"] == "registry.k8s.io/pause:3.10.2"
    assert cri(joining())["sandbox_image"] == "registry.k8s.io/pause:3.10.1"


@pytest.mark.parametrize("named", [{}, {"kubernetes_version": "1.34.3"}], ids=str)
@pytest.mark.parametrize("running", ["1.33.2", "1.34.1", "1.34.3", "1.35.9"])
def test_an_inventory_with_no_version_or_the_former_default_follows_its_cluster(named, running):
    leader = bare("cp1", membership={**LEADER, "api_version": running}, settings=named)
    assert on_member(leader, settings=named) == []
    assert kubelet_of(plan(leader, bare(settings=named), limit=["gpu1"]).changes) == f"{running}-*"


def test_a_new_cluster_gets_the_default_or_the_version_that_is_set():
    assert kubelet_of(plan(bare("cp1"), bare()).changes) == f"{pins.KUBERNETES_VERSION}-*"
    assert kubelet_of(founding({"kubernetes_version": "1.34.3"})) == "1.34.3-*"


def test_any_available_revision_is_used_unless_one_is_named():
    offered = [["kubelet", "1.29.4-2.1"], ["kubelet", "1.29.40-1.1"]]

    def require(**settings):
        version = kubelet_of(founding({"kubernetes_version": "1.29.4", **settings}))
        apt.require_offered({"source": "k.list", "packages": {"kubelet": version}}, offered)

    require()
    with pytest.raises(Failure, match=r"offers no kubelet 1\.29\.4-1\.1"):
        require(kubernetes_package_revision="1.1")
    present = installed("1.34.3-2.1", ["kubelet", "kubeadm", "kubectl"], held=True)
    assert list(actions_of(joining(packages=present), model.InstallPackages)[0].packages) == ["containerd"]


def test_containerd_is_told_where_pod_networks_put_their_plugins():
    assert cri(founding(os=DEBIAN_13))["cni"] == {"bin_dir": "/opt/cni/bin"}


@pytest.mark.parametrize(
    "facts",
    [
        {"files": {CONFIG_TOML: SYSTEMD}, "os": DEBIAN_13},
        {"files": {CONFIG_TOML: SYSTEMD + b'bin_dir = "/usr/lib/cni" # not "/opt/cni/bin"\n'}},
        {"files": {CONFIG_TOML: SYSTEMD}, "groundwork": {"cni_folders": ["/usr/lib/cni"]}},
        {"settings": {"containerd_config": "version = 2"}, "os": DEBIAN_13},
    ],
    ids=["Debian's default", "named", "imported", "a setting"],
)
def test_an_operators_file_with_another_plugin_folder_is_refused_where_flannel_is_to_come(facts):
    with pytest.raises(InputError, match=r'in /usr/lib/cni, and Flannel .* bin_dir = "/opt/cni/bin"'):
        founding(**facts)
    assert "If your pod network installs into /opt/cni/bin" in notes_of(joining(**facts))[-1]


@pytest.mark.parametrize("line", [b"", b"bin_dirs = [\n '/usr/lib/cni',\n '/opt/cni/bin/',\n]\n"])
def test_an_operators_file_that_finds_the_plugins_is_accepted(line):
    assert len(notes_of(founding(files={CONFIG_TOML: SYSTEMD + line}))) == 1


def test_the_folder_of_containerd_2s_image_verifier_is_not_one_for_network_plugins():
    dump = "bin_dir = ''\nbin_dirs = ['/usr/lib/cni']\nbin_dir = '/opt/containerd/image-verifier/bin'\n"
    assert kubeadm.cni_folders(dump) == ["/usr/lib/cni"]


def test_a_file_that_an_earlier_release_wrote_before_a_failed_join_is_brought_up_to_date():
    files = {CONFIG_TOML: SYSTEMD}
    record = {"path": CONFIG_TOML, "before": None, "after": encoded(files)[CONFIG_TOML], "folders": []}
    entry = {"number": 1, "run": "r", "step": "cluster", "summary": "configure containerd", "files": [record]}
    assert "cni" in cri(founding(files=files, journal=[entry], os=DEBIAN_13))


def test_cgroup_v1_is_refused_from_1_35_unless_both_kubeadm_and_the_kubelet_are_told():
    old, skip = {"groundwork": {"cgroup_v1": True}}, {"ignore_preflight_errors": ["SystemVerification"]}
    allow = {"kubeadm_config": {"KubeletConfiguration": {"failCgroupV1": False}}}
    for settings in ({"kubernetes_version": "1.35.0"}, skip, allow):
        with pytest.raises(InputError, match=r"cgroup v1.*systemd\.unified_cgroup_hierarchy=1"):
            founding(settings, **old)
    for settings in ({"kubernetes_version": "1.34.3"}, skip | allow):
        assert actions_of(founding(settings, **old), model.EnterCluster)


@pytest.mark.parametrize(
    ("version", "facts", "outcome"),
    [
        ("1.35.9", {"os": DEBIAN_13}, None),
        (CURRENT, {"os": DEBIAN_13}, "containerd 1.7 is not recommended"),
        (CURRENT, {"os": {**DEBIAN_13, "VERSION_ID": "12"}}, "containerd 1.6 is not recommended"),
        (CURRENT, {"os": {**DEBIAN_13, "VERSION_ID": "11"}}, InputError),
        ("1.38.0", {"os": DEBIAN_13}, InputError),
        ("1.38.0", {"groundwork": {"containerd": "/c", "containerd_version": "1.7.28"}}, InputError),
        (
            "1.38.0",
            {"os": DEBIAN_13, "groundwork": {"containerd": "/c", "containerd_version": "2.1.9"}},
            None,
        ),
        ("1.38.0", {"os": {"ID": "ubuntu", "VERSION_ID": "24.04"}}, None),
    ],
)
def test_containerd_must_suit_the_release(version, facts, outcome):
    settings = {"kubernetes_version": version}
    if outcome is InputError:
        with pytest.raises(InputError, match=f"too old for Kubernetes {version}"):
            founding(settings, **facts)
    elif outcome:
        assert outcome in cautions(founding(settings, **facts))
    else:
        assert "containerd" not in cautions(founding(settings, **facts))


def test_a_firewall_that_is_on_is_named_with_the_ports_of_the_hosts_role():
    first = cautions(founding(groundwork={"firewall": "firewalld"}))
    assert all(
        f"--add-port={port}" in first for port in ("6443/tcp", "2379-2380/tcp", "10250/tcp", "8472/udp")
    )
    assert "--add-source=10.244.0.0/16" in first
    worker = cautions(joining(groundwork={"firewall": "ufw"}))
    assert "ufw allow 30000:32767/tcp" in worker
    assert "6443" not in worker
    assert "firewall" not in cautions(joining(os={"ID": "rocky", "ID_LIKE": "rhel"}))


def test_a_new_control_plane_gets_the_schedulers_file_before_it_joins():
    entry, manifest = extender_entry(10276), (DATA / "kube-scheduler.yaml").read_bytes()
    patched = edit_scheduler("s.yaml", manifest, {}, entry)
    leader = bare("cp1", membership={**LEADER, "scheduler_config": patched.config.decode()})
    changes = plan(leader, bare("cp2"), bare(), limit=["cp2", "gpu1"]).changes
    *before, last = (one for one in changes if one.host == "cp2")
    assert actions_of([last], model.EnterCluster)
    content = written(before)[SCHEDULER_CONFIG]
    assert yaml.safe_load(content) | {"extenders": [entry]} == yaml.safe_load(patched.config)
    assert "extenders" not in yaml.safe_load(content)
    assert SCHEDULER_CONFIG not in written([one for one in changes if one.host == "gpu1"])
    # The scheduler step then has a change of its own, which `remove` can undo.
    later = edit_scheduler("s.yaml", patched.manifest, {SCHEDULER_CONFIG: content}, entry)
    assert yaml.safe_load(later.config) == yaml.safe_load(patched.config)


def test_apts_refusal_of_an_old_signature_is_explained():
    said = "Error: Policy rejected packet type Caused by: Signature Packet v3 is not considered secure since"
    assert "Debian rejects from version 13" in apt.signature_advice(said)
    assert "has expired" in apt.signature_advice("signatures were invalid: EXPKEYSIG 234654DA9A296436")
    assert apt.signature_advice("404 Not Found") == ""
