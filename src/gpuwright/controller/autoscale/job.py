"""Code shared by the jobs that start and park a machine. Each job is safe to run again from the start."""

import contextlib
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from gpuwright.controller.autoscale.providers import Provider
from gpuwright.controller.clients.cluster import Cluster
from gpuwright.controller.config.inventory.model import Target
from gpuwright.controller.planning import parking
from gpuwright.controller.planning.survey import Machine
from gpuwright.shared import names
from gpuwright.shared.errors import GpuwrightError, UnreachableError
from gpuwright.shared.kube import drift
from gpuwright.shared.kube.matching import taints_of
from gpuwright.shared.kube.objects import KubeObject

TAINT = {"key": names.PARKED, "effect": "NoSchedule"}
_MARK_TRIES = 5


class Interrupted(Exception):
    """The autoscaler is stopping, or may no longer act. The job's record stays, so it is resumed later."""


class Access(Protocol):
    def system_state(self, host: str) -> str:
        """Return the output of `systemctl is-system-running`, or raise :class:`UnreachableError`."""

    def machine(self, host: str) -> Machine: ...

    def gpuwright(
        self, arguments: Sequence[str], seconds: float, watch: Callable[[], None]
    ) -> tuple[int, str]: ...


class Supervisor(Protocol):
    @property
    def cluster(self) -> Cluster: ...

    def check(self, acting: bool = False) -> None:
        """Raise :class:`Interrupted` if the job must end. With ``acting``, also if the lease is too old."""

    def say(self, line: str) -> None: ...


@dataclass(frozen=True)
class Job:
    target: Target
    provider: Provider
    access: Access
    supervisor: Supervisor

    @property
    def name(self) -> str:
        return self.target.name

    @property
    def cluster(self) -> Cluster:
        return self.supervisor.cluster

    def say(self, text: str) -> None:
        self.supervisor.say(f"[{self.name}] {text}")

    def node(self) -> KubeObject | None:
        return parking.nodes_of([self.target], self.cluster.get("nodes")).get(self.name)

    def answers(self) -> bool:
        with contextlib.suppress(UnreachableError):
            self.access.system_state(self.name)
            return True
        return False

    def wait(self, missing: Callable[[], str | None], deadline: float) -> None:
        """Poll until ``missing`` returns None, or raise GpuwrightError after the deadline.

        An error from ``missing`` counts as something missing, because most errors are temporary.
        """
        begun = time.monotonic()
        while True:
            self.supervisor.check()
            try:
                what = missing()
            except GpuwrightError as error:
                what = str(error).removeprefix(f"{self.name}: ")
            if what is None:
                return
            if (now := time.monotonic()) > deadline:
                raise GpuwrightError(f"after {now - begun:.0f} s, {what}")
            time.sleep(min(0.5 + (now - begun) / 20, 5))

    def mark(self, node: KubeObject, *, closed: bool, off: bool) -> None:
        """Set or remove the parked taint (``closed``) and label (``off``).

        A cordon is never changed, so whoever set one can rely on it.
        """
        for left in reversed(range(_MARK_TRIES)):
            self.supervisor.check(acting=True)
            found = self.cluster.get("node", node["metadata"]["name"])
            if not found:
                raise GpuwrightError("its Node has been deleted")
            taints = [taint for taint in taints_of(found[0]) if taint["key"] != names.PARKED] + [
                TAINT
            ] * closed
            labels = {names.PARKED: "true" if off else None, names.HOST_LABEL: parking.host_label(self.name)}
            # The list is replaced whole, so the patch must fail if someone else has changed it.
            metadata = {"resourceVersion": found[0]["metadata"]["resourceVersion"], "labels": labels}
            try:
                return self.cluster.patch(
                    drift.reference(node), {"metadata": metadata, "spec": {"taints": taints}}
                )
            except GpuwrightError:
                if not left:
                    raise
        return None
