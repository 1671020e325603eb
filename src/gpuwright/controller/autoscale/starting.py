"""Starting a machine: power it on, apply the changes that it has missed, and remove its Node's taint."""

import contextlib
import threading
import time

from gpuwright.controller.autoscale.job import Job
from gpuwright.controller.planning import modes, parking
from gpuwright.shared import names
from gpuwright.shared.errors import GpuwrightError, UnreachableError
from gpuwright.shared.gpu.amounts import allocatable
from gpuwright.shared.kube import pod_facts, pods
from gpuwright.shared.kube.matching import has_taint
from gpuwright.shared.kube.objects import NAME_LABEL

_CHANGES_PENDING = 3
# Powering on does nothing while a machine is still shutting down, so it is repeated this often.
_POWER_AGAIN_SECONDS = 120
# How long to wait for a reachable host to finish booting. One stuck unit can delay that forever.
_BOOT_SECONDS = 180
_LOCK_PAUSE_SECONDS = 10
_SECOND_TRY_SECONDS = 30
_LOCKED = ("another run holds the lock", "cannot take the lock")
# Only one apply can run at a time, so the jobs queue here and not at the cluster's lock.
_one_apply = threading.Lock()


def start(job: Job, failed_before: bool = False) -> str:
    begun = time.monotonic()
    deadline = begun + job.target.settings.pool_start_timeout
    _boot(job, deadline)
    node = job.node()
    if node and parking.is_parked(node):
        job.mark(node, closed=True, off=False)
    try:
        deadline = _provision(job, deadline, failed_before)
    except GpuwrightError as error:
        # Retry before powering off: a run left by a killed autoscaler may still be working on the host.
        if time.monotonic() + _SECOND_TRY_SECONDS > deadline:
            raise
        job.say(f"{error}\nTrying once more.")
        time.sleep(_SECOND_TRY_SECONDS)
        deadline = _provision(job, deadline, failed_before=True)
    job.wait(lambda: _missing(job), deadline)
    if (node := job.node()) and has_taint(node, names.PARKED):
        job.mark(node, closed=False, off=False)
    return f"is up and offers its cards, after {time.monotonic() - begun:.0f} s"


def _boot(job: Job, deadline: float) -> None:
    if not job.answers():
        job.supervisor.check(acting=True)
        job.say("powering on")
        job.provider.start()
    pressed = silent = time.monotonic()

    def missing() -> str | None:
        nonlocal pressed, silent
        try:
            state = job.access.system_state(job.name)
        except UnreachableError:
            if (silent := time.monotonic()) > pressed + _POWER_AGAIN_SECONDS:
                pressed = silent
                job.supervisor.check(acting=True)
                with contextlib.suppress(GpuwrightError):
                    job.provider.start()
            raise
        patient = time.monotonic() < silent + _BOOT_SECONDS
        return (
            None if state in ("running", "degraded") or not patient else f"its system is {state or 'booting'}"
        )

    job.wait(missing, deadline)


def _provision(job: Job, deadline: float, failed_before: bool) -> float:
    """Run apply and verify on the machine where needed.

    Return the deadline, extended by the time spent waiting for other machines.
    """
    node = job.node()
    if node is None or _gpuwright(job, deadline, "plan", "--exit-code") == _CHANGES_PENDING:
        job.say("catching up with the inventory" if node else "joining and provisioning it")
        queued = time.monotonic()
        with _one_apply:
            deadline += time.monotonic() - queued
            _gpuwright(job, deadline, "apply", "--yes", "--skip-tensorflow")
    # An apply verifies only what it changed, and an earlier one may have been interrupted, or have failed.
    if (node := job.node()) and (failed_before or has_taint(node, names.UNVERIFIED_TAINT)):
        job.say("verifying it")
        _gpuwright(job, deadline, "verify", "--skip-tensorflow")
    return deadline


def _gpuwright(job: Job, deadline: float, *arguments: str) -> int:
    while True:
        job.supervisor.check(acting=True)
        seconds = max(deadline - time.monotonic(), 1)
        code, text = job.access.gpuwright([*arguments, f"--limit={job.name}"], seconds, job.supervisor.check)
        if code in (0, _CHANGES_PENDING):
            return code
        job.supervisor.check()  # The failure may come from systemd stopping the child process.
        if time.monotonic() > deadline or not any(sign in text for sign in _LOCKED):
            raise GpuwrightError(f"`gpuwright {arguments[0]}` failed:\n{text}")
        time.sleep(_LOCK_PAUSE_SECONDS)


def _missing(job: Job) -> str | None:
    """Return what the Node still lacks before it can offer its cards, or None.

    A Node's status can be stale after a short stop, so the device plugin's pod is checked too.
    """
    node = job.node()
    if node is None:
        return "it has no Node"
    if not pods.is_ready(node):
        return "its Node is not Ready"
    for taint in (names.UNVERIFIED_TAINT, "node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"):
        if has_taint(node, taint):
            return f"its Node has the taint {taint}"
    own = job.cluster.get(
        "pods", "--all-namespaces", f"--field-selector=spec.nodeName={node['metadata']['name']}"
    )
    plugins = [pod for pod in own if pod_facts.component_of(pod) == "device_plugin"]
    plugins = [pod for pod in plugins if pod_facts.labels_of(pod).get(NAME_LABEL) != names.NODE_AGENT]
    if not any(map(pods.is_ready, plugins)):
        cause = pods.why_not_running(plugins[0]) if plugins else "it has no pod"
        return f"its device plugin is not ready: {cause}"
    missing = [one for one in modes.resources(job.target.settings.mode) if not allocatable(node, one)]
    return f"its Node offers no {missing[0]}" if missing else None
