"""Tell a pod's owner something with an Event, and evict a pod."""

import hashlib
from datetime import UTC, datetime
from typing import Any, NamedTuple, Self

from gpuwright.services.common.kube import ApiError, Kube, pod_path


class PodId(NamedTuple):
    namespace: str
    name: str
    uid: str

    @classmethod
    def of(cls, pod: dict[str, Any]) -> Self:
        return cls._make(pod["metadata"][key] for key in cls._fields)


def event_name(pod: PodId, about: object) -> str:
    """Return a name that depends only on the subject, so that no restart or replica repeats the Event."""
    return f"{pod.name[:200].rstrip('.-')}.{hashlib.sha256(repr(about).encode()).hexdigest()[:16]}"


async def warn(kube: Kube, pod: PodId, name: str, reason: str, message: str, source: dict[str, str]) -> None:
    """Create a warning Event, unless one has this name already."""
    moment = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    event = {
        "metadata": {"namespace": pod.namespace, "name": name},
        "involvedObject": {"apiVersion": "v1", "kind": "Pod", **pod._asdict()},
        "type": "Warning",
        "reason": reason,
        "message": message,
        "source": source,
        "firstTimestamp": moment,
        "lastTimestamp": moment,
        "count": 1,
    }
    try:
        await kube.create(f"/api/v1/namespaces/{pod.namespace}/events", event)
    except ApiError as error:
        if error.status != 409:
            raise


async def evict(kube: Kube, pod: PodId, *, dry_run: bool = False) -> bool:
    """Evict a pod, and return False if it was gone already. A disruption budget can make this fail."""
    path = f"{pod_path(pod.namespace, pod.name)}/eviction"
    eviction = {
        "kind": "Eviction",
        "metadata": {"namespace": pod.namespace, "name": pod.name},
        "deleteOptions": {"preconditions": {"uid": pod.uid}, **({"dryRun": ["All"]} if dry_run else {})},
    }
    try:
        try:
            await kube.create(path, {"apiVersion": "policy/v1", **eviction})
        except ApiError as error:
            if error.status != 400:
                raise
            # Kubernetes 1.21 has only this version.
            await kube.create(path, {"apiVersion": "policy/v1beta1", **eviction})
    except ApiError as error:
        # 409 means that another pod has taken its name.
        if error.status not in (404, 409):
            raise
        return False
    return True
