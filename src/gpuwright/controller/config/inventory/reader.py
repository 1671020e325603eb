"""Read an Ansible inventory with ansible-core's own parsers."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ansible import constants
from ansible.errors import AnsibleError
from ansible.inventory import manager
from ansible.parsing import vault
from ansible.parsing.dataloader import DataLoader
from ansible.plugins.loader import init_plugin_loader
from ansible.plugins.vars import host_group_vars
from ansible.utils.display import Display
from ansible.vars.hostvars import HostVars
from ansible.vars.manager import VariableManager

from gpuwright.controller.config.inventory import (
    installers,
    login,
    model,
    quoting,
    ranges,
    templating,
    unread,
)
from gpuwright.controller.config.inventory.faults import (
    best_parser_error,
    explain,
    where_set,
)
from gpuwright.controller.config.inventory.files import Loader, require_size
from gpuwright.controller.config.settings import is_setting
from gpuwright.shared.errors import InputError, SettingErrors, about_hosts, listed
from gpuwright.shared.redact import redact

ENVIRONMENT_VARIABLE = "GPUWRIGHT_INVENTORY"
MAX_BYTES = 16 * 1024 * 1024
# Twice the nodes that Kubernetes supports.
MAX_TARGETS = 10_000
# After these warnings, Ansible continues but ignores part of the inventory.
_LOSSY_WARNINGS = ("Skipping", "Could not match", "Unable to parse")


@dataclass(frozen=True)
class Secrets:
    """What the operator gave on the command line, or at its prompts."""

    vault_password_files: Sequence[Path] = ()
    vault_password: str | None = field(default=None, repr=False)
    become_password: str | None = field(default=None, repr=False)


@dataclass(frozen=True)
class Loaded:
    inventory: model.Inventory
    logins: dict[str, login.Login]
    groups: dict[str, list[str]]
    # Each host's settings and connection variables, templated.
    variables: dict[str, dict[str, Any]] = field(repr=False)


def load(sources: Sequence[str] = (), limit: str | None = None, secrets: Secrets | None = None) -> Loaded:
    """Read and check an inventory. Without ``sources``, the environment or ansible.cfg names it."""
    secrets = secrets or Secrets()
    sources = _sources(sources)
    _start_ansible()
    _forget_variable_files()
    loader = Loader(MAX_BYTES)
    try:
        with _strict(loader), ranges.limited(loader):
            _unlock(loader, secrets)
            hosts = manager.InventoryManager(loader, sources)
        groups = {name: list(members) for name, members in hosts.get_groups_dict().items()}
        variable_manager = VariableManager(loader, hosts)
        HostVars(hosts, variable_manager, loader)  # This makes `hostvars` known to templates.
        names = list(model.roles(groups))
        if len(names) > MAX_TARGETS:
            raise InputError(
                f"The inventory has {len(names):,} control planes and possible GPU hosts, and gpuwright "
                f"takes at most {MAX_TARGETS:,}. Put only the hosts with cards in the group gpu."
            )

        @functools.cache
        def written(name: str) -> dict[str, Any]:
            return dict(variable_manager.get_vars(host=hosts.get_host(name)))

        variables, logins, faults = _read_hosts(names, written, loader, secrets)
        selected = _limit(hosts, limit, loader) if limit is not None else None
    except AnsibleError as error:
        raise InputError(explain(error, loader.last_file)) from None
    for warning in unread.warnings(sources, groups, loader):
        Display().warning(warning)
    if len(logins) == len(names):
        for warning in installers.advice(groups, written, logins.__getitem__):
            Display().warning(warning)
    try:
        inventory = model.build(groups, variables, selected)
    except SettingErrors as found:
        for one in found.errors:
            faults.append(f"{one}{where_set([written(name).get(one.variable) for name in one.hosts])}")
    except InputError:
        if not faults:  # Otherwise this error may be just a result of an unreadable variable.
            raise
    if faults:
        raise InputError(listed(faults))
    checker = quoting.Checker(loader)
    for name, target in inventory.entries.items():
        for warning in checker.warnings(written(name), target.settings):
            Display().warning(warning)
    return Loaded(inventory, logins, groups, variables)


def _read_hosts(
    names: Sequence[str], written: Callable[[str], dict[str, Any]], loader: Loader, secrets: Secrets
) -> tuple[dict[str, dict[str, Any]], dict[str, login.Login], list[str]]:
    """Return each host's variables and login, and one line for each error, naming all hosts that have it."""
    wanted, variables, logins = login.variable_names(), {}, {}
    faults: dict[str, list[str]] = {}
    templates = templating.Templates(loader)
    for host in names:
        own = {"ansible_become_password": secrets.become_password} if secrets.become_password else {}
        causes = []
        for name in written(host):
            proper = str(name).strip().lower()
            if proper in wanted or is_setting(proper):
                try:
                    own[proper] = templates.value(written(host), name, proper)
                except InputError as error:
                    causes.append(str(error))
        variables[host] = own
        try:
            logins[host] = login.from_variables(host, own)
        except InputError as error:
            causes.append(str(error).removeprefix(f"{host}: "))
        for cause in causes:
            faults.setdefault(cause, []).append(host)
    return variables, logins, [about_hosts(hosts, cause) for cause, hosts in faults.items()]


def default_sources() -> list[str]:
    """Return the inventory that the environment or ansible.cfg names.

    Ansible's built-in default is ignored.
    """
    if named := os.environ.get(ENVIRONMENT_VARIABLE):
        return [named]
    paths, origin = constants.config.get_config_value_and_origin("DEFAULT_HOST_LIST")
    return [] if origin == "default" else list(paths)


def _sources(given: Sequence[str]) -> list[str]:
    sources = list(given) or default_sources()
    if not sources:
        raise InputError(
            f"No inventory: pass -i PATH or set {ENVIRONMENT_VARIABLE}. `gpuwright init` writes one."
        )
    for source in sources:
        if "," not in source and not os.path.exists(os.path.expanduser(source)):
            raise InputError(f"The inventory {source} does not exist. `gpuwright init` writes one.")
    return sources


@functools.cache
def _start_ansible() -> None:
    init_plugin_loader()
    constants.TRANSFORM_INVALID_GROUP_CHARS = "ignore"  # kubespray's old group names have hyphens.
    vault.VaultSecretsContext.initialize(vault.VaultSecretsContext([]))


def _forget_variable_files() -> None:
    """Clear Ansible's cache of group_vars and host_vars, so that it finds newly added files."""
    for cache in ("CANONICAL_PATHS", "FOUND", "NAK"):
        getattr(host_group_vars, cache, {}).clear()


def _unlock(loader: DataLoader, secrets: Secrets) -> None:
    identities = [identity.rpartition("@")[::2] for identity in constants.DEFAULT_VAULT_IDENTITY_LIST]
    paths = [*secrets.vault_password_files, constants.DEFAULT_VAULT_PASSWORD_FILE]
    found = []
    for label, path in [*identities, *(("", path) for path in paths if path)]:
        require_size(os.path.expanduser(path), MAX_BYTES)
        secret = vault.get_file_vault_secret(filename=str(path), vault_id=label or None, loader=loader)
        secret.load()
        found.append((label or constants.DEFAULT_VAULT_IDENTITY, secret))
    if secrets.vault_password:
        found.append((constants.DEFAULT_VAULT_IDENTITY, vault.VaultSecret(secrets.vault_password.encode())))
    loader.set_vault_secrets(found)
    vault.VaultSecretsContext.current().secrets = found


@contextlib.contextmanager
def _strict(loader: Loader) -> Iterator[None]:
    """Raise InputError if Ansible warns that it skipped a file, a group or a pattern."""
    display, failures, warnings = Display(), [], []
    display.error_as_warning = lambda msg, exception, **_: failures.append((msg, exception, loader.last_file))
    display.warning = lambda msg, *_, **__: warnings.append((msg, loader.last_file))
    try:
        yield
    finally:
        del display.error_as_warning, display.warning
    if failures:
        raise InputError(best_parser_error(failures))
    for warning, path in warnings:
        if warning.startswith(_LOSSY_WARNINGS):
            raise InputError(f"{path or 'The inventory'} cannot be used. Ansible says: {redact(warning)}")
        display.warning(warning)


def _limit(hosts: Any, pattern: str, loader: Loader) -> set[str]:
    try:
        with _strict(loader):
            hosts.subset(pattern)
            # To Ansible, a pattern without a name in it means every host.
            return {host.name for host in hosts.get_hosts()} if pattern.strip(", \t:") else set()
    except InputError as error:
        raise InputError(f"--limit: no host or group matches{str(error).rpartition(':')[2]}.") from None
    except AnsibleError as error:
        raise InputError(f"--limit: {explain(error)}") from None
