"""Light hosts: Debian's sshd, sudo, apt and Python on an overlay each, with no systemd and no kubelet.

The hosts exist only in memory and in the namespaces of the benchmark's process, so they end with it.
"""

import functools
import ipaddress
import os
import shutil
import signal
import socket
import subprocess
import threading
import uuid
from collections.abc import Sequence
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple

import yaml

from gpuwright.controller.execute import parallel
from gpuwright.lab import CardSpec, HostSpec, Lab, Role
from gpuwright.lab.build import debian
from gpuwright.lab.build.cache import Cache
from gpuwright.lab.nvidia import cards, driver, packages
from gpuwright.lab.system import Progress, render, run, wait_for, write
from gpuwright.shared.errors import GpuwrightError

FOLDER = Path("/run/fleet")
MAX_HOSTS = 250
USER = "lab"
_NETWORK = ipaddress.ip_network("10.79.0.0/24")
_ROUTER = str(_NETWORK[1])
_FILES = Path(__file__).with_name("host")
SSH_OPTIONS = (
    *("-F", "none", "-i", f"{FOLDER}/key", "-oIdentitiesOnly=yes"),
    *(f"-oUserKnownHostsFile={FOLDER}/known_hosts", "-oStrictHostKeyChecking=yes"),
)
# Process 1 is a shell, which reaps the SSH masters. Each process here dies with its parent.
ISOLATION = (
    *("setpriv", "--pdeathsig=KILL", "unshare", "--net", "--mount", "--pid", "--mount-proc", "--kill-child"),
    *("sh", "-c", '"$@"; exit $?', "sh"),
)


class Parts(NamedTuple):
    """What the hosts take from the lab's cache."""

    rootfs: Path
    repository: Path

    @classmethod
    def build(cls, progress: Progress) -> "Parts":
        cache = Cache(Lab().directory / "cache", progress)
        return cls(debian.rootfs(cache), packages.repository(cache))


class _Repository(SimpleHTTPRequestHandler):
    def log_message(self, *_: object) -> None:
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = MAX_HOSTS


class Hosts:
    def __init__(self, parts: Parts, count: int) -> None:
        if [name for _, name in socket.if_nameindex()] != ["lo"] or os.getppid() != 1:
            raise GpuwrightError("Light hosts start only inside the benchmark's own namespaces.")
        self.addresses = {f"gpu{number}": str(_NETWORK[1 + number]) for number in range(1, count + 1)}
        self.names = list(self.addresses)
        self._running: dict[str, subprocess.Popen[bytes]] = {}
        _make_scratch_space()
        _make_common_layer(parts)
        self._make_network()
        server = _Server((_ROUTER, 80), functools.partial(_Repository, directory=str(parts.repository)))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        self._settings = {
            "gpuwright_simulated": True,
            "gpuwright_toolkit_repository": f"http://{_ROUTER}",
            "gpuwright_toolkit_key_fingerprint": (parts.repository / "fingerprint").read_text(),
        }

    def _make_network(self) -> None:
        lines = ["link set lo up", "link add lan up type bridge", f"address add {_ROUTER}/24 dev lan"]
        for name in self.names:
            lines += [f"netns add {name}", f"link add {name} type veth peer name eth0 netns {name}"]
            lines.append(f"link set {name} master lan up")
        run("ip", "-batch", "-", stdin="\n".join([*lines, ""]).encode())

    def boot(self, names: Sequence[str], like: str | None = None) -> None:
        """Start these hosts with nothing installed on them, or with a copy of another's files."""
        for name in names:
            self._stop(name)
            folder = FOLDER / "hosts" / name
            shutil.rmtree(folder, ignore_errors=True)
            for part in ("work", "root"):
                (folder / part).mkdir(parents=True)
            if like:
                run("cp", "-a", FOLDER / "hosts" / like / "disk", folder)
                (folder / "disk/usr/local/sbin/dockerd").unlink()  # Each boot puts this link there.
            write(folder / "disk/etc/machine-id", f"{uuid.uuid4().hex}\n")
            write(folder / "disk/etc/hosts", f"127.0.0.1 localhost {name}\n")
            cards.write_cards(folder / "disk", HostSpec(name, Role.STANDALONE, (CardSpec(),) * 2))
            enter = ["nsenter", f"--net=/run/netns/{name}", "unshare", "--mount", "--pid", "--uts", "--ipc"]
            self._running[name] = subprocess.Popen(
                [*enter, "--fork", "sh", _FILES / "boot.sh", name, f"{self.addresses[name]}/24"],
                cwd=folder,
                env={"PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
            )
        for name in names:
            wait_for(f"{name}'s sshd", functools.partial(self._listens, name), 120)

    def _listens(self, name: str) -> bool:
        if self._running[name].poll() is not None:
            raise GpuwrightError(f"{name} did not boot.")
        return ":0016 00000000:0000 0A" in Path(f"/proc/{self._running[name].pid}/net/tcp").read_text()

    def _stop(self, name: str) -> None:
        if process := self._running.pop(name, None):
            os.kill(int(run("pgrep", "--parent", str(process.pid)).stdout), signal.SIGTERM)
            process.wait()

    def ssh(self, name: str, command: str) -> list[str]:
        return ["ssh", *SSH_OPTIONS, "-oBatchMode=yes", f"{USER}@{self.addresses[name]}", command]

    def ask(self, names: Sequence[str], script: str) -> dict[str, str]:
        """Run a script as root on each host, and return what it prints."""
        return parallel.all_of(
            names, lambda name: run(*self.ssh(name, "sudo sh -e"), stdin=script.encode()).stdout
        )

    def visits(self, name: str) -> tuple[int, int]:
        """Return how many connections and how many commands the host's sshd has logged."""
        log = (FOLDER / "hosts" / name / "disk/var/log/sshd.log").read_text()
        return log.count("Connection from "), log.count("Starting session: ")

    def inventory(self, names: Sequence[str], silent_port: int | None = None) -> Path:
        """Write an inventory and return its path.

        With ``silent_port``, add a dead host at the end, and a failure budget that allows for it.
        """
        hosts: dict[str, object] = {name: {"ansible_host": self.addresses[name]} for name in names}
        variables = {
            "ansible_user": USER,
            "ansible_ssh_common_args": " ".join(SSH_OPTIONS),
            "ansible_python_interpreter": "/usr/bin/python3",
            # With many logins on few cores, a host can take longer to answer than the default allows.
            "ansible_ssh_timeout": 60,
            **self._settings,
        }
        if silent_port:
            hosts["dead"] = {
                "ansible_host": "127.0.0.1",
                "ansible_port": silent_port,
                "ansible_ssh_timeout": 10,
            }
            variables["gpuwright_failure_budget"] = 1
        path = FOLDER / f"inventory-{len(names)}-{silent_port}.yml"
        write(path, yaml.safe_dump({"gpu": {"hosts": hosts, "vars": variables}}, sort_keys=False))
        return path


def _make_scratch_space() -> None:
    """Put /run, and writes to /tmp, in memory. /tmp stays readable, because the checkout may be there."""
    run("mount", "-t", "tmpfs", "-o", "mode=755", "tmpfs", "/run")
    for name in ("tmp", "tmp-work", "debian", "common", "common-work", "root"):
        (FOLDER / name).mkdir(parents=True)
    (FOLDER / "tmp").chmod(0o1777)
    _overlay(Path("/tmp"), "tmp", Path("/tmp"))


def _overlay(lower: Path, upper: str, target: Path) -> None:
    options = f"lowerdir={lower},upperdir={FOLDER / upper},workdir={FOLDER / upper}-work"
    run("mount", "-t", "overlay", "-o", options, "overlay", target)


def _make_common_layer(parts: Parts) -> None:
    root = FOLDER / "root"
    run("mount", "--bind", "-o", "ro", parts.rootfs, FOLDER / "debian")
    _overlay(FOLDER / "debian", "common", root)
    for key in (FOLDER / "key", root / "etc/ssh/ssh_host_ed25519_key"):
        run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key)
    write(FOLDER / "known_hosts", f"* {(root / 'etc/ssh/ssh_host_ed25519_key.pub').read_text()}")
    run("chroot", root, "useradd", "--create-home", "--shell", "/bin/bash", USER)
    write(root / f"home/{USER}/.ssh/authorized_keys", (FOLDER / "key.pub").read_text())
    write(root / "etc/sudoers.d/lab", f"{USER} ALL=(ALL:ALL) NOPASSWD: ALL\n", 0o440)
    write(root / "etc/ssh/sshd_config.d/lab.conf", render("host/sshd.conf"))
    write(root / "etc/docker/daemon.json", render("host/daemon.json"))
    for deb in driver.preinstalled(parts.repository):
        run("dpkg-deb", "--extract", deb, root)
    for name, place in (("docker", "bin"), ("systemctl", "bin"), ("dockerd.py", "lib")):
        shutil.copy(_FILES / name, root / "usr/local" / place)
    run("chroot", root, "cp", "/usr/bin/python3", "/usr/local/sbin/dockerd")
    run("umount", root)
