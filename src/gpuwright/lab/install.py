"""Give a host its identity and configuration, and boot it for the first time."""

import re
import resource
import shutil
import uuid

from gpuwright.lab.build import debian, kubernetes
from gpuwright.lab.build.images import PAUSE
from gpuwright.lab.machine import Machine
from gpuwright.lab.nvidia import driver
from gpuwright.lab.nvidia.cards import write_cards
from gpuwright.lab.state import (
    BARE_REPOSITORY,
    PASSWORD_USER,
    REGISTRY,
    REGISTRY_HOST,
    REPOSITORY_HOST,
    REPOSITORY_PORT,
    ROUTER,
    USER,
)
from gpuwright.lab.system import render, run, write

OPEN_FILES = min(resource.getrlimit(resource.RLIMIT_NOFILE)[1], 1 << 20)
_UNITS = "etc/systemd/system"


def install(machine: Machine) -> None:
    """Write a host's files and boot it, so that it answers over SSH."""
    state, disk = machine.state, machine.disk
    for path, text in _files(machine).items():
        write(disk / path, text, 0o755 if text.startswith("#!") else 0o644)
    run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", disk / "etc/ssh/ssh_host_ed25519_key")
    shutil.copy(state.run / "id_ed25519.pub", disk / "etc/lab/authorized_keys")
    if machine.spec.cards:
        write_cards(disk, machine.spec)
    if machine.spec.cards and not state.spec.bare:
        (disk / "etc/lab/driver").mkdir()
        for deb in driver.preinstalled(state.repository):
            shutil.copy(deb, disk / "etc/lab/driver")
    bare = state.spec.is_bare(machine.spec) or state.spec.runs_rancher(machine.spec)
    if bare or not machine.spec.cards:
        for unit in ("docker.service", "docker.socket", *["containerd.service"] * bare):
            (disk / _UNITS / unit).symlink_to("/dev/null")
    machine.power_on()
    if bare:
        machine.execute(render("host/strip.sh"))
    users = {"user": USER, "password_user": PASSWORD_USER, "password": state.sudo_password}
    machine.execute(render("host/first-boot.sh", **users))


def _files(machine: Machine) -> dict[str, str]:
    state, host = machine.state, machine.spec
    names = {"127.0.0.1": "localhost", ROUTER: f"{REGISTRY_HOST} {REPOSITORY_HOST}"}
    names |= {state.address(other.name): other.name for other in state.spec.hosts}
    peers = [node.name for node in state.spec.nodes if node != host]
    limits = render("host/limits.conf", open_files=OPEN_FILES)
    from_lab_registry = render("host/hosts.toml", registry=REGISTRY)
    files = {
        "etc/hostname": f"{host.name}\n",
        "etc/hosts": "".join(f"{address} {name}\n" for address, name in names.items()),
        "etc/machine-id": f"{uuid.uuid4().hex}\n",
        "etc/lab/boot.sh": render("host/boot.sh", address=state.address(host.name), router=ROUTER),
        "etc/lab/routes": "".join(f"route add {state.pod_subnet(p)} via {state.address(p)}\n" for p in peers),
        "etc/ssh/sshd_config.d/lab.conf": render("host/sshd.conf"),
        f"etc/containerd/certs.d/{REGISTRY}/hosts.toml": from_lab_registry,
        "etc/containerd/certs.d/registry.k8s.io/hosts.toml": from_lab_registry,
        f"{_UNITS}/lab-reboot.service": render("host/lab-reboot.service"),
        f"{_UNITS}/containerd.service.d/limits.conf": limits,
        f"{_UNITS}/docker.service.d/limits.conf": limits,
        f"{_UNITS}/docker.service.d/registry.conf": render("host/docker.conf", registry=REGISTRY),
    }
    if host.cards:
        key, archive = "etc/apt/keyrings/debian.asc", f"http://{REPOSITORY_HOST}:{REPOSITORY_PORT}/debian"
        files[key] = (state.repository / "gpgkey").read_text()
        files["etc/apt/sources.list"] = f"deb [signed-by=/{key}] {archive} {debian.SUITE} main\n"
        files["usr/local/sbin/update-initramfs"] = render("host/update-initramfs")
    if state.bare_repository and state.spec.is_bare(host):
        key, source = "etc/apt/keyrings/distribution.asc", f"{BARE_REPOSITORY}/{kubernetes.DISTRIBUTION}/"
        return files | {
            key: (state.bare_repository / kubernetes.KEY).read_text(),
            "etc/apt/sources.list.d/distribution.list": f"deb [signed-by=/{key}] {source} /\n",
        }
    if host in state.spec.nodes:
        files["etc/cni/net.d/10-pods.conflist"] = render(
            "host/pods.conflist", subnet=state.pod_subnet(host.name)
        )
    if state.spec.runs_rancher(host):
        return {path: text for path, text in files.items() if not re.search("containerd|docker", path)}
    files["etc/containerd/config.toml"] = render("host/containerd.toml", pause=PAUSE)
    # One host has Docker settings of its own to keep, and the others have no file at all.
    if host == next((other for other in state.spec.hosts if other.cards), None):
        files["etc/docker/daemon.json"] = render("host/daemon.json")
    if host in state.spec.nodes:
        files[f"{_UNITS}/kubelet.service"] = render("host/kubelet.service")
    return files
