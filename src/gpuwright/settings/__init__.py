"""Every ``gpuwright_*`` variable: its type, default and meaning.

The reference page and the roles' argument specs are generated from this model.
"""

import difflib
from collections.abc import Mapping
from typing import Any, Self

from pydantic import ConfigDict, ValidationError, field_validator

from gpuwright.errors import InputError, SettingError
from gpuwright.settings.cluster import ClusterSettings
from gpuwright.settings.driver import DriverSettings
from gpuwright.settings.hosts import HostSettings
from gpuwright.settings.images import ImageSettings
from gpuwright.settings.monitoring import MonitoringSettings
from gpuwright.settings.network import NetworkSettings
from gpuwright.settings.notebooks import NotebookSettings
from gpuwright.settings.pools import PoolSettings
from gpuwright.settings.run import RunSettings
from gpuwright.settings.sharing import SharingSettings
from gpuwright.settings.verify import VerifySettings
from gpuwright.settings.workspaces import WorkspaceSettings

PREFIX = "gpuwright_"


# Fields are listed from the last base to the first.
class Settings(
    PoolSettings,
    VerifySettings,
    WorkspaceSettings,
    NotebookSettings,
    MonitoringSettings,
    SharingSettings,
    NetworkSettings,
    ImageSettings,
    HostSettings,
    ClusterSettings,
    DriverSettings,
    RunSettings,
):
    """One host's settings, under their names without the ``gpuwright_`` prefix."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    @field_validator("*", mode="before")
    @classmethod
    def _trim(cls, value: Any) -> Any:
        return value.strip() if isinstance(value, str) else value

    @classmethod
    def from_variables(cls, host: str, variables: Mapping[str, Any]) -> Self:
        """Pick the settings out of a host's variables. One that is empty or null has its default."""
        given = {name.removeprefix(PREFIX): value for name, value in variables.items() if is_setting(name)}
        for name in sorted(given.keys() - cls.model_fields.keys()):
            nearest = difflib.get_close_matches(name, cls.model_fields, n=1, cutoff=0.5)
            hint = f"Did you mean {PREFIX}{nearest[0]}?" if nearest else "docs/settings.md lists them all."
            raise SettingError(f"{host}: {PREFIX}{name} is not a setting. {hint}", PREFIX + name, host)
        try:
            return cls(**{name: value for name, value in given.items() if value not in (None, "")})
        except ValidationError as error:
            place, cause = first_problem(error)
            message = f"{host}: {PREFIX}{'.'.join(place)}: {cause}."
            raise SettingError(message, PREFIX + "".join(place[:1]), host) from None

    def is_default(self, name: str) -> bool:
        return bool(getattr(self, name) == type(self).model_fields[name].default)


def first_problem(error: ValidationError) -> tuple[list[str], str]:
    """The keys that lead to a bad value, and what is wrong with it."""
    problem = error.errors()[0]
    cause = problem["msg"].removeprefix("Value error, ")
    keys = [key[:64] for key in problem["loc"] if isinstance(key, str) and key != "[key]"]
    return [key if key.isprintable() else repr(key) for key in keys], cause[0].lower() + cause[1:]


def is_setting(variable: object) -> bool:
    return isinstance(variable, str) and variable.startswith(PREFIX)


def describe(name: str) -> dict[str, Any]:
    """A setting's ``steps`` and whether it is ``cluster``-wide."""
    extra = Settings.model_fields[name].json_schema_extra
    assert isinstance(extra, dict)
    return dict(extra)


def share_cluster_settings(
    by_host: Mapping[str, Settings], role_defaults: bool = False
) -> dict[str, Settings]:
    """Give every host the cluster-wide settings that any host has, so that they can stand in any group.

    A default that is spelt out counts like any value, unless it may be one of Ansible's ``role_defaults``.
    """
    agreed: dict[str, Any] = {}
    for name in filter(lambda name: describe(name)["cluster"], Settings.model_fields):
        holders = [host for host, own in by_host.items() if not own.is_default(name)]
        if holders and not role_defaults:
            holders += [host for host, own in by_host.items() if name in own.model_fields_set]
        for host in holders:
            value = getattr(by_host[host], name)
            if agreed.setdefault(name, value) != value:
                message = (
                    f"{PREFIX}{name} holds for the whole cluster, but differs between {holders[0]} and "
                    f"{host}. Set it once, for the group all."
                )
                raise SettingError(message, PREFIX + name, holders[0], host)
    if ("kubeconfig" in agreed) != ("kube_context" in agreed):
        raise InputError(
            f"{PREFIX}kubeconfig and {PREFIX}kube_context go together: the current context is never used."
        )
    return {host: own.model_copy(update=agreed).located() for host, own in by_host.items()}
