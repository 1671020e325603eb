"""One Lease for each workspace, so that only one command or run changes it at a time."""

import contextlib
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from gpuwright.shared import progress
from gpuwright.shared.changes import WorkspaceState
from gpuwright.shared.errors import GpuwrightError
from gpuwright.shared.kube.client import KubeClient
from gpuwright.shared.kube.lease import BusyError, Holder, Lease
from gpuwright.shared.polling import poll
from gpuwright.shared.workspaces.blueprint import object_name
from gpuwright.shared.workspaces.defaults import WorkspaceDefaults
from gpuwright.shared.workspaces.updates import state_of

# How long to wait for another command to finish.
_PATIENCE_SECONDS = 120
# How much longer the Lease lasts than the longest single wait of a command.
_MARGIN_SECONDS = 300


@dataclass(frozen=True)
class WorkspaceLocks:
    """Takes workspaces' Leases for one run."""

    cluster: KubeClient
    run: str
    settings: WorkspaceDefaults

    @contextlib.contextmanager
    def held(self, namespace: str, name: str) -> Iterator[Callable[[], None]]:
        """Hold the workspace's Lease for the block, which is given a function that renews it."""
        holder = Holder.of(self.run, os.getpid())
        # The portal may write only in teams' namespaces. Any other namespace need not exist yet.
        place = namespace if self.settings.in_namespace(namespace).team else "kube-system"
        lease = Lease(f"gpuwright-workspace.{namespace}.{name}", place, f"The workspace {name}")

        def take() -> None:
            lease.take(self.cluster, holder, self.settings.pod_timeout + _MARGIN_SECONDS)

        def taken() -> bool | None:
            try:
                take()
            except BusyError:
                progress.waiting_for(f"another command is changing {name}")
                return None
            return True

        try:
            if not poll(taken, _PATIENCE_SECONDS):
                take()  # The last try raises an error that names the holder.
            progress.waiting_for("")
            yield take
        finally:
            # The Lease expires by itself, and a failed release must not hide another error.
            with contextlib.suppress(GpuwrightError):
                lease.release(self.cluster, holder)

    @contextlib.contextmanager
    def held_unchanged(self, seen: WorkspaceState) -> Iterator[None]:
        """Hold the Lease for a planned change. Fail if the workspace has changed since the survey."""
        with self.held(seen.namespace, seen.name):
            found = self.cluster.find("deployments", object_name(seen.name), seen.namespace)
            if state_of(seen.namespace, seen.name, {item["kind"]: item for item in found}) != seen:
                raise GpuwrightError(
                    f"The workspace {seen.name} was created, deleted, started or stopped since the plan was "
                    "made."
                )
            yield
