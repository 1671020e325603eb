"""How to restart k3s or RKE2 for a guarded change, and check the part of it that the change is for.

A bad file can stop a k3s server together with its API, so restoring uses only systemd.
"""

from __future__ import annotations

import re

from gpuwright.host import containers, daemons, rancher, units
from gpuwright.host.system import Failure, Json, must, run, tail

# A start also imports images, and waits for etcd and the API server.
_START_SECONDS = 180
# One exit can be a lost leader election. Two are a crash loop.
_CRASHES = 2
_TOKEN = re.compile(r"K10[0-9a-f]{64}::\S+")


class Service(daemons.Unit):
    """The whole service. Its containers outlive a restart."""

    settle_seconds = 4.0

    def __init__(self, spec: Json) -> None:
        super().__init__(spec)
        self.stopped_run: str | None = None

    def _state(self) -> dict[str, str]:
        return units.properties(self.spec["unit"], "ActiveState", "InvocationID", "NRestarts")

    def activate(self) -> None:
        run(["systemctl", "reset-failed", self.spec["unit"]])
        self.stopped_run = self._state().get("InvocationID")
        # The unit has no start timeout, so a restart that blocks might never return.
        must(["systemctl", "restart", "--no-block", self.spec["unit"]])

    def wait_until_healthy(self, changed: bool) -> None:
        timeout = self.spec["timeout"]
        daemons.wait(lambda: self._start_problem(changed), timeout + _START_SECONDS)
        daemons.wait(
            lambda: self._start_problem(changed) or self.health_problem(changed), timeout, self.settle_seconds
        )

    def _start_problem(self, changed: bool) -> str:
        unit, state = self.spec["unit"], self._state()
        if changed and int(state.get("NRestarts") or 0) >= _CRASHES:
            raise Failure(f"{unit} exits each time that it starts")
        if state.get("ActiveState") != "active" or state.get("InvocationID") == self.stopped_run:
            return f"{unit} has not started"
        service = rancher.require()
        if not service.is_server:
            return ""
        ready = ["--kubeconfig", service.kubeconfig, "--request-timeout=5s", "get", "--raw", "/readyz"]
        answer = run([*service.client("kubectl"), *ready])
        return f"the API server is not ready: {tail(answer.text, 2)}" if answer.code else ""

    def logs(self) -> str:
        """Return the errors if there are any, since a start logs hundreds of other lines."""
        log = run(["journalctl", "--no-pager", "-o", "cat", "-n", "2000", "-u", self.spec["unit"]]).out
        errors = re.findall(r"(?m)^.*(?:level=fatal|^Error: |^panic: |command failed).*$", log)
        return _TOKEN.sub("<hidden>", "\n".join(errors[-4:]) or tail(log))


class Containerd(Service):
    def health_problem(self, changed: bool) -> str:
        found, wanted = containers.default_runtime(self.spec["address"]), self.spec["default_runtime"]
        if found is None:
            return "containerd does not answer"
        return f"containerd's default runtime is still {found}" * bool(changed and wanted and found != wanted)


class EmbeddedScheduler(Service):
    """The scheduler of k3s, which runs inside the service's process."""

    def __init__(self, spec: Json) -> None:
        super().__init__(spec)
        self.scheduler = daemons.Scheduler(spec)

    def prepare(self) -> None:
        self.scheduler.prepare()

    def health_problem(self, changed: bool) -> str:
        return daemons.http_problem(self.spec["health_url"])


class SchedulerPod(EmbeddedScheduler):
    """The scheduler of RKE2. The service writes its static pod anew at each start."""

    def validate(self, path: str, candidate: str) -> None:
        self.scheduler.validate(path, candidate)

    def health_problem(self, changed: bool) -> str:
        return self.scheduler.health_problem(changed and self.spec["replaced"])

    def logs(self) -> str:
        return f"{tail(super().logs(), 4)}\n{tail(self.scheduler.logs(), 6)}"


def from_spec(spec: Json) -> daemons.Daemon:
    if spec["kind"] == "containerd":
        return Containerd(spec)
    return SchedulerPod(spec) if spec["static_pod"] else EmbeddedScheduler(spec)
