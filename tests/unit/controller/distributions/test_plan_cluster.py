"""The cluster step's decisions."""

import dataclasses
import tomllib
import types

import pytest

from gpuwright.controller.config.settings import Settings
from gpuwright.controller.distributions.kubeadm.bootstrap import nodes
from gpuwright.controller.execute.fleet import Fleet
from gpuwright.controller.formats.edits.containerd import ContainerdWanted, edit_containerd
from gpuwright.controller.planning import model, packages, waves
from gpuwright.controller.planning.membership import FSTAB, KUBERNETES_KEYRING, KUBERNETES_SOURCE
from gpuwright.controller.planning.undo_scope import Scope
from gpuwright.controller.steps import catalog
from gpuwright.shared import names, pins
from gpuwright.shared.changes import Disruption
from gpuwright.shared.errors import GpuwrightError, InputError, UnreachableError
from gpuwright.shared.kube import actions
from tests.unit.builders import (
    CONFIG_TOML,
    actions_of,
    changes_of,
    encoded,
    installed,
    machine,
    node,
    notes_of,
    world,
    written,
)

KUBELET_CONF = "/etc/kubernetes/kubelet.conf"
MEMBER = {"traces": [KUBELET_CONF], "joined": True, "authorities": ["ours"]}
LEADER = {**MEMBER, "admin": True, "api_version": "1.34.3"}
ALIASES = "KubeletConfiguration:\n  a0: &a0 [x]\n" + "".join(
    f"  a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)
)
NO_NETWORK = {"type": "Ready", "status": "False", "message": "runtime network not ready: NetworkReady=false"}


def bare(name="gpu1", files=None, settings=None, **facts):
    facts = {"kubelet": None, "docker": None, "containerd": None, "addresses": ["192.0.2.7"], **facts}
    is_cp, settings = name.startswith("cp"), {"cluster": True, **(settings or {})}
    host = machine(name, control_plane=is_cp, gpu=not is_cp, settings=settings, **facts)
    return dataclasses.replace(host, survey=host.survey.model_copy(update={"files": encoded(files or {})}))


def fleet_of(*hosts, limit=None, down=()):
    def refuse(command, stdin):
        raise UnreachableError("not reached")

    surveys = {host.name: host.survey for host in hosts if host.name not in down}
    return Fleet(
        world(*hosts, selected=limit).inventory, lambda name: types.SimpleNamespace(run=refuse), surveys
    )


def plan(*hosts, **options):
    return fleet_of(*hosts, **options).plan(catalog.select(["cluster", "toolkit"]))


def on_member(leader, **facts):
    """Return what the step plans on a worker that has joined."""
    fleet = fleet_of(leader, bare(membership=MEMBER, **facts))
    planned = fleet.plan_host(catalog.named("cluster"), "gpu1")
    return [*planned.changes, *planned.notes]


def joining(**facts):
    """Return what is planned for one new worker."""
    planned = plan(bare("cp1", membership=LEADER), bare(**facts), limit=["gpu1"])
    return [*planned.changes, *planned.notes]


def test_the_first_control_plane_initialises_before_any_other_host_joins():
    endpoint = {"control_plane_endpoint": "api.example:6443"}
    planned = plan(*(bare(name, settings=endpoint) for name in ("gpu1", "cp1", "cp2", "cp3", "gpu2")))
    by_host = {one.host: [c for c in planned.changes if c.host == one.host] for one in planned.changes}
    assert [wave.hosts for wave in waves.arrange(by_host, 10)] == [
        ["cp1"],
        ["gpu1", "gpu2"],
        ["cp2"],
        ["cp3"],
    ]
    assert [one.node for one in actions_of(planned.changes, model.EnterCluster) if one.founds] == ["cp1"]
    assert planned.later == ["cluster", "toolkit"]


def test_a_join_is_shown_the_same_before_and_after_the_cluster_exists():
    before = [one for one in plan(bare("cp1"), bare()).changes if one.host == "gpu1"]
    leader = bare("cp1", membership={**LEADER, "api_version": pins.KUBERNETES_VERSION})
    assert before == plan(leader, bare(), limit=["gpu1"]).changes


def test_a_host_that_has_not_opted_in_is_not_joined_and_no_cluster_is_asked():
    assert (
        fleet_of(bare("cp1", settings={"cluster": False}), machine()).plan(catalog.select(["cluster"]))
        == model.Plan()
    )


@pytest.mark.parametrize(
    ("hosts", "options", "cause"),
    [
        ([bare("cp1"), bare("cp2"), bare()], {}, "need gpuwright_control_plane_endpoint"),
        ([bare("cp1"), bare("cp2")], {"limit": ["cp1"], "down": ["cp2"]}, "cp2, which may have one"),
        ([bare("cp1"), bare("cp2")], {"limit": ["cp1"]}, "Add cp2 to --limit"),
        ([bare("cp1"), bare()], {"limit": ["gpu1"]}, "Add cp1 to --limit"),
        ([bare("cp1", settings={"cluster": False}), bare()], {}, "gpuwright_cluster is not set for cp1"),
        ([bare("cp1"), bare("cp2", membership={"traces": ["/var/lib/etcd/member"]})], {}, "cp2 has /var/lib"),
        ([bare("cp1", membership={**LEADER, "interrupted": True}), bare()], {}, "cp1: an earlier run"),
        ([bare("cp1"), bare(membership={"traces": ["/etc/kubernetes/pki/ca.crt"]})], {}, "half initialised"),
        ([bare("cp1"), bare(membership=MEMBER)], {}, "gpu1: it is a node already"),
        (
            [bare("cp1", membership=LEADER), bare(membership={**MEMBER, "authorities": ["x"]})],
            {},
            "another cl",
        ),
        ([bare("cp1", membership=LEADER), bare("cp2", membership=MEMBER)], {}, "has joined as a worker"),
        ([bare()], {}, "needs a control_plane group"),
        ([bare("cp1", settings={"kubeconfig": "/k"})], {}, "does not initialise another"),
        ([bare("cp1", settings={"pod_subnet": "10.96.0.0/16"})], {}, "overlap"),
        ([bare("cp1", addresses=["10.244.3.3"])], {}, "10.244.3.3 is in gpuwright_pod_subnet"),
        ([bare("cp1", os={"ID": "arch", "PRETTY_NAME": "Arch Linux"})], {}, "runs Arch Linux"),
    ],
)
def test_refusals(hosts, options, cause):
    with pytest.raises(GpuwrightError, match=cause) as refusal:
        plan(*hosts, **options)
    assert "the cluster step makes it a node" not in str(refusal.value)


def test_a_bare_first_control_plane_joins_the_cluster_that_another_has():
    fleet = fleet_of(bare("cp1"), bare("cp2", membership=LEADER), bare("cp3"), limit=["cp1"], down=["cp3"])
    (entering,) = actions_of(fleet.plan(catalog.select(["cluster"])).changes, model.EnterCluster)
    assert (entering.founds, entering.control_plane) == (False, True)
    assert fleet.kubectl_hosts[0] == "cp2"


def test_a_cluster_cannot_be_reached_until_it_is_created():
    fleet = fleet_of(bare("cp1"), bare())
    assert fleet.cluster is None
    fleet.forget("cp1")
    fleet.surveys["cp1"] = bare("cp1", membership=LEADER).survey
    assert fleet.cluster.via == "cp1"


def test_a_new_node_gets_the_clusters_version_unless_another_minor_is_asked_for():
    older = bare("cp1", membership={**LEADER, "api_version": "1.30.9"})
    changes = plan(older, bare(settings={"node_address": "192.0.2.7"}), limit=["gpu1"]).changes
    assert actions_of(changes, model.InstallPackages)[0].packages["kubelet"] == "1.30.9-*"
    assert b"/core:/stable:/v1.30/deb/ /" in written(changes)[KUBERNETES_SOURCE]
    (join,) = actions_of(changes, model.EnterCluster)[0].documents
    assert join["apiVersion"] == "kubeadm.k8s.io/v1beta3"
    assert join["nodeRegistration"]["kubeletExtraArgs"] == {"node-ip": "192.0.2.7"}
    with pytest.raises(InputError, match="does not upgrade"):
        plan(older, bare(settings={"kubernetes_version": "1.31.0"}), limit=["gpu1"])


def test_the_operators_taints_join_ours():
    theirs = {"key": "team", "effect": "NoSchedule"}
    extra = {"kubeadm_config": {"JoinConfiguration": {"nodeRegistration": {"taints": [theirs]}}}}
    (join,) = actions_of(joining(settings=extra), model.EnterCluster)[0].documents
    assert join["nodeRegistration"]["taints"] == [
        {"key": names.UNVERIFIED_TAINT, "effect": "NoSchedule"},
        theirs,
    ]


def test_the_key_is_checked_and_a_source_that_the_host_has_is_used_as_it_is():
    assert written(joining())[KUBERNETES_KEYRING].fingerprint == Settings().kubernetes_key_fingerprint
    path, line = "/etc/apt/sources.list.d/k.list", b"deb https://pkgs.k8s.io/core:/stable:/v1.34/deb/ /\n"
    planned = joining(files={path: line}, apt_sources=[path])
    assert KUBERNETES_SOURCE not in written(planned)
    assert actions_of(planned, model.RefreshSource)[0].source == path


def test_the_rhel_family_gets_the_rpm_repository_and_its_spelling_of_the_version():
    planned = joining(os={"ID": "rocky", "ID_LIKE": "rhel"}, settings={"kubernetes_package_revision": "1.1"})
    source = written(planned)["/etc/yum.repos.d/gpuwright-kubernetes.repo"]
    assert b"baseurl=https://pkgs.k8s.io/core:/stable:/v1.34/rpm/\n" in source
    assert b"gpgcheck=1" in source
    wanted = actions_of(planned, model.InstallPackages)[0].packages
    assert packages.pins(wanted, "dnf")[:2] == ["containerd.io", "kubelet-1.34.3-150500.1.1"]


def test_a_held_kubelet_of_another_version_is_refused():
    with pytest.raises(InputError, match="apt-mark unhold kubelet"):
        joining(packages=installed("1.29.0-1.1", ["kubelet"], held=True))


def test_containerds_configuration_suits_the_kubelet_and_the_runtime_step():
    text = written(joining())[CONFIG_TOML]
    edited = edit_containerd(CONFIG_TOML, {CONFIG_TOML: text}, ContainerdWanted(systemd_cgroup=True), (1, 7))
    cri = tomllib.loads(edited.files[CONFIG_TOML].decode())["plugins"]["io.containerd.grpc.v1.cri"]
    assert [one["options"]["SystemdCgroup"] for one in cri["containerd"]["runtimes"].values()] == [True, True]


def test_only_a_packages_own_containerd_configuration_is_replaced():
    disabled, found = {CONFIG_TOML: b'disabled_plugins = ["cri"]\n'}, {"containerd": "/usr/bin/containerd"}
    planned = joining(files=disabled, groundwork={**found, "stock_config": True})
    assert Disruption.RESTART in [change.disruption for change in changes_of(planned)]
    assert "containerd" not in actions_of(planned, model.InstallPackages)[0].packages
    with pytest.raises(InputError, match="disables the CRI plugin"):
        joining(files=disabled, groundwork=found)
    with pytest.raises(InputError, match="cgroup driver"):
        joining(files={CONFIG_TOML: b"# SystemdCgroup = true\n"}, groundwork=found)
    planned = joining(files={CONFIG_TOML: b"SystemdCgroup = true\n"}, groundwork=found)
    assert CONFIG_TOML not in written(planned)
    assert "left as it is" in notes_of(planned)[0]


def test_swap_is_shown_and_turned_off_for_good_unless_it_is_to_stay():
    fstab = b"UUID=1 /swap ext4 defaults 0 1\r\n#/old none swap sw\n /swap.img\tnone\tswap\tsw 0 0"
    facts = {"files": {FSTAB: fstab}, "groundwork": {"swap": ["/swap.img"]}}
    planned = joining(**facts)
    assert written(planned)[FSTAB] == fstab.replace(b" /swap.img", b"#  /swap.img")
    shown = "".join(change.diff for change in changes_of(planned))
    assert all(line in shown for line in ("-/swap.img", "+br_netfilter", "+net.ipv4.ip_forward = 1"))
    assert actions_of(planned, model.PrepareKernel)[0].swap_off
    kept = joining(**facts, settings={"disable_swap": False, "kernel_modules": [], "sysctls": {}})
    assert FSTAB not in written(kept)
    assert actions_of(kept, model.PrepareKernel) == []


def in_cluster(condition, daemon_sets=("kube-proxy",), **settings):
    new = node("gpu1")
    new["status"]["conditions"] = [condition]
    manifest = [{"kind": kind, "metadata": {"name": "net"}} for kind in ("DaemonSet", "ConfigMap")]
    found = {"nodes": [new], "daemon_sets": [{"name": name} for name in daemon_sets], "pod_network": manifest}
    return list(nodes.plan(world(machine(settings={"cluster": True, **settings}), **found)))


def test_a_pod_network_is_applied_only_where_there_can_be_none():
    applied = actions_of(in_cluster(NO_NETWORK), actions.ApplyObjects)
    assert [one.objects[0]["kind"] for one in applied] == ["ConfigMap", "DaemonSet"]
    assert [one.actions for one in in_cluster(NO_NETWORK, ["calico-node"])] == [[model.AwaitNodes(["gpu1"])]]
    assert in_cluster({"type": "Ready", "status": "True"}) == []
    assert in_cluster({"type": "Ready", "status": "Unknown"}) == []
    with pytest.raises(InputError, match="Apply yours"):
        in_cluster(NO_NETWORK, pod_network="none")


@pytest.mark.parametrize("run", [None, "run-1"])
def test_undoing_leaves_the_cluster_and_says_so(run):
    entry = {"number": 1, "run": "run-1", "step": "cluster", "summary": "configure containerd", "files": []}
    step = next(one for one in catalog.undo_steps(Scope(run, False)) if one.name == "cluster")
    (change,) = step.plan_host(machine(journal=[entry]))
    assert change.actions == [model.Record({"undoes": [1]})]
    assert "The cluster stays" in change.warnings[0]


@pytest.mark.parametrize(
    "bad",
    [
        {"kubernetes_version": 1.34},
        {"kubernetes_version": "1.23.6"},
        {"pod_subnet": "10.244.0.1/16"},
        {"control_plane_endpoint": "https://api:6443"},
        {"kernel_modules": "--all"},
        {"sysctls": {"a.b": "1\nkernel.panic = 1"}},
        {"containerd_config": "[plugins"},
        {"kubeadm_config": {"Kubelet": {}}},
        {"kubeadm_config": "{"},
        pytest.param({"kubeadm_config": ALIASES}, id="aliases"),
    ],
    ids=str,
)
def test_a_bad_setting_is_named(bad):
    with pytest.raises(InputError, match=f"gpuwright_{next(iter(bad))}"):
        Settings.from_variables("gpu1", {f"gpuwright_{name}": value for name, value in bad.items()})
