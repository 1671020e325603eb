"""Reading an Ansible inventory, with ansible-core's own parsers."""

import codecs
import contextlib
import functools
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ansible import constants
from ansible.errors import AnsibleError
from ansible.inventory import manager
from ansible.parsing import vault
from ansible.parsing.dataloader import DataLoader
from ansible.plugins.loader import init_plugin_loader
from ansible.template import Templar
from ansible.utils.display import Display
from ansible.vars.manager import VariableManager

from gpuwright.errors import InputError
from gpuwright.inventory import login, model
from gpuwright.redact import redact
from gpuwright.settings import is_setting

ENVIRONMENT_VARIABLE = "GPUWRIGHT_INVENTORY"
MAX_BYTES = 16 * 1024 * 1024
# Ansible goes on after these warnings, without a part of what the operator wrote.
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


class _Loader(DataLoader):  # type: ignore[misc]
    """Takes files as Windows editors save them: with a byte order mark, or in UTF-16."""

    def _get_file_contents(self, file_name: str) -> tuple[bytes, bool]:
        if os.path.isfile(file_name) and os.path.getsize(file_name) > MAX_BYTES:
            raise InputError(f"{file_name} is larger than 16 MiB, the most that gpuwright reads.")
        content, shown = super()._get_file_contents(file_name)
        if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            content = content.decode("utf-16").encode()
        return content.removeprefix(codecs.BOM_UTF8), shown


def load(sources: Sequence[str] = (), limit: str | None = None, secrets: Secrets | None = None) -> Loaded:
    """Read and check an inventory. Without ``sources``, the environment or ansible.cfg names it."""
    secrets = secrets or Secrets()
    sources = _sources(sources)
    _start_ansible()
    try:
        with _strict():
            loader = _Loader()
            _unlock(loader, secrets)
            hosts = manager.InventoryManager(loader, sources)
        groups = {name: list(members) for name, members in hosts.get_groups_dict().items()}
        variable_manager = VariableManager(loader, hosts)
        wanted = login.variable_names()
        variables = {
            name: _templated(name, loader, variable_manager.get_vars(host=hosts.get_host(name)), wanted)
            for name in model.roles(groups)
        }
        selected = _limit(hosts, limit) if limit is not None else None
    except AnsibleError as error:
        raise InputError(_explain(error)) from None
    if secrets.become_password:
        variables = {
            name: {"ansible_become_password": secrets.become_password, **own}
            for name, own in variables.items()
        }
    logins = {name: login.from_variables(name, own) for name, own in variables.items()}
    return Loaded(model.build(groups, variables, selected), logins, groups, variables)


def default_sources() -> list[str]:
    """The inventory that the environment or ansible.cfg names. Ansible's own fall-back is not taken."""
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


def _unlock(loader: DataLoader, secrets: Secrets) -> None:
    identities = [identity.rpartition("@")[::2] for identity in constants.DEFAULT_VAULT_IDENTITY_LIST]
    paths = [*secrets.vault_password_files, constants.DEFAULT_VAULT_PASSWORD_FILE]
    found = []
    for label, path in [*identities, *(("", path) for path in paths if path)]:
        secret = vault.get_file_vault_secret(filename=str(path), vault_id=label or None, loader=loader)
        secret.load()
        found.append((label or constants.DEFAULT_VAULT_IDENTITY, secret))
    if secrets.vault_password:
        found.append((constants.DEFAULT_VAULT_IDENTITY, vault.VaultSecret(secrets.vault_password.encode())))
    loader.set_vault_secrets(found)
    vault.VaultSecretsContext.current().secrets = found


@contextlib.contextmanager
def _strict() -> Iterator[None]:
    """Turn the warnings with which Ansible skips a file, a group or a pattern into one error."""
    display, failures, warnings = Display(), [], []
    display.error_as_warning = lambda msg, exception, **_: failures.append((msg, exception))
    display.warning = lambda msg, *_, **__: warnings.append(msg)
    try:
        yield
    finally:
        del display.error_as_warning, display.warning
    if failures:
        raise InputError(_explain(_most_apt(failures)))
    for warning in warnings:
        if warning.startswith(_LOSSY_WARNINGS):
            raise InputError(f"The inventory cannot be used as it is. Ansible says: {redact(warning)}")
        display.warning(warning)


def _most_apt(failures: list[tuple[str, BaseException]]) -> BaseException:
    """Every parser has tried the file. The one that its name suggests has the useful complaint."""
    by_parser = {message.split("'")[1]: error for message, error in failures if "'" in message}
    is_yaml = any(suffix in _explain(failures[-1][1]) for suffix in (".yml", ".yaml", ".json"))
    return by_parser.get("yaml" if is_yaml else "ini", failures[-1][1])


def _explain(error: BaseException) -> str:
    """The place and the innermost cause, without Ansible's excerpt of a file that may hold passwords."""
    place, message = "", ""
    cause: BaseException | None = error
    while cause is not None:
        origin = getattr(cause, "obj", None)
        if getattr(origin, "path", None):
            line, column = getattr(origin, "line_num", None), getattr(origin, "col_num", None)
            position = f" line {line}" * bool(line) + f", column {column}" * bool(column)
            place = f"{getattr(origin, 'path', '')}{position}: "
        if isinstance(cause, AnsibleError | InputError | OSError | UnicodeError) or not message:
            message = str(getattr(cause, "message", cause))
        cause = cause.__cause__
    if "vault" in message.lower():
        message += " Pass --vault-password-file or --ask-vault-pass."
    return redact(place + message)


def _templated(host: str, loader: DataLoader, variables: dict[str, Any], wanted: set[str]) -> dict[str, Any]:
    templar = Templar(loader=loader, variables=variables)
    found = {}
    for name in [name for name in variables if name in wanted or is_setting(name)]:
        try:
            value = plain(templar.template(variables[name]))
        except AnsibleError as error:
            raise InputError(f"{host}: {name}: {_explain(error)}") from None
        found[str(name)] = value.strip() if isinstance(value, str) and "pass" not in name else value
    return found


def plain(value: Any) -> Any:
    """The value in built-in types, without Ansible's tags and with vault strings decrypted."""
    if isinstance(value, dict):
        return {plain(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    for kind in (bool, int, float):
        if isinstance(value, kind):
            return kind(value)
    return None if value is None else "".join(str(value))


def _limit(hosts: Any, pattern: str) -> set[str]:
    try:
        with _strict():
            hosts.subset(pattern)
            return {host.name for host in hosts.get_hosts()} if pattern.strip() else set()
    except InputError as error:
        raise InputError(f"--limit: no host or group matches{str(error).rpartition(':')[2]}.") from None
