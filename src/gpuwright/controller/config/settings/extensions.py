"""Settings that extend the steps: patches, commands before and after each batch, and templates."""

import json
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator

from gpuwright.controller.config.settings.command import Command
from gpuwright.shared.kube.patches import Patch
from gpuwright.shared.setting import setting
from gpuwright.shared.values import Number


def _patch_list(value: Any) -> Any:
    """Accept a list, or a list as JSON text, because an INI inventory can hold only text."""
    try:
        value = json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        value = None
    if not isinstance(value, list | tuple):
        raise ValueError("expected a list of patches, each with the keys kind, name and merge")
    return value


class ExtensionSettings(BaseModel):
    patches: Annotated[tuple[Patch, ...], BeforeValidator(_patch_list)] = setting(
        (), "Changes to the Kubernetes objects that gpuwright renders.", cluster=True, max_length=200
    )
    before_batch: Command = setting(
        (), "A command that runs on the controller before each batch of hosts is changed.", cluster=True
    )
    after_batch: Command = setting(
        (), "A command that runs on the controller after each batch, even one that failed.", cluster=True
    )
    batch_command_timeout: Number = setting(
        600, "Seconds that the command before or after a batch may take.", cluster=True, ge=1, le=86400
    )
    templates: str | None = setting(
        None, "A folder on the controller with Jinja2 templates that replace gpuwright's own."
    )
