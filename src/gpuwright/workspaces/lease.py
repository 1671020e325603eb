"""Keeping commands and runs that change the same workspace apart, with one Lease for each workspace."""

import contextlib
import os
from collections.abc import Callable, Iterator

from gpuwright import lock, progress
from gpuwright.cluster import poll
from gpuwright.errors import GpuwrightError
from gpuwright.fleet import Fleet
from gpuwright.objects.workspace import object_name
from gpuwright.plan.workspace_updates import Seen

# How long to wait for another command to finish.
_PATIENCE_SECONDS = 120
# Beyond the longest single wait of a command.
_MARGIN_SECONDS = 300


@contextlib.contextmanager
def held(fleet: Fleet, namespace: str, name: str) -> Iterator[Callable[[], None]]:
    """Hold the workspace's Lease for the block, which is given a function that renews it."""
    cluster, holder = fleet.required_cluster(), lock.Holder.of(fleet.run, os.getpid())
    # Not in the workspace's namespace, which need not exist.
    lease = lock.Lease(f"gpuwright-workspace.{namespace}.{name}", "kube-system", f"The workspace {name}")

    def take() -> None:
        lease.take(cluster, holder, fleet.inventory.settings.pod_timeout + _MARGIN_SECONDS)

    def taken() -> bool | None:
        try:
            take()
        except lock.BusyError:
            progress.waiting_for(f"another command is changing {name}")
            return None
        return True

    try:
        if not poll(taken, _PATIENCE_SECONDS):
            take()  # The last try raises an error that names the holder.
        progress.waiting_for("")
        yield take
    finally:
        with contextlib.suppress(GpuwrightError):  # It lapses by itself, and must not hide another error.
            lease.release(cluster, holder)


@contextlib.contextmanager
def held_unchanged(fleet: Fleet, seen: Seen | None) -> Iterator[None]:
    """Hold the Lease for a planned change, and fail if a command got to the workspace after the survey."""
    if seen is None:
        yield
        return
    with held(fleet, seen.namespace, seen.name):
        found = fleet.required_cluster().get(
            "deployment", object_name(seen.name), "--namespace", seen.namespace
        )
        if Seen.of(seen.namespace, seen.name, {item["kind"]: item for item in found}) != seen:
            raise GpuwrightError(
                f"The workspace {seen.name} was created, deleted, started or stopped since the plan was made."
            )
        yield
