"""How to log in to a host and become root, resolved as Ansible resolves it."""

import os
import re
import shlex
import subprocess
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ansible import constants
from ansible.errors import AnsibleError
from ansible.module_utils.parsing.convert_bool import boolean
from ansible.plugins.loader import become_loader, connection_loader

from gpuwright.shared.errors import InputError

_SSH_CONNECTIONS = ("ssh", "smart")


@dataclass(frozen=True)
class Login:
    """How to log in to one host.

    ``ssh`` is the OpenSSH command without the destination. It is empty for the controller itself.
    """

    address: str
    ssh: tuple[str, ...]
    sudo: tuple[str, ...] = ("sudo",)
    password: str | None = field(default=None, repr=False)
    sudo_password: str | None = field(default=None, repr=False)

    def resolved(self, name: str) -> dict[str, Any]:
        """Return the address, port and user after ~/.ssh/config is applied. No connection is made."""
        if not self.ssh:
            return {"address": self.address, "port": None, "user": None}
        options = self._options(name)
        return {"address": options["hostname"], "port": int(options["port"]), "user": options["user"]}

    def has_jump_host(self, name: str) -> bool:
        """Tell whether the options or ~/.ssh/config use a jump host. No connection is made."""
        return not self._options(name).keys().isdisjoint(("proxyjump", "proxycommand"))

    def _options(self, name: str) -> dict[str, str]:
        try:
            result = subprocess.run([*self.ssh, "-G", "--", self.address], capture_output=True, text=True)
        except FileNotFoundError:
            raise InputError(f"{self.ssh[0]} is not installed. gpuwright needs the OpenSSH client.") from None
        if result.returncode != 0:
            cause = result.stderr.strip().partition("\n")[0].strip()
            raise InputError(f"{name}: ssh rejects its options: {cause}")
        return dict(line.partition(" ")[::2] for line in result.stdout.splitlines())


def variable_names() -> set[str]:
    """Return the names of the inventory variables that affect a login."""
    with warnings.catch_warnings(action="ignore"):  # The plugin imports ciphers that are deprecated.
        connection_loader.get("ssh", class_only=True)  # Loading a plugin registers its options.
    become_loader.get("sudo", class_only=True)
    general = {"ansible_connection", "ansible_become", "ansible_become_method", "ansible_python_interpreter"}
    config = constants.config
    return {*general, *config.get_plugin_vars("connection", "ssh"), *config.get_plugin_vars("become", "sudo")}


def from_variables(name: str, variables: Mapping[str, Any]) -> Login:
    """Combine a host's variables with ansible.cfg and the environment. Call :func:`variable_names` first."""
    try:
        ssh, origins = constants.config.get_plugin_options_and_origins(
            "connection", "ssh", variables=variables
        )
        become = constants.config.get_plugin_options("become", "sudo", variables=variables)
        sudo = _sudo(name, variables, become)
        command = _ssh(name, variables, ssh, origins)
    except (AnsibleError, TypeError, ValueError) as error:
        raise InputError(f"{name}: its connection variables are not valid: {error}") from None
    address = str(ssh["host"] or name)
    if re.search(r"^-|\s", address):
        raise InputError(f"{name}: its address starts with a hyphen or has a space in it.")
    return Login(address, command, sudo, _text(ssh["password"]), _text(become["become_pass"]))


def _text(value: object) -> str | None:
    return None if value in (None, "") else str(value)


def _sudo(name: str, variables: Mapping[str, Any], become: Mapping[str, Any]) -> tuple[str, ...]:
    if not boolean(variables.get("ansible_become", True)):
        return ()
    method = str(variables.get("ansible_become_method", constants.DEFAULT_BECOME_METHOD))
    if method.removeprefix("ansible.builtin.") != "sudo":
        raise InputError(f"{name}: the become method is {method}, and the pyinfra engine supports only sudo.")
    if become["become_user"] != "root":
        raise InputError(f"{name}: the become user is {become['become_user']}, and gpuwright needs root.")
    # The engine decides how sudo asks for a password.
    flags = [flag for flag in shlex.split(become["become_flags"] or "") if flag not in ("-S", "-n")]
    return (*shlex.split(become["become_exe"]), *flags)


def _ssh(
    name: str, variables: Mapping[str, Any], options: Mapping[str, Any], origins: Mapping[str, str]
) -> tuple[str, ...]:
    connection = str(variables.get("ansible_connection", constants.DEFAULT_TRANSPORT))
    connection = connection.removeprefix("ansible.builtin.")
    if connection == "local":
        return ()
    if connection not in _SSH_CONNECTIONS:
        raise InputError(
            f"{name}: the connection is {connection}, and the pyinfra engine supports only ssh and local."
        )
    for option in ("private_key", "private_key_passphrase", "pkcs11_provider"):
        if options.get(option):
            raise InputError(
                f"{name}: the pyinfra engine does not support the SSH option {option}. "
                "Add the key to ssh-agent, or name it in ansible_ssh_private_key_file."
            )
    if options["port"] is not None and not 0 < options["port"] < 65536:
        raise ValueError(f"the port is {options['port']}")
    key = options["private_key_file"]
    if re.search(r'["\n]', f"{key}{options['remote_user']}"):
        raise ValueError("the user or the key file has a double quote or a line break in it")
    named = {
        "StrictHostKeyChecking": None if options["host_key_checking"] else "no",
        "Port": options["port"],
        "IdentityFile": f'"{os.path.expanduser(key)}"' if key else None,
        "User": f'"{options["remote_user"]}"' if options["remote_user"] else None,
        "ConnectTimeout": options["timeout"],
    }
    # In Ansible's order, because ssh keeps the first value that it gets for an option.
    return (
        str(options["ssh_executable"]),
        *(shlex.split(options["ssh_args"]) if origins["ssh_args"] != "default" else ()),
        *(f"-o{option}={value}" for option, value in named.items() if value is not None),
        *shlex.split(options["ssh_common_args"] or ""),
        *shlex.split(options["ssh_extra_args"] or ""),
    )
