"""Reading a pod's state out of the API's object."""

from gpuwright.objects.common import KubeObject

# The kubelet retries these, but not in a way that waiting will mend.
IMAGE_FAULTS = ("ErrImageNeverPull", "ImagePullBackOff", "InvalidImageName")


def condition(holder: KubeObject, kind: str) -> KubeObject:
    """One of a pod's or a Node's conditions, or nothing."""
    conditions = holder.get("status", {}).get("conditions") or ()
    return next((entry for entry in conditions if entry["type"] == kind), {})


def is_ready(holder: KubeObject) -> bool:
    return (
        condition(holder, "Ready").get("status") == "True" and "deletionTimestamp" not in holder["metadata"]
    )


def container_state(pod: KubeObject, state: str) -> KubeObject:
    """The ``waiting`` or ``terminated`` state of the pod's first container, or nothing."""
    statuses = pod.get("status", {}).get("containerStatuses") or [{}]
    found: KubeObject = statuses[0].get("state", {}).get(state, {})
    return found


def restarts(pod: KubeObject) -> int:
    return sum(status["restartCount"] for status in pod.get("status", {}).get("containerStatuses") or ())


def why_not_running(pod: KubeObject) -> str:
    """The most specific thing that the cluster says about a pod that is not doing its work."""
    status = pod.get("status", {})
    last = (status.get("containerStatuses") or [{}])[0].get("lastState", {}).get("terminated", {})
    for source in (last, container_state(pod, "terminated"), container_state(pod, "waiting"), status):
        if source.get("reason"):
            return ": ".join(filter(None, (source["reason"], source.get("message", "").strip()[-800:])))
    scheduled = condition(pod, "PodScheduled")
    if scheduled.get("status") == "False":
        return str(scheduled.get("message") or scheduled.get("reason"))
    return "it is not ready" if pod["spec"].get("nodeName") else "no scheduler has looked at it"
