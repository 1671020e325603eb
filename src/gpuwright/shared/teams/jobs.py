"""What a Job of the queue says about itself. The queue writes these marks, and the commands read them."""

from datetime import datetime

from gpuwright.shared.kube import pods
from gpuwright.shared.kube.objects import KubeObject
from gpuwright.shared.kube.pod_facts import annotations_of
from gpuwright.shared.kube.volumes import HOSTNAME

CONTAINER = "job"

# Annotations from the job's owner.
NEVER_BORROW = "gpuwright.io/never-borrow"
CANCELLED = "gpuwright.io/cancelled"
# Annotations from the queue. The first tells the autoscaler that one more node would start the job.
WANTS_NODE = "gpuwright.io/wants-node"
ADMITTED = "gpuwright.io/admitted"
RETURNS = "gpuwright.io/returns"
EXIT_CODE = "gpuwright.io/exit-code"
ENDING = "gpuwright.io/ending"
# The latest thing that its owner should know, such as why it went back to the queue.
NOTICE = "gpuwright.io/notice"

# As `timeout` and a shell report them.
TIMED_OUT, INTERRUPTED = 124, 130


def seconds(timestamp: str) -> float:
    return datetime.fromisoformat(timestamp).timestamp()


def is_finished(job: KubeObject) -> bool:
    return any(pods.condition(job, kind).get("status") == "True" for kind in ("Complete", "Failed"))


def is_ending(job: KubeObject) -> bool:
    """Tell whether the job has finished, or will run no more."""
    return is_finished(job) or job["spec"].get("parallelism") == 0 or "deletionTimestamp" in job["metadata"]


def is_waiting(job: KubeObject) -> bool:
    return bool(job["spec"].get("suspend")) and not is_ending(job)


def ending_patch(annotations: dict[str, str]) -> KubeObject:
    """Return the patch that ends a job, waiting or running. Kubernetes carries it out without the queue."""
    spec = {"suspend": False, "parallelism": 0, "activeDeadlineSeconds": 1}
    return {"metadata": {"annotations": annotations}, "spec": spec}


def outcome(job: KubeObject, pod: KubeObject | None) -> tuple[int, str]:
    """Return a finished job's exit code, and what else there is to say. ``pod`` is its last, if any."""
    if EXIT_CODE in (marks := annotations_of(job)):
        return int(marks[EXIT_CODE]), marks.get(ENDING, "")
    if CANCELLED in marks:
        return INTERRUPTED, "it was cancelled"
    if pods.condition(job, "Complete"):
        return 0, ""
    if pod is None:
        return 1, str(pods.condition(job, "Failed").get("message", "its pod is gone"))
    end = pods.container_state(pod, "terminated")
    if pod["status"].get("reason") == "DeadlineExceeded":
        return TIMED_OUT, "it reached its time limit"
    if end.get("reason") == "OOMKilled":
        return end["exitCode"] or 1, "it used more main memory than its limit"
    if end.get("reason") == "Error":
        return end["exitCode"], ""
    helpers = [one["state"].get("terminated", {}) for one in pod["status"].get("initContainerStatuses", ())]
    said = next((one.get("message", "").strip() for one in helpers if one.get("exitCode")), "")
    return end.get("exitCode") or 1, said or pods.why_not_running(pod)


def pod_of(job: KubeObject) -> KubeObject:
    """Return the pod that the job would make, without the node that the queue last chose for it."""
    about, template = job["metadata"], job["spec"]["template"]
    selector = {
        key: value for key, value in template["spec"].get("nodeSelector", {}).items() if key != HOSTNAME
    }
    identity = {key: about[key] for key in ("name", "namespace", "uid", "creationTimestamp")}
    return {
        "metadata": {**template["metadata"], **identity},
        "spec": {**template["spec"], "nodeSelector": selector},
        "status": {"phase": "Pending"},
    }


def wanted_pod(job: KubeObject) -> KubeObject | None:
    """Return a waiting job's pod as one that no node can take, if one more node would start the job."""
    if not (is_waiting(job) and WANTS_NODE in annotations_of(job)):
        return None
    refused = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
    return {**pod_of(job), "status": {"phase": "Pending", "conditions": [refused]}}
