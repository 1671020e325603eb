"""Reading an Ansible inventory, with ansible-core's own parsers."""

import codecs
import contextlib
import functools
import os
import re
import traceback
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml
from ansible import constants
from ansible._internal._datatag._tags import Origin
from ansible.errors import AnsibleError
from ansible.inventory import manager
from ansible.parsing import vault
from ansible.parsing.dataloader import DataLoader
from ansible.plugins.loader import init_plugin_loader
from ansible.template import Templar
from ansible.utils.display import Display
from ansible.vars.manager import VariableManager
from jinja2 import TemplateError

from gpuwright.errors import InputError
from gpuwright.inventory import login, model
from gpuwright.redact import redact
from gpuwright.settings import is_setting

ENVIRONMENT_VARIABLE = "GPUWRIGHT_INVENTORY"
MAX_BYTES = 16 * 1024 * 1024
MAX_DEPTH = 64
MAX_ALIASED_VALUES = 1_000_000
# Ansible goes on after these warnings, without a part of what the operator wrote.
_LOSSY_WARNINGS = ("Skipping", "Could not match", "Unable to parse")
_UNLOCK = "Pass the right password with --vault-password-file or --ask-vault-pass."
# The little-endian mark of UTF-32 starts with that of UTF-16.
_ENCODINGS = {
    "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),
    "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
    "utf-8-sig": (codecs.BOM_UTF8,),
}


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
    """Takes files as Windows editors save them, and none that would exhaust the controller."""

    last_file = ""

    def _get_file_contents(self, file_name: str) -> tuple[bytes, bool]:
        self.last_file = path = os.path.abspath(self.path_dwim(file_name))
        if os.path.isfile(path) and os.path.getsize(path) > MAX_BYTES:
            raise InputError(f"{path} is larger than 16 MiB, the most that gpuwright reads.")
        try:
            content, shown = super()._get_file_contents(file_name)
            if encoding := next(
                (name for name, marks in _ENCODINGS.items() if content.startswith(marks)), None
            ):
                content, was_plain = self._decrypt_if_vault_data(content.decode(encoding).encode())
                shown = shown and was_plain
            if "\0" in re.sub(rb"[#;].*", b"", content).decode():  # A comment may be in any encoding.
                raise UnicodeError
        except vault.AnsibleVaultError:
            raise InputError(f"{path} cannot be decrypted. {_UNLOCK}") from None
        except UnicodeError:
            raise InputError(f"{path} is not in an encoding that can be told. Save it as UTF-8.") from None
        if odd := re.search(rb"(?m)^ *[\w-]+:\xc2\xa0", content):
            line = content.count(b"\n", 0, odd.start()) + 1
            raise InputError(f"{_place(path, line)}a no-break space follows the colon. Type a plain one.")
        return Origin(path=path).tag(content), shown

    def load(self, data: str, file_name: str | None = None, *more: Any, **named: Any) -> Any:
        with contextlib.suppress(yaml.YAMLError, UnicodeError):  # Ansible explains these better.
            _check_expansion(file_name, "".join(data))
        return super().load(data, file_name, *more, **named)


def _check_expansion(path: str | None, text: str) -> None:
    """Count from the parser's events, before anything is built."""
    sizes: dict[str | None, int] = {}
    enclosing: list[tuple[str | None, int]] = []
    total = aliased = 0
    for event in yaml.parse(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader)):
        total += 1
        if isinstance(event, yaml.CollectionStartEvent):
            enclosing.append((event.anchor, total))
            sizes[event.anchor] = MAX_ALIASED_VALUES + 1  # An alias within its own anchor never ends.
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = enclosing.pop()
            sizes[anchor] = total - start
        elif isinstance(event, yaml.AliasEvent):
            total += sizes.get(event.anchor, 0)
            aliased += sizes.get(event.anchor, 0)
        if len(enclosing) > MAX_DEPTH or aliased > MAX_ALIASED_VALUES:
            deep = len(enclosing) > MAX_DEPTH
            cause = f"nested over {MAX_DEPTH} deep" if deep else "its aliases expand to over a million values"
            raise InputError(
                f"{_place(path, event.start_mark.line + 1 if event.start_mark else None)}{cause}."
            )


def load(sources: Sequence[str] = (), limit: str | None = None, secrets: Secrets | None = None) -> Loaded:
    """Read and check an inventory. Without ``sources``, the environment or ansible.cfg names it."""
    secrets = secrets or Secrets()
    sources = _sources(sources)
    _start_ansible()
    loader = _Loader()
    try:
        with _strict(loader):
            _unlock(loader, secrets)
            hosts = manager.InventoryManager(loader, sources)
        groups = {name: list(members) for name, members in hosts.get_groups_dict().items()}
        variable_manager = VariableManager(loader, hosts)
        wanted = login.variable_names()
        variables = {
            name: _templated(name, loader, variable_manager.get_vars(host=hosts.get_host(name)), wanted)
            for name in model.roles(groups)
        }
        selected = _limit(hosts, limit, loader) if limit is not None else None
    except AnsibleError as error:
        raise InputError(_explain(error, loader.last_file)) from None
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
def _strict(loader: _Loader) -> Iterator[None]:
    """Turn the warnings with which Ansible skips a file, a group or a pattern into one error."""
    display, failures, warnings = Display(), [], []
    display.error_as_warning = lambda msg, exception, **_: failures.append((msg, exception, loader.last_file))
    display.warning = lambda msg, *_, **__: warnings.append((msg, loader.last_file))
    try:
        yield
    finally:
        del display.error_as_warning, display.warning
    if failures:
        raise InputError(_most_apt(failures))
    for warning, path in warnings:
        if warning.startswith(_LOSSY_WARNINGS):
            raise InputError(f"{path or 'The inventory'} cannot be used. Ansible says: {redact(warning)}")
        display.warning(warning)


def _most_apt(failures: list[tuple[str, BaseException, str]]) -> str:
    """Every parser has tried the file. The one that it was meant for has the useful complaint."""
    _, last, path = failures[-1]
    if path.lower().endswith((".yml", ".yaml")) and not path.endswith((".yml", ".yaml")):
        return f"{path}: Ansible reads YAML only under a lower-case extension. Rename it."
    by_parser = {message.split("'")[1]: error for message, error, _ in failures if "'" in message}
    is_yaml = path.endswith((".yml", ".yaml", ".json")) or re.search("ending in ':'|a YAML file", str(last))
    return _explain(by_parser.get("yaml" if is_yaml else "ini", last), path)


def _explain(error: BaseException, path: str = "") -> str:
    """The place and the innermost cause, without Ansible's excerpts of a file that may hold passwords."""
    line, message = None, ""
    cause: BaseException | None = error
    while cause is not None:
        if isinstance(cause, InputError):
            return str(cause)
        origin = getattr(cause, "obj", None)
        path = getattr(origin, "path", None) or path
        line = getattr(origin, "line_num", None) or _ini_line(cause) or line
        if isinstance(cause, AnsibleError | OSError) or not message:
            message = str(getattr(cause, "message", cause))
        cause = cause.__cause__ or cause.__context__
    message = re.sub(r"(?s)(,| and) got:.*", ".", message).replace(
        "ansible.module_utils._internal._datatag.", ""
    )
    if line:
        message = re.sub(r"'[^' ][^'].*'", "'…'", message)
    return f"{_place(path, line)}{redact(message)}"


def _place(path: str | None, line: int | None) -> str:
    return f"{path}{f' line {line}' * bool(line)}: " if path else ""


def _ini_line(error: BaseException) -> int | None:
    """Ansible's INI parser leaves the line out of its errors, but its frame still holds it."""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        state = frame.f_locals
        if frame.f_code.co_name == "_parse" and {"line", "lines"} <= state.keys():
            if "decl" in state:
                return int(state["decl"]["line"])
            return [line.strip() for line in state["lines"]].index(state["line"]) + 1
    return None


def _templated(host: str, loader: DataLoader, variables: dict[str, Any], wanted: set[str]) -> dict[str, Any]:
    templar = Templar(loader=loader, variables=variables)
    found = {}
    for name in variables:
        proper = str(name).strip().lower()
        if proper not in wanted and not is_setting(proper):
            continue
        if name != proper:
            raise InputError(
                f"{host}: Ansible would ignore the variable {str(name)!r}. Write it as {proper}."
            )
        secret = "pass" in name or name.endswith("private_key")
        try:
            value = plain(templar.template(variables[name]))
        except (AnsibleError, TemplateError) as error:
            cause = redact(str(getattr(error, "message", error)))
            if re.search("undecryptable|vault (secret|exception)", cause):
                cause = f"it cannot be decrypted. {_UNLOCK}"
            elif secret:
                cause = "its template fails. If it is meant literally, write !unsafe before it."
            origin = Origin.get_tag(variables[name]) or Origin.UNKNOWN
            raise InputError(f"{host}: {name}: {_place(origin.path, origin.line_num)}{cause}") from None
        if secret and isinstance(value, list | dict):
            raise InputError(f"{host}: {name} is not a string. Put it in quotes.")
        if not secret and isinstance(value, str) and re.search(r"\s#\s", value):
            raise InputError(
                f"{host}: {name} has a comment in its value. Give the comment a line of its own."
            )
        found[str(name)] = value.strip() if isinstance(value, str) and not secret else value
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


def _limit(hosts: Any, pattern: str, loader: _Loader) -> set[str]:
    try:
        with _strict(loader):
            hosts.subset(pattern)
            # To Ansible, a pattern without a name in it means every host.
            return {host.name for host in hosts.get_hosts()} if pattern.strip(", \t:") else set()
    except InputError as error:
        raise InputError(f"--limit: no host or group matches{str(error).rpartition(':')[2]}.") from None
    except AnsibleError as error:
        raise InputError(f"--limit: {_explain(error)}") from None
