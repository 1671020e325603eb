"""What a person may ask for. The keys that open a workspace to others or lift a limit stay with the admin."""

from collections.abc import Mapping
from typing import Any

from gpuwright.shared.errors import InputError
from gpuwright.shared.jobs.request import JobRequest
from gpuwright.shared.workspaces.blueprint import Blueprint
from gpuwright.shared.workspaces.defaults import WorkspaceDefaults
from gpuwright.shared.workspaces.kinds import KINDS
from gpuwright.shared.workspaces.pod_keys import PodKeys
from gpuwright.shared.workspaces.workspace_settings import Profile, Workspace, with_profile

CHANGEABLE = (*(key for key in PodKeys.model_fields if key != "orion"), "profile", "kernels", "node")
FOR_NEW_WORKSPACES = (*CHANGEABLE, "kind", "team", "stopped")
FOR_JOBS = (*(key for key in JobRequest.model_fields if key not in ("orion", "user")), "profile")


def profiles(settings: WorkspaceDefaults) -> dict[str, Profile]:
    """Return the site's profiles, or else one for each kind of workspace."""
    return settings.profiles or {name: Profile(kind=name, gpu_mem=settings.kernel_gpu_mem) for name in KINDS}


def _allowed(keys: Mapping[str, Any], allowed: tuple[str, ...], user: str) -> dict[str, Any]:
    if keys.get("user") not in (None, user):
        raise InputError(f"You are signed in as {user}, and can ask only for yourself.")
    for key in sorted(keys.keys() - {*allowed, "user"}):
        raise InputError(f"You cannot set `{key[:40]}`. The keys that you can set are: {', '.join(allowed)}.")
    return {**keys, "user": user}


def new_workspace(keys: Mapping[str, Any], user: str, settings: WorkspaceDefaults) -> Workspace:
    return Workspace(**with_profile(_allowed(keys, FOR_NEW_WORKSPACES, user), profiles(settings)))


def changed_workspace(before: Workspace, keys: Mapping[str, Any], settings: WorkspaceDefaults) -> Workspace:
    return before.changed(with_profile(_allowed(keys, CHANGEABLE, str(before.user)), profiles(settings)))


def job(keys: Mapping[str, Any], user: str, settings: WorkspaceDefaults) -> JobRequest:
    return JobRequest.with_profile(_allowed(keys, FOR_JOBS, user), profiles(settings))


def gpu_user(profile: str, settings: WorkspaceDefaults) -> PodKeys:
    """Return the part of a profile's workspace that would hold the GPU."""
    keys = {"kind": "ssh", **with_profile({"profile": profile}, profiles(settings)), "user": "anybody"}
    return Blueprint(profile, Workspace(**keys), settings).gpu_user
