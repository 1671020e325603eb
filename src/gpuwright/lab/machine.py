"""One host as a machine: a runc container with systemd, a persistent disk, and a power switch."""

import json
import os
import subprocess
from pathlib import Path

from gpuwright.lab import network
from gpuwright.lab.state import State
from gpuwright.lab.system import run, tail, wait_for
from gpuwright.shared.errors import GpuwrightError

# Enough for systemd and nested containers. Not among them: modules, clock, raw I/O, reboot, kernel log.
_CAPABILITIES = (
    *("AUDIT_WRITE", "BPF", "CHOWN", "DAC_OVERRIDE", "DAC_READ_SEARCH", "FOWNER", "FSETID", "IPC_LOCK"),
    *("KILL", "MKNOD", "NET_ADMIN", "NET_BIND_SERVICE", "NET_RAW", "SETFCAP", "SETGID", "SETPCAP", "SETUID"),
    *("SYS_ADMIN", "SYS_CHROOT", "SYS_NICE", "SYS_PTRACE"),
)
_KERNEL_MOUNTS: tuple[tuple[str, str, list[str]], ...] = (
    ("proc", "/proc", []),
    ("tmpfs", "/dev", ["mode=755"]),
    ("devpts", "/dev/pts", ["newinstance", "ptmxmode=0666", "mode=0620", "gid=5"]),
    ("tmpfs", "/dev/shm", []),
    ("sysfs", "/sys", ["ro"]),
    ("cgroup", "/sys/fs/cgroup", ["rw"]),
)
# Container stores need a real filesystem under them, which the host's overlay is not.
_STORES = ("containerd", "docker", "etcd", "kubelet")


class Machine:
    """A host of a lab."""

    def __init__(self, state: State, name: str) -> None:
        self.state = state
        self.spec = state.spec.host(name)
        self.directory = state.run / "hosts" / name
        # The host's own files. Write here only before its first boot.
        self.disk = self.directory / "disk"
        self._id = f"{state.name}-{name}"
        self._stores = ("rancher", "kubelet") if state.spec.runs_rancher(self.spec) else _STORES
        self._runc = (str(state.runc), "--root", str(state.run / "runc"))

    def is_on(self) -> bool:
        return self._status().get("status") == "running"

    def wants_reboot(self) -> bool:
        """Tell whether the host has shut itself down for a reboot."""
        return (self.disk / "etc/lab/reboot").exists() and self._status().get("status") == "stopped"

    def power_on(self) -> None:
        """Boot, and return when systemd has started everything."""
        if self.is_on():
            return
        self.power_off()
        (self.disk / "etc/lab/reboot").unlink(missing_ok=True)
        for name in ("work", "rootfs", *self._stores):
            (self.directory / name).mkdir(exist_ok=True)
        (self.directory / "config.json").write_text(json.dumps(self._configuration(), indent=1))
        try:
            self._create()
            network.plug_in(self.state, self.spec.name, int(self._status()["pid"]))
            run(*self._runc, "start", self._id)
            wait_for("systemd", self._booted, 120)
        except GpuwrightError as error:
            console = tail((self.directory / "console.log").read_text(errors="replace"))
            raise GpuwrightError(f"{self.spec.name} did not boot: {error}\n{console}") from error

    def power_off(self) -> None:
        """Cut the power, with no shutdown."""
        network.unplug(self.state, self.spec.name)
        # On a busy host, runc may give up before the last process has gone.
        wait_for(f"{self.spec.name} to stop", self._delete, 60)

    def execute(self, script: str, check: bool = True) -> subprocess.CompletedProcess[str]:
        """Run a shell script as root at the console, which needs neither sshd nor the network."""
        result = run(*self._runc, "exec", self._id, "/bin/sh", stdin=script.encode(), check=False)
        if check and result.returncode:
            output = tail(result.stdout + result.stderr)
            raise GpuwrightError(
                f"{self.spec.name}: a set-up step exited with {result.returncode}:\n{output}"
            )
        return result

    def _delete(self) -> bool:
        run(*self._runc, "delete", "--force", self._id, check=False)
        return not self._status()

    def _status(self) -> dict[str, str]:
        status: dict[str, str] = json.loads(run(*self._runc, "state", self._id, check=False).stdout or "{}")
        return status

    def _booted(self) -> bool:
        if not self.is_on():
            raise GpuwrightError("its first process has exited.")
        return self.execute("systemctl is-system-running", check=False).stdout.strip() in (
            "running",
            "degraded",
        )

    def _create(self) -> None:
        lower: list[Path] = [self.state.rootfs]
        lab = self.state.spec
        if self.state.node_programs and self.spec in lab.nodes and not (lab.bare or lab.is_rancher):
            lower.insert(0, self.state.node_programs)
        # Relative paths, since mount options cannot hold every character that a path can.
        layers = ":".join(os.path.relpath(path, self.directory) for path in lower)
        # The overlay is mounted in a namespace that ends with the host, so it cannot be left behind.
        mount = f"mount -t overlay -o lowerdir={layers},upperdir=disk,workdir=work overlay rootfs"
        with (self.directory / "console.log").open("ab") as console:
            created = subprocess.run(
                [
                    "unshare",
                    "--mount",
                    "sh",
                    "-c",
                    f'{mount} && exec "$@"',
                    "sh",
                    *self._runc,
                    "create",
                    self._id,
                ],
                cwd=self.directory,
                stdin=subprocess.DEVNULL,
                stdout=console,
                stderr=console,
                start_new_session=True,
            )
        if created.returncode:
            raise GpuwrightError("its container could not be created.")

    def _configuration(self) -> dict[str, object]:
        mounts = [(kind, kind, target, options) for kind, target, options in _KERNEL_MOUNTS]
        mounts += [
            ("bind", str(self.directory / name), f"/var/lib/{name}", ["rbind"]) for name in self._stores
        ]
        capabilities = [f"CAP_{name}" for name in _CAPABILITIES]
        return {
            "ociVersion": "1.0.2",
            "hostname": self.spec.name,
            "root": {"path": "rootfs"},
            "mounts": [
                dict(zip(("type", "source", "destination", "options"), m, strict=True)) for m in mounts
            ],
            "process": {
                "args": ["/etc/lab/boot.sh"],
                "cwd": "/",
                "env": ["container=gpuwright-lab", "PATH=/usr/sbin:/usr/bin"],
                "user": {"uid": 0, "gid": 0, "umask": 0o022},
                "capabilities": dict.fromkeys(("bounding", "effective", "permitted"), capabilities),
            },
            "linux": {
                # A relative path keeps the host within the limits of whoever started it.
                "cgroupsPath": self._id,
                "namespaces": [
                    {"type": kind} for kind in ("cgroup", "ipc", "mount", "network", "pid", "uts")
                ],
                "resources": {"devices": [{"allow": True, "access": "rwm"}]},
            },
        }
