"""The state of a job, from its Job and its pods."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from gpuwright.shared.gpu.refusals import in_words
from gpuwright.shared.gpu.requests import has_ended, size_of
from gpuwright.shared.gpu.shares import is_borrowed
from gpuwright.shared.kube import pods
from gpuwright.shared.kube.objects import KubeObject
from gpuwright.shared.kube.pod_facts import annotations_of
from gpuwright.shared.redact import redact
from gpuwright.shared.teams import jobs
from gpuwright.shared.teams.ownership import team_of, user_of

PREFIX = "job-"


def full_name(given: str) -> str:
    """Return a job's name, which a person may give without the `job-` at its start."""
    return PREFIX + given.strip().removeprefix(PREFIX)


@dataclass(frozen=True)
class JobStatus:
    """``state`` is waiting, starting, running, ending, succeeded, failed or cancelled."""

    name: str
    user: str | None
    team: str | None
    state: str
    gpu: str
    command: str
    submitted: str
    ended: str | None = None
    node: str | None = None
    borrowed: bool = False
    # How often it has gone back to the queue.
    returns: int = 0
    exit_code: int | None = None
    detail: str = ""

    @property
    def in_words(self) -> str:
        code = f" with exit code {self.exit_code}" * (self.state == "failed")
        return f"{self.state}{code}{', borrowed' * self.borrowed}"


def status_of(job: KubeObject, own_pods: Sequence[KubeObject], unit_mib: int) -> JobStatus:
    about, marks, template = job["metadata"], annotations_of(job), job["spec"]["template"]
    by_age = sorted(own_pods, key=lambda pod: pod["metadata"]["creationTimestamp"])
    live = next((pod for pod in reversed(by_age) if not has_ended(pod)), None)
    code, detail = None, marks.get(jobs.NOTICE, "")
    if jobs.is_finished(job) and not live:
        code, detail = jobs.outcome(job, by_age[-1] if by_age else None)
        state = "cancelled" if jobs.CANCELLED in marks else "failed" if code else "succeeded"
    elif jobs.is_ending(job):
        state = "ending"
    elif jobs.is_waiting(job):
        state = "waiting"
    elif live and live["status"]["phase"] == "Running":
        state = "running"
    else:
        state, detail = "starting", pods.why_not_running(live) if live else ""
    size, container = size_of(template), template["spec"]["containers"][0]
    words = [word.replace("$$", "$") for word in container.get("command") or container.get("args", ())]
    end = pods.condition(job, "Complete") or pods.condition(job, "Failed")
    return JobStatus(
        about["name"],
        user_of(job),
        team_of(about["namespace"]),
        state,
        in_words(size, unit_mib) if size.on_gpu else "no GPU",
        redact(shlex.join(words)),
        about["creationTimestamp"],
        end.get("lastTransitionTime"),
        (live and live["spec"].get("nodeName")) or marks.get(jobs.ADMITTED, "").partition(" ")[0] or None,
        bool(live and is_borrowed(live)),
        int(marks.get(jobs.RETURNS, "0")),
        code,
        detail,
    )
