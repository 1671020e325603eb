"""Reading a pod's state out of the API's object."""

import re

from gpuwright.shared.kube.objects import KubeObject

# The reasons for which a container waits after the kubelet failed to get its image.
PULL_FAILURES = (
    "ErrImagePull",
    "ImagePullBackOff",
    "RegistryUnavailable",
    "ImageInspectError",
    "ErrImageNeverPull",
    "InvalidImageName",
    "SignatureValidationFailed",
)
_HOPELESS_CAUSES = (
    # containerd
    r": not found",
    r"no match for platform",
    r"401 Unauthorized|403 Forbidden|no basic auth credentials",
    # containerd and Docker
    r"pull access denied",
    # Docker, which passes on the registry's error codes
    r"name unknown|manifest for \S+ not found|no matching manifest|: (unauthorized|denied)\b",
)
# Matches "REASON: MESSAGE" of a waiting container when the kubelet's next tries will fail too.
HOPELESS_PULL = (
    r"^(ErrImageNeverPull|InvalidImageName|SignatureValidationFailed):"
    # "failed to copy" means that the image was found, and a layer's download broke, whatever the status.
    rf"|^(ErrImagePull|ImagePullBackOff):(?![\s\S]*failed to copy)[\s\S]*({'|'.join(_HOPELESS_CAUSES)})"
)
_PULL_TRIES = 4


def condition(holder: KubeObject, kind: str) -> KubeObject:
    """Return one condition of an object, or {} if it has none of that type."""
    conditions = holder.get("status", {}).get("conditions") or ()
    return next((entry for entry in conditions if entry["type"] == kind), {})


def is_ready(holder: KubeObject) -> bool:
    return (
        condition(holder, "Ready").get("status") == "True" and "deletionTimestamp" not in holder["metadata"]
    )


def container_state(pod: KubeObject, state: str) -> KubeObject:
    """Return the ``waiting`` or ``terminated`` state of the pod's first container, or {}."""
    statuses = pod.get("status", {}).get("containerStatuses") or [{}]
    found: KubeObject = statuses[0].get("state", {}).get(state, {})
    return found


def pull_is_hopeless(waiting: KubeObject) -> bool:
    """Tell whether a container in this ``waiting`` state will never get its image.

    That is so when the image is missing, denied, misnamed or built for another architecture. The kubelet
    retries every failed pull, which fixes a broken download, a busy registry or a rate limit.

    Call this at every poll: before Kubernetes 1.32, the cause is gone once the state is ImagePullBackOff.
    """
    return bool(re.search(HOPELESS_PULL, f"{waiting.get('reason')}: {waiting.get('message', '')}"))


class PullWatch:
    """Follows one pod's pulls from poll to poll, to tell when waiting for its images is no use."""

    def __init__(self) -> None:
        self.given_up = False
        self._failures, self._was_failing = 0, False

    def see(self, pod: KubeObject) -> None:
        """Give up on a hopeless pull, or after several failed ones, as when the registry is unreachable."""
        states = waiting_states(pod)
        # Each failed try shows as ErrImagePull, with ImagePullBackOff between the tries.
        failing = any(state.get("reason") == "ErrImagePull" for state in states)
        self._failures += failing and not self._was_failing
        self._was_failing = failing
        self.given_up |= self._failures >= _PULL_TRIES or any(map(pull_is_hopeless, states))

    def is_starting(self, pod: KubeObject) -> bool:
        """Call ``see``, and tell whether the pod is being set up or its pull is still worth waiting for."""
        self.see(pod)
        reasons = {state.get("reason") for state in waiting_states(pod)}
        return "ContainerCreating" in reasons or bool(reasons & {*PULL_FAILURES} and not self.given_up)


def waiting_states(pod: KubeObject) -> list[KubeObject]:
    """Return the ``waiting`` state of each container that has one, with the init containers first."""
    status = pod.get("status", {})
    containers = [*(status.get("initContainerStatuses") or ()), *(status.get("containerStatuses") or ())]
    return [one["state"]["waiting"] for one in containers if "waiting" in one.get("state", {})]


def restarts(pod: KubeObject) -> int:
    return sum(status["restartCount"] for status in pod.get("status", {}).get("containerStatuses") or ())


def why_not_running(pod: KubeObject) -> str:
    """Return the most specific reason that the cluster gives for a pod that is not running."""
    status = pod.get("status", {})
    last = (status.get("containerStatuses") or [{}])[0].get("lastState", {}).get("terminated", {})
    for source in (last, container_state(pod, "terminated"), container_state(pod, "waiting"), status):
        if source.get("reason"):
            return ": ".join(filter(None, (source["reason"], source.get("message", "").strip()[-800:])))
    scheduled = condition(pod, "PodScheduled")
    if scheduled.get("status") == "False":
        return str(scheduled.get("message") or scheduled.get("reason"))
    return "it is not ready" if pod["spec"].get("nodeName") else "no scheduler has looked at it"
