"""containerd's configuration on a host that has not joined yet."""

import re

from gpuwright.controller.config.settings import Settings
from gpuwright.controller.distributions.kubeadm.bootstrap import configuration, packages
from gpuwright.controller.formats.oci.route import canonical
from gpuwright.controller.planning.model import FileEdit, GuardedEdit
from gpuwright.controller.planning.survey import Machine
from gpuwright.host.kubeadm import CONTAINERD_CONFIG, cni_folders
from gpuwright.host.survey import CONTAINERD_SOCKET
from gpuwright.shared import pins
from gpuwright.shared.changes import Change, Disruption, Note, Planned
from gpuwright.shared.errors import InputError

# Flannel, other pod networks and the package kubernetes-cni install their plugins here.
CNI_FOLDER = "/opt/cni/bin"
# Debian 13 builds containerd to look here instead.
_DEBIAN_CNI_FOLDER = "/usr/lib/cni"
# containerd 2 still reads version 2, and 1.6 reads no later one.
_CONFIG = """\
version = 2

[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "{pause}"

[plugins."io.containerd.grpc.v1.cri".cni]
  bin_dir = "{cni}"

[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
  runtime_type = "io.containerd.runc.v2"

[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc.options]
  SystemdCgroup = {systemd}

[plugins."io.containerd.grpc.v1.cri".registry]
  config_path = "/etc/containerd/certs.d"
"""
_FIX = "Fix it, or move it away and gpuwright writes its own."


def config(settings: Settings, version: str) -> bytes:
    """Return the config.toml for a new node of that Kubernetes version."""
    pause = pins.PAUSE_FROM[max(first for first in pins.PAUSE_FROM if first <= configuration.minor(version))]
    own = _CONFIG.format(
        pause=f"{settings.kubernetes_image_repository}/{pause}",
        cni=CNI_FOLDER,
        systemd=str(configuration.cgroup_driver(settings) == "systemd").lower(),
    )
    return (settings.containerd_config or own).encode()


def sandbox_images(machine: Machine, version: str) -> list[str]:
    """List the pause images that containerd's configuration will name, as `sandbox` or `sandbox_image`."""
    text = _operators_file(machine) or config(machine.settings.as_given, version)
    named = re.findall(r"""(?m)^\s*sandbox(?:_image)?\s*=\s*["']([^"']+)""", text.decode(errors="replace"))
    return [canonical(name) for name in named]


def plan(machine: Machine, version: str) -> Planned:
    """Plan config.toml. It is written before the package is installed, so a new containerd starts with it."""
    found, own = machine.survey.groundwork, _operators_file(machine)
    edit = FileEdit(CONTAINERD_CONFIG, machine.file(CONTAINERD_CONFIG), config(machine.settings, version))
    if own and own != edit.after:
        text = own.decode(errors="replace")
        _check_own_config(machine, text)
        yield Note(f"{CONTAINERD_CONFIG} is not its package's, so it is left as it is.")
        yield from _check_cni(machine, CONTAINERD_CONFIG, found.cni_folders or cni_folders(text))
        return
    if given := machine.settings.containerd_config:
        yield from _check_cni(machine, "gpuwright_containerd_config", cni_folders(given))
    if edit.before == edit.after:
        return
    if found.containerd is None:
        yield Change("configure containerd", edit.diff, [GuardedEdit([edit], {"kind": "none"})])
        return
    daemon = {
        "kind": "containerd",
        "unit": "containerd.service",
        "program": found.containerd,
        "address": CONTAINERD_SOCKET,
        "config": CONTAINERD_CONFIG,
        "verb": "restart",
        "timeout": machine.settings.health_timeout,
        "default_runtime": None,
    }
    running = machine.survey.docker.running_containers if machine.survey.docker else 0
    harm = f"containerd restarts under Docker's {running} container(s)." if running else ""
    yield Change(
        "configure containerd",
        edit.diff,
        [GuardedEdit([edit], daemon)],
        Disruption.RESTART,
        consent_reason=harm,
    )


def _operators_file(machine: Machine) -> bytes | None:
    """Return the host's config.toml, unless it is as a package or an earlier run of this step left it."""
    ours = any(
        record.path == CONTAINERD_CONFIG and record.after == machine.survey.files.get(CONTAINERD_CONFIG)
        for entry in machine.survey.journal
        if entry.step == "cluster"
        for record in entry.files
    )
    return None if ours or machine.survey.groundwork.stock_config else machine.file(CONTAINERD_CONFIG)


def _check_own_config(machine: Machine, text: str) -> None:
    text, driver = re.sub(r"(?m)#.*", "", text), configuration.cgroup_driver(machine.settings)
    if re.search(r"""disabled_plugins\s*=\s*\[[^\]]*["'.]cri["']""", text):
        raise InputError(f"{CONTAINERD_CONFIG} disables the CRI plugin, which the kubelet needs. {_FIX}")
    if bool(re.search(r"SystemdCgroup\s*=\s*true", text)) != (driver == "systemd"):
        raise InputError(
            f"SystemdCgroup in {CONTAINERD_CONFIG} does not match the kubelet's cgroup driver, {driver}, "
            f"so pods would keep restarting. {_FIX}"
        )


def _check_cni(machine: Machine, source: str, folders: list[str]) -> Planned:
    """Check that containerd looks for network plugins in the usual folder.

    If it does not, raise InputError where the pod network is known to be Flannel. Otherwise yield a note,
    since another pod network may be installed elsewhere.
    """
    if not folders and packages.debian_with_own_containerd(machine) == "13":
        folders = [_DEBIAN_CNI_FOLDER]
    if not folders or CNI_FOLDER in folders:
        return
    cause = f"With {source}, containerd looks for network plugins in {', '.join(folders)}"
    remedy = f'Set bin_dir = "{CNI_FOLDER}" in its CNI table.'
    if machine.control_planes.leader is None and machine.settings.is_default("pod_network"):
        raise InputError(f"no pod could start. {cause}, and Flannel installs into {CNI_FOLDER}. {remedy}")
    yield Note(f"{cause}. If your pod network installs into {CNI_FOLDER}, no pod can start there. {remedy}")
