"""Keeping two runs apart: a Lease in the cluster, and a lease file on each host that a run changes.

A dead run's lease lapses. On the controller that it ran on, it is taken over at once.
"""

import json
import os
import re
import socket
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self

from gpuwright.cluster import Cluster
from gpuwright.errors import GpuwrightError
from gpuwright.host.system import read_text
from gpuwright.objects.common import KubeObject, metadata
from gpuwright.remote import Remote


class BusyError(GpuwrightError):
    """Another run holds the lock."""


def _process_table() -> str:
    """Names the space in which this process's id means something."""
    namespace = Path("/proc/self/ns/pid")
    inode = namespace.stat().st_ino if namespace.exists() else ""
    return f"{socket.gethostname()} {read_text('/proc/sys/kernel/random/boot_id').strip()} {inode}"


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
        """True only where that can be known, which is on the holder's own controller."""
        if self.table != _process_table():
            return False
        try:
            os.kill(self.pid, 0)
        except ProcessLookupError:
            return True
        except PermissionError:
            return False
        return read_text(f"/proc/{self.pid}/stat").rpartition(") ")[2].startswith("Z")

    def refusal(self, place: str, seconds: float, remedy: str) -> BusyError:
        return BusyError(
            f"{place}: another run holds the lock ({self.run}, by {self.operator}, process {self.pid}). "
            f"If it has died, the lock lapses in {seconds / 60:.0f} min; `{remedy}` frees it now."
        )


def take_host(remote: Remote, holder: Holder, seconds: int, machine_id: str) -> None:
    """Every change starts here, so this is also where the machine's identity is confirmed."""
    request: dict[str, Any] = {
        "machine_id": machine_id,
        "holder": asdict(holder),
        "seconds": seconds,
        "dead": None,
    }
    answer = remote.call("take_lease", request)
    if answer["holder"] and Holder(**answer["holder"]).is_dead():
        answer = remote.call("take_lease", {**request, "dead": answer["holder"]["run"]})
    if answer["holder"]:
        raise Holder(**answer["holder"]).refusal(
            remote.name, answer["seconds"], "sudo rm /var/lib/gpuwright/lease"
        )


def release_host(remote: Remote, holder: Holder) -> None:
    remote.call("release_lease", {"run": holder.run})


@dataclass(frozen=True)
class Lease:
    """A Lease in the cluster. ``place`` names what it protects, for messages."""

    name: str
    namespace: str
    place: str

    @property
    def where(self) -> tuple[str, ...]:
        return "lease", self.name, "--namespace", self.namespace

    def take(self, cluster: Cluster, holder: Holder, seconds: int) -> None:
        """Take or renew it. Raise BusyError if another run has it."""
        spec = {
            "holderIdentity": json.dumps(asdict(holder)),
            "leaseDurationSeconds": seconds,
            "renewTime": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
        }
        own = metadata(self.name, self.namespace, component="lock")
        found = cluster.get(*self.where)
        if found:
            other = _holder(found[0])
            if other.run != holder.run and is_held(found[0]):
                remedy = f"kubectl delete {' '.join(self.where)}"
                raise other.refusal(self.place, _seconds_left(found[0]), remedy)
            own["resourceVersion"] = found[0]["metadata"]["resourceVersion"]
        lease = {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": own, "spec": spec}
        # Either call fails if another run got there since we looked.
        output = cluster.run("replace" if found else "create", "-f", "-", stdin=json.dumps(lease))
        if output.code == 0:
            return
        if re.search("Conflict|NotFound" if found else "Conflict|AlreadyExists", output.err):
            raise BusyError(f"{self.place}: cannot take the lock; another run has just taken it.")
        raise GpuwrightError(f"{self.place}: cannot take the lock: {output.err.strip()[-400:]}")

    def release(self, cluster: Cluster, holder: Holder) -> None:
        if any(_holder(lease).run == holder.run for lease in cluster.get(*self.where)):
            cluster.must("delete", "--ignore-not-found", *self.where)


_CLUSTER = Lease("gpuwright", "kube-system", "cluster")
WHERE = _CLUSTER.where
take_cluster, release_cluster = _CLUSTER.take, _CLUSTER.release


def is_held(lease: KubeObject) -> bool:
    return _seconds_left(lease) > 0 and not _holder(lease).is_dead()


def _seconds_left(lease: KubeObject) -> float:
    age = datetime.now(UTC) - datetime.fromisoformat(lease["spec"]["renewTime"])
    return float(lease["spec"]["leaseDurationSeconds"] - age.total_seconds())


def _holder(lease: KubeObject) -> Holder:
    return Holder(**json.loads(lease["spec"]["holderIdentity"]))
