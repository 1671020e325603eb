"""Plans for the nodes of k3s and RKE2."""

import pytest
import yaml

from gpuwright.controller.planning import waves
from gpuwright.controller.planning.model import GuardedEdit
from gpuwright.controller.planning.survey import DEVICE_NODES_UNIT
from gpuwright.controller.planning.undo_scope import Scope
from gpuwright.controller.steps import catalog
from gpuwright.controller.steps.runtime import plan as runtime
from gpuwright.controller.steps.toolkit import undo as toolkit_undo
from gpuwright.host.rancher import SOCKET, only_options
from gpuwright.shared.errors import GpuwrightError
from tests.unit.builders import (
    CONTAINERD,
    KUBELET,
    actions_of,
    encoded,
    installed,
    machine,
    notes_of,
    written,
)

REMOVE = Scope(None, limited=False)
SITE_CONFIG = b"apiVersion: kubescheduler.config.k8s.io/v1\nkind: KubeSchedulerConfiguration\n# mine\n"


class Node:
    """A server with a card, whose files and journal follow the plans that are carried out."""

    def __init__(self, name):
        self.name, self.etc = name, f"/etc/rancher/{name}"
        self.files, self.journal, self.live = {}, [], "runc"
        self.service, self.facts = {}, {}
        self.runtime_file = f"{self.etc}/config.yaml.d/zz-gpuwright-runtime.yaml"
        self.scheduler_file = f"{self.etc}/config.yaml.d/zz-gpuwright-scheduler.yaml"
        self.config = f"{self.etc}/gpuwright-scheduler.yaml"

    def has(self, path, text):
        self.files[f"{self.etc}/{path}"] = text.encode()

    def machine(self):
        options = {
            path: only_options(text.decode()) for path, text in self.files.items() if "config.y" in path
        }
        service = {
            "name": self.name,
            "unit": f"{self.name}.service",
            "is_server": True,
            "version": (1, 33),
            "config": f"{self.etc}/config.yaml",
            "data": "/data",
            "files": options,
            "flags": [],
        }
        containerd = {
            "embedded": True,
            "address": SOCKET,
            "unit": service["unit"],
            "default_runtime": self.live,
        }
        facts = {
            "control_plane": True,
            "distribution": {"k3s": "k3s", "rke2": "RKE2"}[self.name],
            "rancher": service | self.service,
            "kubelet": {**KUBELET, "endpoint": SOCKET},
            "containerd": CONTAINERD | containerd,
            "docker": None,
            "docker_installed": False,
            "journal": self.journal,
        }
        return machine(files=self.files, **facts | self.facts)

    def plan(self, step, undo=False):
        found = catalog.named(step, catalog.undo_steps(REMOVE) if undo else None)
        return catalog.plan_host(found, self.machine()).changes

    def apply(self, step, undo=False):
        changes = self.plan(step, undo)
        for action in actions_of(changes, GuardedEdit):
            records = [
                {"path": one.path, "folders": [], "before": None, "after": None}
                | encoded({key: text for key in ("before", "after") if (text := getattr(one, key))})
                for one in action.files
            ]
            about = {"number": len(self.journal), "run": "r", "step": step, "summary": ""}
            self.journal.append({**about, "files": records, "daemon": action.daemon})
        self.files = {
            path: text for path, text in (self.files | written(changes)).items() if text is not None
        }
        self.live = "nvidia" if self.runtime_file in self.files else "runc"
        return changes


@pytest.fixture(params=["k3s", "rke2"])
def node(request):
    return Node(request.param)


def test_only_our_own_files_are_written_once_and_removed(node):
    node.has("config.yaml", "token: abc\nkube-scheduler-arg: --kube-api-qps=70\n")
    node.service["flags"] = [("kube-scheduler-arg", "bind-address=::1")]
    original = dict(node.files)
    node.apply("runtime")
    [edit] = actions_of(node.apply("scheduler"), GuardedEdit)
    added = {path: yaml.safe_load(text) for path, text in node.files.items() if path not in original}
    config = added.pop(node.config)
    assert added == {
        node.runtime_file: {"default-runtime": "nvidia"},
        node.scheduler_file: {"kube-scheduler-arg+": [f"config={node.config}"]},
    }
    assert config["clientConnection"] == {"kubeconfig": "/data/server/cred/scheduler.kubeconfig", "qps": 70}
    assert [one["bindVerb"] for one in config["extenders"]] == ["bind"]
    assert [one.path for one in edit.files] == [node.config, node.scheduler_file]
    assert edit.daemon["health_url"] == "https://[::1]:10259/healthz"
    assert node.plan("runtime") == node.plan("scheduler") == runtime.missing(node.machine()) == []
    undone = node.apply("scheduler", undo=True) + node.apply("runtime", undo=True)
    assert node.files == original
    assert [one.daemon["embedded"] for one in actions_of(undone, GuardedEdit)] == [True, True]


def test_servers_restart_one_at_a_time_and_agents_together(node):
    servers = dict.fromkeys(("s1", "s2", "s3"), node.plan("runtime"))
    node.service["is_server"], node.facts["control_plane"] = False, False
    changes = servers | dict.fromkeys(("a1", "a2"), node.plan("runtime"))
    assert [wave.hosts for wave in waves.arrange(changes, 10)] == [["s1"], ["a1", "a2"], ["s2"], ["s3"]]
    assert [("API is down" in changes[name][0].warnings[-1]) for name in ("s1", "a1")] == [True, False]


def test_the_sites_own_scheduler_configuration_is_edited_in_place(node):
    node.has("config.yaml.d/10-site.yaml", "kube-scheduler-arg+:\n  - config=/etc/site.yaml\n")
    node.files["/etc/site.yaml"] = SITE_CONFIG
    original = dict(node.files)
    [(path, content)] = written(node.apply("scheduler")).items()
    assert (path, b"# mine" in content, b"scheduler.kubeconfig" in content) == ("/etc/site.yaml", True, True)
    node.apply("scheduler", undo=True)
    assert node.files == original


def test_remove_keeps_a_file_that_the_site_has_come_to_name(node):
    node.apply("scheduler")
    node.has("config.yaml", f"kube-scheduler-arg: [config={node.config}]\n")
    node.files[node.scheduler_file] += b"# noted\n"
    node.apply("scheduler", undo=True)
    assert "extenders" not in yaml.safe_load(node.files[node.config])
    assert not yaml.safe_load(node.files[node.scheduler_file])


def test_a_site_that_has_nvidia_already_gets_no_drop_in_but_a_restart_if_it_needs_one(node):
    node.has("config.yaml", "default-runtime: nvidia\n")
    [change] = node.plan("runtime")
    assert (change.diff, change.disruption) == ("", "restart")
    assert runtime.missing(node.machine()) == ["the running containerd has runc as its default runtime"]
    node.live = "nvidia"
    assert node.plan("runtime") == []


def test_the_toolkit_stays_while_the_service_could_not_start_without_it(node):
    packages = installed("1.18.0-1")
    entry = {"number": 9, "run": "r", "step": "toolkit", "summary": "", "files": []}
    node.facts["packages"] = packages
    node.journal.append({**entry, "packages": dict.fromkeys(packages)})
    node.apply("runtime")
    assert notes_of(toolkit_undo.plan(REMOVE, node.machine())) == []
    node.has("config.yaml", "default-runtime: nvidia\n")
    [note] = notes_of(toolkit_undo.plan(REMOVE, node.machine()))
    assert "config.yaml makes nvidia the default runtime" in note


def test_another_default_runtime_is_replaced_only_on_request(node):
    node.has("config.yaml", "default-runtime: crun\n")
    with pytest.raises(GpuwrightError, match=r"config\.yaml makes crun .* gpuwright_replace_default_runtime"):
        node.plan("runtime")
    node.facts["settings"] = {"replace_default_runtime": True}
    assert list(written(node.plan("runtime"))) == [node.runtime_file]


def test_a_server_without_a_scheduler_is_left_alone(node):
    node.has("config.yaml", "disable-scheduler: yes\n")
    assert node.plan("scheduler") == []


PASTED = {"path": "/t.tmpl", "follows_option": False, "default_runtime": None}
LATE = "config.yaml.d/zzz.yaml"


@pytest.mark.parametrize(
    ("step", "file", "service", "cause"),
    [
        ("runtime", (LATE, "default-runtime: crun"), {}, "zzz.yaml sets default-runtime"),
        ("runtime", None, {"flags": [("default-runtime", "crun")]}, r"\.service sets default-runtime"),
        ("runtime", None, {"template": PASTED}, "/t.tmpl ignores"),
        ("runtime", None, {"operator_runtime": True}, "GPU Operator"),
        ("scheduler", (LATE, "kube-scheduler-arg: [v=2]"), {}, r"zzz.yaml .* Write kube-scheduler-arg\+"),
        ("scheduler", ("config.yaml", "kube-scheduler-arg: config=/gone"), {}, "/gone was not found"),
        ("scheduler", ("config.yaml", "a: 1\n\nkube-scheduler-arg: [x"), {}, "config.yaml line 3"),
        ("scheduler", ("config.yaml", "{a: b}"), {}, "neither JSON nor YAML"),
        ("toolkit", ("config.yaml", "disable-agent: true"), {}, "disable-agent"),
        ("toolkit", None, {"flags": [("docker", "true")]}, "only the containerd that comes with"),
        ("toolkit", None, {"version": (1, 28)}, "needs 1.29"),
        ("toolkit", None, {"is_server": False}, "runs an agent"),
    ],
)
def test_what_would_not_work_is_refused_with_its_cause(node, step, file, service, cause):
    node.service = service
    if file:
        node.has(*file)
    with pytest.raises(GpuwrightError, match=cause):
        node.plan(step)


@pytest.mark.parametrize(
    ("facts", "step", "cause"),
    [
        ({"kubelet_stopped": True}, "toolkit", r"\.service is not running"),
        ({"rancher": None}, "toolkit", "not a systemd service"),
        ({"settings": {"cluster": True}}, "cluster", "makes only kubeadm clusters"),
        ({"distribution": "k0s"}, "toolkit", "runs k0s, which is not supported"),
        ({"distribution": "MicroK8s"}, "toolkit", "runs MicroK8s, which is not supported"),
    ],
)
def test_such_a_host_is_refused(node, facts, step, cause):
    node.facts = facts
    with pytest.raises(GpuwrightError, match=cause):
        node.plan(step)


def test_another_extender_for_whole_cards_is_refused_before_it_can_stop_the_server(node):
    node.has("config.yaml", "kube-scheduler-arg: config=/etc/site.yaml\n")
    other = b"extenders:\n- urlPrefix: http://x\n  managedResources: [{name: nvidia.com/gpu}]\n"
    node.files["/etc/site.yaml"] = SITE_CONFIG + other
    assert len(node.plan("scheduler")) == 1
    node.facts["settings"] = {"teams": {"vision": {"members": ["ann"], "gpu_mem": 8}}}
    with pytest.raises(GpuwrightError, match=r"another extender manages nvidia\.com/gpu"):
        node.plan("scheduler")


def test_the_device_nodes_are_made_before_the_service_starts_its_pods(node):
    node.facts["pci_cards"] = 2
    lines = written(node.plan("runtime"))[DEVICE_NODES_UNIT].decode().splitlines()
    assert any(line.startswith("Before=") and f" {node.name}.service " in line for line in lines)
