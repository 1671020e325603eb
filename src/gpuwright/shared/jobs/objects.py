"""The Kubernetes Job that runs a request. It is made suspended, and the queue lets it run."""

import posixpath

from gpuwright.shared import names
from gpuwright.shared.jobs.request import JobRequest
from gpuwright.shared.kube.objects import KubeObject
from gpuwright.shared.teams import jobs, ownership
from gpuwright.shared.workspaces import data, users, workspace_pod
from gpuwright.shared.workspaces.blueprint import HOME, Blueprint

_ON_FAILURE = [
    # A drain or a preemption is not the job's fault.
    {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]},
    {"action": "FailJob", "onExitCodes": {"operator": "NotIn", "values": [0]}},
]
# What is left to try again is a pod that its kubelet rejects, as it does after a reboot.
_TRIES_AGAIN = 2


def job_object(name: str, request: JobRequest, plan: Blueprint) -> KubeObject:
    """``plan`` describes a workspace with the job's GPU, and with the name of the home that it gets."""
    settings, spec, mounts = plan.settings, plan.spec, data.mounts(plan.settings)
    home = "/root" if spec.root else HOME
    variables = {"PYTHONUNBUFFERED": "1", **users.variables(spec), "HOME": home}
    variables |= {"USER": "root" if spec.root else "user", "GPUWRIGHT_JOB": name}
    container = {
        "name": jobs.CONTAINER,
        "image": plan.image,
        "args" if spec.entrypoint else "command": [word.replace("$", "$$") for word in request.command],
        "workingDir": posixpath.normpath(posixpath.join(home, (request.workdir or "").removeprefix("~/"))),
        "env": users.as_env(variables),
        "resources": users.resources(spec, settings),
        "securityContext": users.ROOT if spec.root else users.CONFINED,
        "volumeMounts": [
            {"name": "home", "mountPath": home},
            {"name": "shm", "mountPath": "/dev/shm"},
            *(mount.volume_mount() for mount in mounts),
        ],
    }
    volume = {"persistentVolumeClaim": {"claimName": plan.object_name}} if request.home else {"emptyDir": {}}
    pod = {
        "restartPolicy": "Never",
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        # As process 1, most programs would ignore the signal that begins the grace period.
        "shareProcessNamespace": True,
        "terminationGracePeriodSeconds": settings.job_grace,
        **({"activeDeadlineSeconds": request.time} if request.time else {}),
        **workspace_pod.placing(plan),
        "securityContext": workspace_pod.identity(plan),
        "initContainers": workspace_pod.handing_over(plan, home=request.home),
        "containers": [container],
        "volumes": [{"name": "home", **volume}, users.SHARED_MEMORY, *(mount.volume() for mount in mounts)],
    }
    labels = {names.JOB_LABEL: name}
    about = {"name": name, "namespace": settings.namespace, "labels": labels}
    about |= {} if request.borrow else {"annotations": {jobs.NEVER_BORROW: "true"}}
    template = ownership.marked({"labels": labels | users.wish(spec).labels()}, request.user)
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": ownership.marked(about, request.user),
        "spec": {
            "suspend": True,
            "backoffLimit": _TRIES_AGAIN,
            "podFailurePolicy": {"rules": _ON_FAILURE},
            "ttlSecondsAfterFinished": settings.job_keep_days * 86400,
            "template": {"metadata": template, "spec": pod},
        },
    }
