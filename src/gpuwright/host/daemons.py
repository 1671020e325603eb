"""How to validate each guarded daemon's files, reload the daemon, and check its health."""

from __future__ import annotations

import contextlib
import glob
import json
import os
import re
import signal
import time
from typing import Callable

from gpuwright.host import driver, packages
from gpuwright.host.system import Failure, Json, must, processes, read_text, run, tail


class Daemon:
    """The program that reads the files of a guarded change. ``spec`` is from the plan and is journalled."""

    # How long the daemon must stay healthy. It can start, and crash on its configuration a moment later.
    settle_seconds = 0.0

    def __init__(self, spec: Json) -> None:
        self.spec = spec

    def prepare(self) -> None:
        """Raise Failure if the change must not start."""

    def validate(self, path: str, candidate: str) -> None:
        """Raise Failure if the daemon's own parser rejects ``candidate`` as the new ``path``."""

    def activate(self) -> None:
        """Make the daemon read its files again."""

    def health_problem(self, changed: bool) -> str:
        """Return the current problem, or "" if healthy. With ``changed``, the new files must be in effect."""
        return ""

    def logs(self) -> str:
        return ""

    def wait_until_healthy(self, changed: bool) -> None:
        wait(lambda: self.health_problem(changed), self.spec["timeout"], self.settle_seconds)


def wait(health_problem: Callable[[], str], timeout: float, settle: float = 0) -> None:
    deadline = time.monotonic() + timeout
    healthy_since = None
    while True:
        problem, now = health_problem(), time.monotonic()
        if problem:
            healthy_since = None
            if now > deadline:
                raise Failure(problem)
        else:
            healthy_since = healthy_since or now
            if now - healthy_since >= settle:
                return
        time.sleep(0.3)


def http_problem(url: str) -> str:
    import ssl
    import urllib.request

    # The scheduler's health port has a self-signed certificate, and nothing secret is sent.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    handlers = urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context)
    try:
        urllib.request.build_opener(*handlers).open(url, timeout=3).close()
    except OSError as error:
        return f"{url} does not answer: {getattr(error, 'reason', error)}"
    return ""


class Unit(Daemon):
    """A systemd service."""

    settle_seconds = 1.5

    def activate(self) -> None:
        unit = self.spec["unit"]
        # After a few failed starts systemd refuses another, which would make a restore fail.
        run(["systemctl", "reset-failed", unit])
        running = run(["systemctl", "is-active", "--quiet", unit]).code == 0
        must(["systemctl", self.spec["verb"] if running else "restart", unit], timeout=self.spec["timeout"])

    def logs(self) -> str:
        return run(["journalctl", "--no-pager", "-o", "cat", "-n", "15", "-u", self.spec["unit"]]).out


def docker_info(address: str) -> Json:
    """Return the output of `docker info`. Raise Failure if dockerd reports an error."""
    info: Json = json.loads(must(["docker", "-H", address, "info", "--format", "{{json .}}"], timeout=30))
    if info.get("ServerErrors"):
        raise Failure("; ".join(info["ServerErrors"]))
    return info


class Docker(Unit):
    def validate(self, path: str, candidate: str) -> None:
        result = run([self.spec["program"], "--validate", "--config-file", candidate])
        if result.code != 0 and "unknown flag: --validate" not in result.text:  # New in Docker 23.
            raise Failure(f"dockerd rejects the new {path}: {tail(result.text)}")

    def health_problem(self, changed: bool) -> str:
        try:
            info = docker_info(self.spec["address"])
        except Failure as error:
            return f"Docker does not answer: {error}"
        runtime, default = self.spec["runtime"], self.spec["default_runtime"]
        if changed and runtime and runtime not in info["Runtimes"]:
            return f"Docker did not load the {runtime} runtime"
        if changed and default and info["DefaultRuntime"] != default:
            return f"Docker's default runtime is still {info['DefaultRuntime']}"
        loaded = {mirror.rstrip("/") for mirror in (info.get("RegistryConfig") or {}).get("Mirrors") or ()}
        if changed and not loaded.issuperset(self.spec.get("mirrors", ())):
            return "Docker did not load its registry mirrors"
        return ""


class Containerd(Unit):
    def validate(self, path: str, candidate: str) -> None:
        if os.path.basename(path) == "hosts.toml":  # Read at each pull; containerd has no check for it.
            return
        result = run([self.spec["program"], "--config", candidate, "config", "dump"])
        if result.code != 0:
            raise Failure(f"containerd rejects the new {path}: {tail(result.err)}")

    def health_problem(self, changed: bool) -> str:
        # containerd keeps running when its CRI plugin fails, and then no pod can start.
        plugins = run(["ctr", "--address", self.spec["address"], "--connect-timeout", "3s", "plugins", "ls"])
        if plugins.code != 0:
            return f"containerd does not answer: {tail(plugins.text)}"
        rows = [line.split() for line in plugins.out.splitlines()]
        cri = [row[-1] for row in rows if len(row) > 2 and (row[1] == "cri" or ".cri." in row[0])]
        if set(cri) != {"ok"}:
            return "containerd runs, but its CRI plugin did not load"
        default = self.spec["default_runtime"]
        if changed and default:
            effective = run([self.spec["program"], "--config", self.spec["config"], "config", "dump"]).out
            if not re.search(rf"default_runtime_name = ['\"]{re.escape(default)}['\"]", effective):
                return f"containerd's effective configuration does not make {default} the default runtime"
        return ""


class Scheduler(Daemon):
    """The kube-scheduler static pod, which the kubelet replaces when its manifest changes."""

    settle_seconds = 4.0

    def __init__(self, spec: Json) -> None:
        super().__init__(spec)
        self.before = processes("kube-scheduler")

    def prepare(self) -> None:
        if self.spec["extender_url"]:
            try:
                wait(lambda: http_problem(self.spec["extender_url"]), self.spec["timeout"])
            except Failure as error:
                raise Failure(
                    f"the extender must answer before the scheduler is pointed at it, and {error}."
                ) from None

    def validate(self, path: str, candidate: str) -> None:
        if path != self.spec["config"] or not self.before:
            return
        # The only kube-scheduler binary on the host is inside the running pod.
        running = self.before[0]
        enter = ["nsenter", "--target", str(running.pid), "--mount", "--pid", "--", running.program]
        check = ["--config=/dev/stdin", "--secure-port=0", "--write-config-to=/dev/null"]
        result = run(enter + check, read_text(candidate).encode())
        if result.code != 0:
            raise Failure(f"kube-scheduler rejects the new {path}: {tail(result.text, 4)}")

    def activate(self) -> None:
        if self.spec["terminate"]:  # The manifest is unchanged, so the kubelet will not restart the pod.
            for process in processes("kube-scheduler"):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(process.pid, signal.SIGTERM)

    def health_problem(self, changed: bool) -> str:
        running = processes("kube-scheduler")
        if changed:
            running = [process for process in running if process not in self.before]
        if not running:
            return "no new kube-scheduler is running" if changed else "kube-scheduler is not running"
        return http_problem(self.spec["health_url"])

    def logs(self) -> str:
        paths = glob.glob("/var/log/pods/kube-system_kube-scheduler-*/*/*.log")
        if not paths:
            return run(["journalctl", "--no-pager", "-o", "cat", "-n", "10", "-u", "kubelet"]).out
        return run(["tail", "-n", "10", max(paths, key=os.path.getmtime)]).out


class DeviceNodes(Unit):
    """The unit that creates NVIDIA's device nodes. systemd reads a new unit's file without a reload."""

    def activate(self) -> None:
        if os.path.exists(self.spec["path"]):
            must(["systemctl", "start", self.spec["unit"]], timeout=600)

    def wait_until_healthy(self, changed: bool) -> None:
        if changed and (absent := driver.absent_nodes()):
            raise Failure(
                f"{self.spec['unit']} did not create {' and '.join(absent)}, so CUDA cannot start. "
                "Run `modprobe nvidia-uvm` there to see why."
            )


class PackageSource(Daemon):
    """An apt or dnf source. Its kind is "apt" for both, because existing journals use that name."""

    def wait_until_healthy(self, changed: bool) -> None:
        if changed:
            packages.operation("refresh")(self.spec)


class NoDaemon(Daemon):
    """A placeholder for files that no daemon is reading now."""

    def wait_until_healthy(self, changed: bool) -> None:
        pass


KINDS = {
    "none": NoDaemon,
    "docker": Docker,
    "containerd": Containerd,
    "scheduler": Scheduler,
    "apt": PackageSource,
    "device_nodes": DeviceNodes,
}


def from_spec(spec: Json) -> Daemon:
    return KINDS[spec["kind"]](spec)
