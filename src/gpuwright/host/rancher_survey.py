"""The part of a survey that differs on a node of k3s or RKE2."""

from __future__ import annotations

import os
import re
from typing import Callable

from gpuwright.host import containers, rancher, units
from gpuwright.host.system import Json, read_text, run

SCHEDULER_CONFIG = "/etc/rancher/{}/gpuwright-scheduler.yaml"
# Drop-ins are read in the order of their names, and the last value wins.
DROP_IN = "{}.d/zz-gpuwright-{}.yaml"
# The service looks here before it looks on its PATH.
OPERATOR_RUNTIME = "/usr/local/nvidia/toolkit/nvidia-container-runtime"


def survey(service: rancher.Service, read: Callable[[str], bytes], repository: str) -> Json:
    """Return the facts that replace those of a kubeadm node. ``read`` adds a file to the survey."""
    running = units.properties(service.unit, "ActiveState").get("ActiveState") == "active"
    has_kubelet = running and (service.last("disable-agent") or "").lower() not in ("true", "yes", "on")
    generated = f"{service.data}/agent/etc/containerd/config.toml"
    containerd = _containerd(service, generated, repository) if has_kubelet else None
    for purpose in ("runtime", "scheduler"):
        read(DROP_IN.format(service.config, purpose))
    for path in (SCHEDULER_CONFIG.format(service.name), *service.paths_given("config")):
        if "KubeletConfiguration" not in read_text(path):
            read(path)
    version = re.search(r" v(\d+)\.(\d+)", run([service.program, "--version"]).out)
    kubelet = {
        "endpoint": rancher.SOCKET,
        "cgroup_driver": "systemd" if "SystemdCgroup = true" in read_text(generated) else "cgroupfs",
        "manifest_folder": None,
        "name_override": service.node_name,
        "root": ["/var/lib/kubelet", *service.paths_given("root-dir")][-1],
    }
    return {
        "distribution": {"k3s": "k3s", "rke2": "RKE2"}[service.name],
        "rancher": {
            **{key: getattr(service, key) for key in ("name", "unit", "is_server", "config", "data")},
            "version": [int(number) for number in version.groups()] if version else None,
            "files": service.files,
            "flags": service.flags,
            "template": _template(generated, containerd),
            "operator_runtime": os.path.exists(OPERATOR_RUNTIME),
        },
        "kubelet": kubelet if has_kubelet else None,
        "kubelet_stopped": not running,
        "containerd": containerd,
    }


def _containerd(service: rancher.Service, generated: str, repository: str) -> Json | None:
    answer = run([*service.client("ctr"), "--address", rancher.SOCKET, "version"], timeout=15)
    version = re.search(r"Server:\s+Version:\s+v?(\d+)\.(\d+)\.(\d+)", answer.out)
    if not version:
        return None
    return {
        "kill_mode": units.properties(service.unit, "KillMode").get("KillMode", ""),
        "embedded": True,
        "program": service.program,
        "unit": service.unit,
        "config": generated,
        "address": rancher.SOCKET,
        "version": [int(number) for number in version.group(1, 2)],
        "patch": int(version.group(3)),
        "default_runtime": containers.default_runtime(rancher.SOCKET),
        "images": containers.images({"kind": "containerd", "address": rancher.SOCKET}, repository),
    }


def _template(generated: str, containerd: Json | None) -> Json | None:
    """Describe the site's template for config.toml, if it has one. Its text may hold registry passwords."""
    names = ["config.toml.tmpl"] if containerd and containerd["version"][0] < 2 else []
    for name in names or ["config-v3.toml.tmpl", "config.toml.tmpl"]:
        path = os.path.join(os.path.dirname(generated), name)
        if os.path.isfile(path):
            text = read_text(path)
            fixed = re.search(r"""(?m)^\W*default_runtime_name\W*=\s*["']([\w.-]+)["']""", text)
            return {
                "path": path,
                "follows_option": not fixed and bool(re.search(r'template\s+"base"|\.DefaultRuntime', text)),
                "default_runtime": fixed.group(1) if fixed else None,
            }
    return None
