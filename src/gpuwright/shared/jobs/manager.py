"""Submits, finds and cancels jobs."""

import secrets
from collections import defaultdict
from dataclasses import replace

from gpuwright.shared import names
from gpuwright.shared.errors import InputError
from gpuwright.shared.jobs import objects
from gpuwright.shared.jobs.request import JobRequest
from gpuwright.shared.jobs.status import PREFIX, JobStatus, full_name, status_of
from gpuwright.shared.kube import patches
from gpuwright.shared.kube.client import KubeClient, Query
from gpuwright.shared.kube.lease import new_run_id
from gpuwright.shared.kube.objects import KubeObject, label_value
from gpuwright.shared.kube.pod_facts import labels_of
from gpuwright.shared.teams import jobs, ownership
from gpuwright.shared.workspaces import admission, homes, placing, planning
from gpuwright.shared.workspaces.blueprint import Blueprint, object_name
from gpuwright.shared.workspaces.defaults import WorkspaceDefaults
from gpuwright.shared.workspaces.directory import Directory
from gpuwright.shared.workspaces.home_state import Homes, node_of
from gpuwright.shared.workspaces.lease import WorkspaceLocks
from gpuwright.shared.workspaces.pod_keys import PodKeys
from gpuwright.shared.workspaces.workspace_settings import Workspace

# No vowel and no look-alike, as in the names that Kubernetes makes.
_LETTERS = "bcdfghjkmnpqrstvwxz2456789"


class Jobs:
    def __init__(self, cluster: KubeClient, settings: WorkspaceDefaults) -> None:
        self.cluster, self.settings = cluster, settings

    def submit(self, request: JobRequest) -> tuple[str, list[str]]:
        """Put a job into the queue, and return its name with what its owner should know.

        Raise InputError for a job that could never start.
        """
        team = self.settings.team_for(request.user, request.team)
        settings = self.settings.in_namespace(ownership.namespace_of(team))
        known, nodes = homes.survey(self.cluster, settings), self.cluster.find("nodes")
        planning.require_team(settings, known.has_namespace)
        home = self._home_for(request, known) if request.home else ""
        plan = self._blueprint(request, home, settings)
        planning.require_possible(plan, nodes)
        may_borrow = request.borrow and settings.teams[team].borrow
        if reason := admission.refusal(plan, nodes, (), borrowed=may_borrow):
            raise InputError(f"The job could never start. Even with nothing else running, it is {reason}.")
        home_on = node_of(known.folder(home))
        try:
            placing.best_node(plan, nodes, (), home_on)
        except InputError as error:
            raise InputError(f"{error}{' With --no-home it may run on any node.' * bool(home_on)}") from None
        said = []
        if home and not known.claim(home):
            with WorkspaceLocks(self.cluster, new_run_id(), settings).held(settings.namespace, home):
                homes.ensure(self.cluster, plan)
            said += [f"{request.user} had no home, so one was made. A workspace named {home} will get it."]
        suffix = "".join(secrets.choice(_LETTERS) for _ in range(6))
        name = f"{PREFIX}{request.name or ownership.short_name(request.user)}-{suffix}"
        job = objects.job_object(name, request, replace(plan, home_access=known.access(plan)))
        self.cluster.create(patches.patched(job, settings.patches))
        return name, said

    def _home_for(self, request: JobRequest, known: Homes) -> str:
        """Return the name of the home that the job gets. It may have to be made."""
        own, label = known.owned_by(request.user), ownership.label_of(request.user)
        if request.workspace and request.workspace not in own:
            raise InputError(
                f"{request.user} has no workspace {request.workspace} in the team {known.settings.team}. "
                f"They have: {', '.join(own) or 'none'}."
            )
        if request.workspace or len(own) == 1:
            return request.workspace or own[0]
        for name in (
            ownership.short_name(request.user),
            label,
            f"{label}-{known.settings.team}"[:50].rstrip("-"),
        ):
            if name in own or not (own or Directory(self.cluster, self.settings).namespaces_of(name)):
                return name
        raise InputError(
            f"{request.user} has the homes {', '.join(own)}. Choose one with --workspace, or give --no-home."
        )

    def _blueprint(self, request: JobRequest, home: str, settings: WorkspaceDefaults) -> Blueprint:
        """Describe the job as a workspace. It runs in the image and as the user of its home's workspace."""
        keys = request.model_dump(include={*PodKeys.model_fields, "user", "node"}, exclude_unset=True)
        for record in self.cluster.find("configmaps", object_name(home), settings.namespace) if home else ():
            beside = Blueprint.recorded_in(record, settings)
            image = beside.gpu_user.image if beside.kind.has_kernels else beside.image
            keys = {"image": image, "root": beside.spec.root, **keys}
        spec = Workspace(**keys, kind="ssh", team=settings.team)
        return Blueprint(home, spec, settings, subject="The job")

    def find(self, name: str) -> tuple[KubeObject, JobStatus]:
        """Return a job by its name, with its state."""
        name = full_name(name)
        for found in self._search(f"{names.JOB_LABEL}={label_value(name)}"):
            return found
        raise InputError(f"There is no job {name[:80]}. `gpuwright job list` shows them.")

    def status(self, job: str) -> JobStatus:
        return self.find(job)[1]

    def statuses(self, user: str | None = None) -> list[JobStatus]:
        """Return the jobs of one person or of all, the oldest first."""
        whose = f",{names.USER}={ownership.label_of(user)}" if user else ""
        found = [status for _, status in self._search(names.JOB_LABEL + whose)]
        return sorted(found, key=lambda status: (status.submitted, status.name))

    def _search(self, selector: str) -> list[tuple[KubeObject, JobStatus]]:
        # Pods first: the queue deletes a job's pods only after it has noted their outcome on the Job.
        pods, found = self.cluster.find_each(Query("pods", labels=selector), Query("jobs", labels=selector))
        by_job = defaultdict(list)
        for pod in pods:
            by_job[labels_of(pod)[names.JOB_LABEL]].append(pod)
        unit = self.settings.share_unit_mib
        return [(job, status_of(job, by_job[job["metadata"]["name"]], unit)) for job in found]

    def cancel(self, name: str) -> None:
        """End a job that waits or runs. Its log stays."""
        if not jobs.is_ending(job := self.find(name)[0]):
            self.cluster.patch(job, jobs.ending_patch({jobs.CANCELLED: "true"}))
