"""A lock that is held as a Lease in the cluster.

The Lease of a holder that has died expires. A run on the same machine can take it over at once.
"""

import json
import os
import socket
import time
import uuid
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Self

from gpuwright.shared.errors import GpuwrightError
from gpuwright.shared.kube import drift
from gpuwright.shared.kube.client import ConflictError, KubeClient
from gpuwright.shared.kube.objects import KubeObject, metadata


class BusyError(GpuwrightError):
    """Another run holds the lock."""


def _read_proc(path: str) -> str:
    """Return a file of /proc. It is empty where the process has ended, or the system has no /proc."""
    try:
        return Path(path).read_text("utf-8", "replace")
    except OSError:
        return ""


def _process_table() -> str:
    """Identify the host, boot and PID namespace in which this process's id is valid."""
    namespace = Path("/proc/self/ns/pid")
    inode = namespace.stat().st_ino if namespace.exists() else ""
    return f"{socket.gethostname()} {_read_proc('/proc/sys/kernel/random/boot_id').strip()} {inode}"


@dataclass(frozen=True)
class Holder:
    run: str
    operator: str
    table: str
    pid: int

    @classmethod
    def of(cls, run: str, pid: int) -> Self:
        return cls(
            run, f"{os.environ.get('USER') or os.getuid()}@{socket.gethostname()}", _process_table(), pid
        )

    def is_dead(self) -> bool:
        """Tell whether the holder is known to be dead. That can be known only on its own machine."""
        if self.table != _process_table():
            return False
        try:
            os.kill(self.pid, 0)
        except ProcessLookupError:
            return True
        except PermissionError:
            return False
        return _read_proc(f"/proc/{self.pid}/stat").rpartition(") ")[2].startswith("Z")

    def refusal(self, place: str, seconds: float, remedy: str) -> BusyError:
        return BusyError(
            f"{place}: another run holds the lock ({self.run}, by {self.operator}, process {self.pid}). "
            f"If it has died, the lock expires in {seconds / 60:.0f} min; `{remedy}` frees it now."
        )


@dataclass(frozen=True)
class Lease:
    """A Lease in the cluster. ``place`` names what it protects, for messages."""

    name: str
    namespace: str
    place: str

    @property
    def where(self) -> tuple[str, ...]:
        return "lease", self.name, "--namespace", self.namespace

    def take(self, cluster: KubeClient, holder: Holder, seconds: int) -> None:
        """Take or renew the Lease. Raise BusyError if another run has it."""
        spec = {
            "holderIdentity": json.dumps(asdict(holder)),
            "leaseDurationSeconds": seconds,
            "renewTime": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
        }
        own = metadata(self.name, self.namespace, component="lock")
        found = cluster.find("leases", self.name, self.namespace)
        if found:
            other = _holder(found[0])
            if other.run != holder.run and is_held(found[0]):
                remedy = f"kubectl delete {' '.join(self.where)}"
                raise other.refusal(self.place, _seconds_left(found[0]), remedy)
            own["resourceVersion"] = found[0]["metadata"]["resourceVersion"]
        lease = {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": own, "spec": spec}
        # Either call fails if another run got there since we looked.
        try:
            (cluster.replace if found else cluster.create)(lease)
        except ConflictError:
            raise BusyError(f"{self.place}: cannot take the lock; another run has just taken it.") from None
        except GpuwrightError as error:
            raise type(error)(f"{self.place}: cannot take the lock: {error}") from None

    def release(self, cluster: KubeClient, holder: Holder) -> None:
        for lease in cluster.find("leases", self.name, self.namespace):
            if _holder(lease).run == holder.run:
                cluster.delete([drift.reference(lease)])


def is_held(lease: KubeObject) -> bool:
    return _seconds_left(lease) > 0 and not _holder(lease).is_dead()


def is_left_by_earlier(lease: KubeObject, operator: str) -> bool:
    """Tell whether another process whose operator's name has this text holds the Lease."""
    holder = _holder(lease)
    return operator in holder.operator and holder.table != _process_table()


def _seconds_left(lease: KubeObject) -> float:
    age = datetime.now(UTC) - datetime.fromisoformat(lease["spec"]["renewTime"])
    return float(lease["spec"]["leaseDurationSeconds"] - age.total_seconds())


def _holder(lease: KubeObject) -> Holder:
    return Holder(**json.loads(lease["spec"]["holderIdentity"]))


def new_run_id() -> str:
    """Return an id that marks the journal entries of one run. The ids sort by time."""
    return f"{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}-{uuid.uuid4().hex[:6]}"
