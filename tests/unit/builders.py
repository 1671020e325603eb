"""Surveys, machines and worlds for tests, each a healthy unprovisioned one unless told otherwise."""

import base64

from gpuwright.controller.config.inventory.model import Inventory, Target
from gpuwright.controller.config.settings import Settings
from gpuwright.controller.planning.model import GuardedEdit, World
from gpuwright.controller.planning.step import RenderInput
from gpuwright.controller.planning.survey import TOOLKIT_PACKAGES, ClusterSurvey, HostSurvey, Machine
from gpuwright.controller.planning.workspace_defaults import defaults_of
from gpuwright.controller.steps import catalog
from gpuwright.shared.changes import Change, Note

DAEMON_JSON = "/etc/docker/daemon.json"
CONFIG_TOML = "/etc/containerd/config.toml"
MANIFEST = "/etc/kubernetes/manifests/kube-scheduler.yaml"

KUBELET = {
    "endpoint": "/run/containerd/containerd.sock",
    "cgroup_driver": "systemd",
    "manifest_folder": "/etc/kubernetes/manifests",
    "name_override": None,
    "root": "/var/lib/kubelet",
}
DOCKER = {
    "argv": ["/usr/bin/dockerd", "-H", "fd://"],
    "program": "/usr/bin/dockerd",
    "unit": "docker.service",
    "config": DAEMON_JSON,
    "address": "unix:///var/run/docker.sock",
    "runtimes": ["runc"],
    "default_runtime": "runc",
}
CONTAINERD = {
    "program": "/usr/bin/containerd",
    "unit": "containerd.service",
    "config": CONFIG_TOML,
    "address": "/run/containerd/containerd.sock",
    "version": (1, 7),
    "default_runtime": None,
    "kill_mode": "process",
    "images": [],
}
SCHEDULER = b"""\
apiVersion: v1
kind: Pod
metadata:
  name: kube-scheduler
  namespace: kube-system
spec:
  containers:
  - command:
    - kube-scheduler
    - --bind-address=127.0.0.1
    - --kubeconfig=/etc/kubernetes/scheduler.conf
    - --leader-elect=true
    image: registry.k8s.io/kube-scheduler:v1.34.3
    name: kube-scheduler
    volumeMounts:
    - mountPath: /etc/kubernetes/scheduler.conf
      name: kubeconfig
      readOnly: true
  hostNetwork: true
  volumes:
  - hostPath:
      path: /etc/kubernetes/scheduler.conf
      type: FileOrCreate
    name: kubeconfig
"""


def smi_rows(*cards):
    """nvidia-smi's answer for cards given as (model, memory)."""
    rows = [
        f"{index}, GPU-{index:08d}, {model}, {memory}, 550.163.01, 00000000:{index:02X}:00.0"
        for index, (model, memory) in enumerate(cards)
    ]
    return {"code": 0, "output": "\n".join(rows)}


def encoded(files):
    return {path: base64.b64encode(content).decode() for path, content in files.items()}


def machine(name="gpu1", *, control_plane=False, gpu=True, settings=None, files=None, **facts):
    survey = {
        "hostname": name,
        "machine_id": f"id-{name}",
        "system_uuid": "",
        "addresses": [f"address-{name}"],
        "architecture": "x86_64",
        "os": {"ID": "ubuntu", "PRETTY_NAME": "Ubuntu 24.04"},
        "distribution": None,
        "smi": smi_rows(("Tesla T4", 15109), ("Tesla T4", 15109)),
        "pci_cards": 0,
        "packages": {},
        "apt_sources": [],
        "kubelet": KUBELET,
        "kubelet_stopped": False,
        "docker": DOCKER,
        "docker_installed": True,
        "containerd": CONTAINERD,
        "manifests": [],
        "scheduler_running": False,
        "unfinished": [],
        "files": encoded({CONFIG_TOML: b"version = 2\n", **(files or {})}),
        "unreadable": {},
        **facts,
    }
    target = Target(name, control_plane, gpu, Settings(**(settings or {})))
    return Machine(target, HostSurvey.model_validate(survey))


def control_plane(name="cp1", *, files=None, **facts):
    defaults = {"manifests": [MANIFEST], "scheduler_running": True, "docker": None, "docker_installed": False}
    defaults["smi"] = {"code": 127, "output": "nvidia-smi: No such file or directory"}
    files = {MANIFEST: SCHEDULER, **(files or {})}
    return machine(name, control_plane=True, gpu=False, files=files, **{**defaults, **facts})


def node(host, *, name=None, labels=None, allocatable=None):
    """The Node of the machine of that name."""
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name or host, "uid": f"uid-{host}", "labels": dict(labels or {})},
        "spec": {},
        "status": {
            "addresses": [{"type": "InternalIP", "address": f"address-{host}"}],
            "allocatable": dict(allocatable or {}),
            "conditions": [{"type": "Ready", "status": "True"}],
            "nodeInfo": {"machineID": f"id-{host}", "systemUUID": "", "architecture": "amd64"},
        },
    }


def world(*machines, selected=None, **cluster):
    selected = tuple(selected or (one.name for one in machines))
    inventory = Inventory({one.name: one.target for one in machines}, selected)
    survey = {
        "nodes": [node(one.name) for one in machines],
        "namespaces": [],
        "objects": [],
        "daemon_sets": [],
    }
    chosen = [one for one in machines if one.name in selected]
    return World(inventory, chosen, ClusterSurvey(**{**survey, **cluster}))


def changes_of(planned):
    return [item for item in planned if isinstance(item, Change)]


def notes_of(planned):
    return [item.text for item in planned if isinstance(item, Note)]


def actions_of(planned, kind):
    return [one for change in changes_of(planned) for one in change.actions if isinstance(one, kind)]


def written(planned):
    """The content of each file once the changes are made; None for one that is deleted."""
    return {edit.path: edit.after for one in actions_of(planned, GuardedEdit) for edit in one.files}


def installed(version, names=TOOLKIT_PACKAGES, held=False):
    return {name: {"version": version, "held": held} for name in names}


def container(name, *, nvidia_runtime=True, has_cards=True):
    return {"name": name, "nvidia_runtime": nvidia_runtime, "has_cards": has_cards}


def foreign(kind, name, **fields):
    """An object in kube-system that is not ours."""
    metadata = {"name": name, "namespace": "kube-system", "resourceVersion": "7"}
    return {"apiVersion": "v1", "kind": kind, "metadata": metadata, **fields}


COMPONENTS = ("device_plugin", "extender", "gateway")


def objects_of(step, settings, inventory=None, version=None):
    """What a step applies, without the gateway's namespace."""
    rendered = catalog.named(step).render(RenderInput(settings, inventory, version))
    return [item for item in rendered if item["kind"] != "Namespace"]


def defaults(**settings):
    return defaults_of(Settings(**settings))
