"""Every ``gpuwright_*`` variable: its type, default and meaning.

The reference page and the roles' argument specs are generated from this model.
"""

import difflib
import functools
from collections.abc import Mapping
from typing import Any, Self

from pydantic import ConfigDict, ValidationError, field_validator

from gpuwright.controller.config.settings.cluster import ClusterSettings
from gpuwright.controller.config.settings.driver import DriverSettings
from gpuwright.controller.config.settings.enforcement import EnforcementSettings
from gpuwright.controller.config.settings.extensions import ExtensionSettings
from gpuwright.controller.config.settings.hosts import HostSettings
from gpuwright.controller.config.settings.images import ImageSettings
from gpuwright.controller.config.settings.monitoring import MonitoringSettings
from gpuwright.controller.config.settings.network import NetworkSettings
from gpuwright.controller.config.settings.pools import PoolSettings
from gpuwright.controller.config.settings.run import RunSettings
from gpuwright.controller.config.settings.sharing import SharingSettings
from gpuwright.controller.config.settings.verify import VerifySettings
from gpuwright.shared import setting
from gpuwright.shared.errors import InputError, SettingError, SettingErrors, about_hosts
from gpuwright.shared.names import ON_DEMAND_MODE
from gpuwright.shared.workspaces.kernel_settings import NotebookSettings
from gpuwright.shared.workspaces.portal_settings import PortalSettings
from gpuwright.shared.workspaces.team_settings import TeamSettings
from gpuwright.shared.workspaces.workspace_settings import WorkspaceSettings

PREFIX = "gpuwright_"


# Fields are listed from the last base to the first.
class Settings(
    ExtensionSettings,
    PoolSettings,
    VerifySettings,
    PortalSettings,
    TeamSettings,
    WorkspaceSettings,
    NotebookSettings,
    MonitoringSettings,
    EnforcementSettings,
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
        """Build the settings from a host's variables. An empty or null variable gets its default."""
        settings, problems = cls._checked(variables)
        if settings is None:
            raise SettingErrors([SettingError(f"{host}: {text}", name, host) for name, text in problems])
        return settings

    @classmethod
    def _checked(cls, variables: Mapping[str, Any]) -> tuple[Self | None, list[tuple[str, str]]]:
        """Return the settings, or None and the name and problem of each bad variable."""
        given = {name.removeprefix(PREFIX): value for name, value in variables.items() if is_setting(name)}
        found = [(PREFIX + name, _unknown(name)) for name in sorted(given.keys() - cls.model_fields.keys())]
        known = {name: value for name, value in given.items() if name in cls.model_fields}
        try:
            settings = cls(**{name: value for name, value in known.items() if value not in (None, "")})
        except ValidationError as error:
            return None, found + [
                (PREFIX + "".join(place[:1]), f"{PREFIX}{'.'.join(place)}: {cause}.")
                for place, cause in setting.problems(error)
            ]
        if settings.mode == ON_DEMAND_MODE and settings.enforcement != "library":
            cause = "on_demand needs gpuwright_enforcement: library, which makes programs wait for a card"
            found.append((f"{PREFIX}mode", f"{PREFIX}mode: {cause}."))
        return None if found else settings, found

    def is_default(self, name: str) -> bool:
        return bool(getattr(self, name) == type(self).model_fields[name].default)


@functools.lru_cache(maxsize=1024)
def _unknown(name: str) -> str:
    nearest = difflib.get_close_matches(name, Settings.model_fields, n=1, cutoff=0.5)
    hint = f"Did you mean {PREFIX}{nearest[0]}?" if nearest else "docs/settings.md lists them all."
    return f"{PREFIX}{name} is not a setting. {hint}"


def for_hosts(variables: Mapping[str, Mapping[str, Any]], role_defaults: bool = False) -> dict[str, Settings]:
    """Check the settings of every host, and report all the bad ones together.

    Hosts with the same fault share one line. See :func:`share_cluster_settings` for ``role_defaults``.
    """
    good: dict[str, Settings] = {}
    bad: dict[tuple[str, str], list[str]] = {}
    # A table, such as that of the workspaces, can be large. It is checked again only where it differs.
    last: dict[str, Any] = {}
    common, faults = Settings._checked(last)
    for host, own in variables.items():
        tables = {
            name: value
            for name, value in own.items()
            if isinstance(value, dict | list) and is_cluster_wide(name)
        }
        if tables != last:
            (common, faults), last = Settings._checked(tables), tables
        settings, problems = Settings._checked({name: own[name] for name in own if name not in tables})
        if settings is not None and common is not None:
            good[host] = settings.model_copy(
                update={name: vars(common)[name] for name in common.model_fields_set}
            )
        for problem in (*problems, *faults):
            bad.setdefault(problem, []).append(host)
    if bad:
        errors = [SettingError(about_hosts(hosts, text), name, *hosts) for (name, text), hosts in bad.items()]
        raise SettingErrors([*errors, *_agree(good, role_defaults)[1]])
    return share_cluster_settings(good, role_defaults)


def is_setting(variable: object) -> bool:
    return isinstance(variable, str) and variable.startswith(PREFIX)


def is_cluster_wide(variable: str) -> bool:
    name = variable.removeprefix(PREFIX)
    return is_setting(variable) and name in Settings.model_fields and describe(name)["cluster"]


def describe(name: str) -> dict[str, Any]:
    """Return a setting's ``steps`` and whether it is ``cluster``-wide."""
    extra = Settings.model_fields[name].json_schema_extra
    assert isinstance(extra, dict)
    return dict(extra)


def share_cluster_settings(
    by_host: Mapping[str, Settings], role_defaults: bool = False
) -> dict[str, Settings]:
    """Copy the cluster-wide settings to every host, so that they can be set in any group.

    A default that is set explicitly counts like any other value. With ``role_defaults`` it does not, because
    it may have come from an Ansible role's defaults.
    """
    agreed, conflicts = _agree(by_host, role_defaults)
    if conflicts:
        raise SettingErrors(conflicts)
    if ("kubeconfig" in agreed) != ("kube_context" in agreed):
        raise InputError(
            f"{PREFIX}kubeconfig and {PREFIX}kube_context go together: the current context is never used."
        )
    alike: dict[str, Settings] = {}

    def shared(own: Settings) -> Settings:
        key = repr([(name, vars(own)[name]) for name in sorted(own.model_fields_set - agreed.keys())])
        return alike.get(key) or alike.setdefault(key, own.model_copy(update=agreed).located())

    return {host: shared(own) for host, own in by_host.items()}


def _agree(by_host: Mapping[str, Settings], role_defaults: bool) -> tuple[dict[str, Any], list[SettingError]]:
    """Return the cluster-wide settings that any host sets, and an error for each that hosts disagree on."""
    agreed: dict[str, Any] = {}
    conflicts = []
    for name in filter(lambda name: describe(name)["cluster"], Settings.model_fields):
        holders = [host for host, own in by_host.items() if not own.is_default(name)]
        if holders and not role_defaults:
            holders += [host for host, own in by_host.items() if name in own.model_fields_set]
        for host in holders:
            value = getattr(by_host[host], name)
            if agreed.setdefault(name, value) != value:
                message = (
                    f"{PREFIX}{name} applies to the whole cluster, but differs between {holders[0]} and "
                    f"{host}. Set it once, for the group all."
                )
                conflicts.append(SettingError(message, PREFIX + name, holders[0], host))
                break
    return agreed, conflicts
