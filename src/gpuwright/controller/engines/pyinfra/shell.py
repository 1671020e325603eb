"""Runs commands on a pyinfra host, through our connector or any of pyinfra's own."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from paramiko import SSHException
from pyinfra.api import Host
from pyinfra.api.exceptions import ConnectError, PyinfraError
from pyinfra.context import ctx_host, ctx_state
from pyinfra.operations import apt, dnf

from gpuwright.controller.clients.remote import APT_ENVIRONMENT, APT_LOCK_SECONDS, Output
from gpuwright.controller.engines.pyinfra.connector import OpenSSHConnector
from gpuwright.controller.engines.pyinfra.sudo import as_root
from gpuwright.host.system import tail
from gpuwright.shared.errors import GpuwrightError, UnreachableError
from gpuwright.shared.redact import redact

_WAIT_FOR_LOCK = f"-o DPkg::Lock::Timeout={APT_LOCK_SECONDS}"
_STATUS = "gpuwright-status:"


@dataclass(frozen=True)
class PyinfraShell:
    host: Host

    def run(self, command: str, stdin: bytes) -> Output:
        if isinstance(self.host.connector, OpenSSHConnector):
            connection = self.host.connector.connection
            return Output.decoded(
                *connection.run(command, stdin, root=True, sudo_password=self._sudo_password)
            )
        # pyinfra's own sudo would put the password on the remote command line, and it gives no exit status.
        password = self._sudo_password
        wrapped = f"{as_root(command, ('sudo', '-H'), password is not None)}; echo {_STATUS}$?"
        lines = [*([] if password is None else [password]), stdin.decode()]
        try:
            self.host.connect(reason="for gpuwright", show_errors=False, raise_exceptions=True)
            _, output = self.host.run_shell_command(wrapped, _stdin=lines)
        except (ConnectError, OSError, SSHException) as error:
            raise UnreachableError(f"{self.host.name}: not reached: {error}") from None
        text, found, status = output.stdout.rpartition(_STATUS)
        if not found:
            raise UnreachableError(f"{self.host.name}: the connection closed.")
        return Output(int(status), text, output.stderr)

    def upload(self, source: Path, destination: str) -> None:
        try:
            done = self.host.put_file(str(source), destination, **self._as_root)
        except (OSError, SSHException) as error:
            raise GpuwrightError(f"{self.host.name}: {error}") from None
        if not done:
            raise GpuwrightError(f"{self.host.name}: cannot upload to {destination}.")

    def install(self, pins: Sequence[str], manager: str = "apt", replacing: bool = False) -> None:
        if manager == "dnf":
            options = f"--setopt=install_weak_deps=False{' --allowerasing' * replacing}"
            self._packages(manager, packages=list(pins), extra_install_args=options)
            return
        options = _WAIT_FOR_LOCK if replacing else f"--no-remove {_WAIT_FOR_LOCK}"
        self._packages(
            manager,
            packages=list(pins),
            no_recommends=True,
            allow_downgrades=True,
            extra_install_args=options,
        )

    def purge(self, packages: Sequence[str], manager: str = "apt") -> None:
        options: dict[str, Any] = {"extra_uninstall_args": "--noautoremove"}
        if manager == "apt":
            options = {"purge": True, "extra_uninstall_args": _WAIT_FOR_LOCK}
        self._packages(manager, packages=list(packages), present=False, **options)

    def reconnect(self) -> None:
        with contextlib.suppress(OSError, SSHException):
            self.host.disconnect()

    def _packages(self, manager: str, **arguments: Any) -> None:
        """Run the commands that pyinfra's apt or dnf operation generates.

        They run here and not in pyinfra, so that an error can include their output.
        """
        operation = dnf.packages if manager == "dnf" else apt.packages
        try:
            with ctx_state.use(self.host.state), ctx_host.use(self.host):
                commands = list(operation._inner(**arguments))
        except (PyinfraError, OSError) as error:
            raise GpuwrightError(f"{self.host.name}: cannot read its packages: {error}") from None
        exports = "".join(f"export {name}={value}; " for name, value in APT_ENVIRONMENT.items())
        for command in commands:
            output = self.run(
                exports + (command if isinstance(command, str) else command.get_raw_value()), b""
            )
            if output.code != 0:
                raise GpuwrightError(
                    f"{self.host.name}: {manager} failed:\n{redact(tail(output.out + output.err))}"
                )

    @property
    def _sudo_password(self) -> str | None:
        password = self.host.data.get("_sudo_password") or self.host.state.config.SUDO_PASSWORD
        return str(password) if password else None

    @property
    def _as_root(self) -> dict[str, Any]:
        return {"_sudo": True, "_sudo_password": self._sudo_password or ""}
