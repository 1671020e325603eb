"""Runs test pods, and deletes them afterwards."""

import contextlib
import time
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from gpuwright.controller.clients.cluster import Cluster
from gpuwright.controller.planning import trial_objects
from gpuwright.controller.verify.model import Failed, Skipped
from gpuwright.shared import names, progress
from gpuwright.shared.errors import GpuwrightError
from gpuwright.shared.gpu.limits import WAITING
from gpuwright.shared.kube import drift, pods
from gpuwright.shared.kube.objects import COMPONENT_LABEL, KubeObject
from gpuwright.shared.polling import poll

# How long the scheduler may take, and how long it may keep refusing a pod that ought to fit.
SCHEDULING_SECONDS = 90
_REFUSAL_SECONDS = 30
_FULL = ("Too many pods", *(f"Insufficient {one}" for one in ("cpu", "memory", names.WHOLE_GPU)), " is idle")
_OURS = f"{names.OWNER_LABEL}={names.OWNER},{COMPONENT_LABEL}=verify"


@dataclass(frozen=True)
class Finished:
    pod: KubeObject
    code: int
    log: str


class Trials:
    """The test pods of one run. Leaving the ``with`` block deletes any that an interruption left."""

    def __init__(
        self,
        cluster: Cluster,
        timeout: int,
        has_class: bool,
        scheduler: str | None = None,
        pull_secrets: KubeObject | None = None,
    ) -> None:
        self.scheduler, self.pull_secrets = scheduler, pull_secrets
        self.cluster, self.timeout, self.has_class = cluster, timeout, has_class
        self.alive: dict[str, KubeObject] = {}
        # The Nodes that take only on-demand shares.
        self.on_demand: set[str] = set()

    def __enter__(self) -> "Trials":
        # Delete expired pods that a killed run left. Newer ones may belong to a run in progress.
        found = self.cluster.get("pods", "--namespace", trial_objects.NAMESPACE, "--selector", _OURS)
        if expired := [
            drift.reference(pod) for pod in found if _age(pod) > pod["spec"]["activeDeadlineSeconds"]
        ]:
            self.cluster.delete(expired)
        return self

    def __exit__(self, *_: object) -> None:
        if self.alive:
            self.cluster.delete(list(self.alive.values()))

    @contextlib.contextmanager
    def owning(self, pod: KubeObject) -> Iterator[None]:
        """Delete this pod afterwards, and wait until it is gone and its share is free."""
        name = pod["metadata"]["name"]
        self.alive[name] = drift.reference(pod)
        try:
            yield
        finally:
            self.cluster.delete([self.alive[name]])
            del self.alive[name]

    @contextlib.contextmanager
    def pod(
        self,
        node: str,
        image: str,
        command: Sequence[str],
        units: int,
        resource: str = names.GPU_MEM,
        container_fields: KubeObject | None = None,
        cards: int = 1,
    ) -> Iterator[str]:
        name = f"{trial_objects.NAME}-{uuid.uuid4().hex[:8]}"
        pod = trial_objects.trial_pod(
            name,
            node,
            image,
            command,
            limits={resource: units} if units else {},
            deadline=self.timeout + 60,
            has_class=self.has_class,
            scheduler=self.scheduler,
            pull_secrets=self.pull_secrets,
            container_fields=container_fields,
            cards=cards,
            on_demand=node in self.on_demand,
        )
        with self.owning(pod):
            try:
                self.cluster.create(pod)
            except GpuwrightError as error:
                raise Failed("admission", f"the cluster refused the test pod: {error}") from None
            yield name

    def read(self, name: str) -> KubeObject:
        for pod in self.cluster.get("pod", name, "--namespace", trial_objects.NAMESPACE):
            return pod
        raise Skipped("something deleted the test pod; a pod of higher priority may have preempted it")

    def run(
        self,
        node: str,
        image: str,
        command: Sequence[str],
        units: int,
        resource: str = names.GPU_MEM,
        container_fields: KubeObject | None = None,
        cards: int = 1,
    ) -> Finished:
        """Run a pod until it exits, and return its exit code and log."""
        with self.pod(node, image, command, units, resource, container_fields, cards) as name:
            start, pull = time.monotonic(), pods.PullWatch()

            def ended() -> KubeObject | None:
                pod = self.read(name)
                if (
                    node in self.on_demand
                    and pod["status"]["phase"] == "Running"
                    and WAITING in self._log(name)
                ):
                    raise Skipped(
                        "programs on the node are using the card, so the test pod would have to wait"
                    )
                return _ended(pod, time.monotonic() - start, pull)

            pod = poll(ended, self.timeout)
            if pod is None:
                late = self.read(name)
                pulling = pods.container_state(late, "waiting").get("reason") in pods.PULL_FAILURES
                raise Failed(
                    "registry" if pulling else "kubelet",
                    f"the pod did not end in {self.timeout} s: {pods.why_not_running(late)}",
                )
            code = pods.container_state(pod, "terminated")["exitCode"]
            return Finished(pod, code, self._log(name))

    def _log(self, name: str) -> str:
        return self.cluster.must("logs", "--namespace", trial_objects.NAMESPACE, "--tail=200", name)


def _age(pod: KubeObject) -> float:
    return (datetime.now(UTC) - datetime.fromisoformat(pod["metadata"]["creationTimestamp"])).total_seconds()


def _ended(pod: KubeObject, waited: float, pull: pods.PullWatch) -> KubeObject | None:
    """Return the pod if its container has exited, or None to keep waiting. Raise if it cannot run."""
    why = pods.why_not_running(pod)
    progress.waiting_for(f"the test pod: {why}")
    if not pod["spec"].get("nodeName"):
        _judge_wait(pod, why, waited)
        return None
    if names.GPU_MEM in pod["spec"]["containers"][0]["resources"].get("limits", {}):
        require_booking(pod)
    waiting, ended = pods.container_state(pod, "waiting"), pods.container_state(pod, "terminated")
    pull.see(pod)
    if pull.given_up:
        unloaded = waiting.get("reason") == "ErrImageNeverPull"
        raise Failed("registry", why + ". Run gpuwright apply, which loads it." * unloaded)
    if waiting.get("reason") in ("CreateContainerError", "RunContainerError"):
        raise Failed("runtime", why)
    if ended.get("reason") in ("StartError", "ContainerCannotRun"):
        raise Failed("runtime", why)
    if pod["status"].get("reason") == "UnexpectedAdmissionError":
        raise Failed("device_plugin", why)
    if pod["status"]["phase"] == "Failed" and not ended:
        raise Failed("kubelet", why)
    return pod if ended else None


def require_booking(pod: KubeObject) -> None:
    if names.BOOKED_CARD not in pod["metadata"].get("annotations", {}):
        raise Failed(
            "scheduler",
            "the scheduler placed a GPU pod without asking the extender, so cards can be overbooked. "
            "Run gpuwright apply.",
        )


def _judge_wait(pod: KubeObject, why: str, waited: float) -> None:
    refused = pods.condition(pod, "PodScheduled").get("status") == "False"
    if refused and any(reason in why for reason in _FULL):
        raise Skipped(f"the node is full: {why}")
    if waited > (_REFUSAL_SECONDS if refused else SCHEDULING_SECONDS):
        raise Failed(layer_of_refusal(pod), f"the pod was not placed: {why}")


def layer_of_refusal(pod: KubeObject) -> str:
    scheduled = pods.condition(pod, "PodScheduled")
    broken = scheduled.get("reason") == "SchedulerError" or names.EXTENDER_PATH in scheduled.get(
        "message", ""
    )
    return "extender" if broken else "scheduler"
