"""Why a Deployment, a Job or another owner of pods has no pod."""

import re
from collections.abc import Iterable

from gpuwright.shared.kube import pods
from gpuwright.shared.kube.objects import KubeObject

# The reason of the Event that every controller raises when the API server refuses its pod.
FAILED_CREATE = "FailedCreate"

_QUOTA = re.compile(r"exceeded quota: (\S+), requested: (\S+), used: (\S+), limited: (\S+)")
_PREAMBLE = re.compile(r'^.*?pods "[^"]*" is forbidden: |^Error creating: ', re.DOTALL)


def refusal(owner: KubeObject, events: Iterable[KubeObject] = ()) -> str:
    """Say why the API server refused the owner's pod. The answer is empty if it did not.

    A Deployment and a ReplicaSet have the cause in their status. Other owners have it only in ``events``.
    """
    failure = pods.condition(owner, "ReplicaFailure")
    if failure.get("status") == "True" and failure.get("reason") == FAILED_CREATE:
        return in_plain_words(failure.get("message", ""))
    own = [
        event
        for event in events
        if event.get("reason") == FAILED_CREATE
        and event["involvedObject"].get("uid") == owner["metadata"].get("uid")
    ]
    latest = max(own, key=lambda event: event.get("lastTimestamp") or "", default=None)
    return in_plain_words(latest.get("message", "")) if latest else ""


def in_plain_words(message: str) -> str:
    """Turn the API server's refusal of a pod into a clause without a full stop."""
    if quota := _QUOTA.search(message):
        name, requested, used, limit = quota.groups()
        return (
            f"the ResourceQuota {name} has no room for its pod: "
            f"it asks for {requested}, in use is {used}, and the limit is {limit}"
        )
    return f"Kubernetes refuses its pod: {_PREAMBLE.sub('', message, count=1).strip().rstrip('.')}"
