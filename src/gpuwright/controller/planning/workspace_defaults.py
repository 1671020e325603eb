"""Picks what workspaces and kernels need out of the inventory's settings."""

from gpuwright.controller.config.settings import Settings
from gpuwright.controller.planning import own_image
from gpuwright.shared.workspaces.defaults import WorkspaceDefaults


def defaults_of(settings: Settings) -> WorkspaceDefaults:
    same = {name: value for name, value in settings if name in WorkspaceDefaults.model_fields}
    return WorkspaceDefaults.model_construct(
        **same,
        format=1,
        own_image=own_image.reference(settings),
        own_image_pull_policy=own_image.pull_policy(settings),
        own_image_in_registry=bool(settings.image_registry),
        images_preloaded=bool(settings.bundle and not settings.image_registry),
    )
