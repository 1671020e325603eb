"""Leaving a notice for a workspace's owner, who sees it at the next login."""

import contextlib
import time

from gpuwright.shared.kube.client import ConflictError, KubeClient
from gpuwright.shared.kube.objects import KubeObject
from gpuwright.shared.teams import notices
from gpuwright.shared.workspaces.blueprint import name_of


def tell(cluster: KubeClient, deployment: KubeObject, text: str) -> None:
    wanted = notices.empty(deployment, str(name_of(deployment)))
    found = cluster.find("configmaps", wanted["metadata"]["name"], wanted["metadata"]["namespace"])
    if not found:
        with contextlib.suppress(ConflictError):
            cluster.create(wanted)
    cluster.patch(wanted, notices.patch(found[0] if found else {}, text, time.time()))
