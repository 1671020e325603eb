"""Locks that keep two runs apart: a Lease in the cluster, and a lease file on each host that changes."""

from dataclasses import asdict
from typing import Any

from gpuwright.controller.clients.remote import Remote
from gpuwright.shared.kube.client import Query
from gpuwright.shared.kube.lease import Holder, Lease


def take_host(remote: Remote, holder: Holder, seconds: int, machine_id: str) -> None:
    """Take or renew a host's lock, and confirm the machine's identity, since every change starts here."""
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


_CLUSTER = Lease("gpuwright", "kube-system", "cluster")
QUERY = Query("leases", _CLUSTER.name, _CLUSTER.namespace)
take_cluster, release_cluster = _CLUSTER.take, _CLUSTER.release
