"""The pyinfra connector ``@gpuwright/PATH``: an Ansible inventory's hosts, over OpenSSH."""

import io
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import gevent
from pyinfra.api.exceptions import InventoryError
from pyinfra.api.output import echo
from pyinfra.api.util import get_file_io
from pyinfra.connectors.base import BaseConnector
from pyinfra.connectors.util import (
    CommandOutput,
    OutputLine,
    extract_control_arguments,
    make_unix_command,
    write_stdin,
)

from gpuwright.shared.errors import GpuwrightError, UnreachableError

if TYPE_CHECKING:
    from gpuwright.controller.config.inventory.reader import Loaded
    from gpuwright.controller.engines.pyinfra.openssh import Connection

LOGIN_KEY = "_gpuwright_login"
_SUDO_ARGUMENTS = ("_sudo", "_sudo_user", "_sudo_password", "_use_sudo_login", "_preserve_sudo_env")


def hosts_of(loaded: "Loaded") -> Iterator[tuple[str, dict[str, Any], list[str]]]:
    """Yield each host's name, data and groups. The login is an object, so debug output does not show it."""
    for name, variables in loaded.variables.items():
        data = {key: value for key, value in variables.items() if key.startswith("gpuwright_")}
        data |= {
            LOGIN_KEY: loaded.logins[name],
            "ansible_python_interpreter": loaded.inventory.entries[name].python,
        }
        yield name, data, [group for group, members in loaded.groups.items() if name in members]


class OpenSSHConnector(BaseConnector):
    """A pyinfra connector that uses OpenSSH.

    pyinfra loads every connector at each start, so the slow imports are delayed until this one is used.
    """

    handles_execution = True
    _connection: "Connection | None" = None

    @staticmethod
    def make_names_data(name: str | None) -> Iterator[tuple[str, dict[str, Any], list[str]]]:
        # On import, Ansible causes a socket error on purpose. Stop gevent from printing it.
        hub = gevent.get_hub()
        stream, hub.exception_stream = hub.exception_stream, None
        try:
            from gpuwright.controller.config.inventory import reader
        finally:
            hub.exception_stream = stream

        try:
            yield from hosts_of(reader.load([name] if name else []))
        except GpuwrightError as error:
            raise InventoryError(str(error)) from None

    @property
    def connection(self) -> "Connection":
        from gpuwright.controller.engines.pyinfra.openssh import Connection

        if self._connection is None:
            self._connection = Connection(self.host.name, self.host.data.get(LOGIN_KEY))
        return self._connection

    def share(self, connection: "Connection") -> None:
        """Use a connection that the caller holds, and closes."""
        self._connection = connection

    def disconnect(self) -> None:
        if self._connection is not None:
            self._connection.close()

    def _run(
        self, command: str, stdin: bytes | IO[bytes], arguments: dict[str, Any]
    ) -> tuple[int, bytes, bytes]:
        sudo = {key: arguments.pop(key, None) for key in _SUDO_ARGUMENTS}
        if sudo["_sudo"] and sudo["_sudo_user"]:
            command = shlex.join(["sudo", "-H", "-u", sudo["_sudo_user"], "sh", "-c", command])
        try:
            return self.connection.run(
                command,
                stdin,
                root=bool(sudo["_sudo"]),
                sudo_password=sudo["_sudo_password"],
                timeout=arguments.get("_timeout"),
            )
        except UnreachableError as error:
            raise ConnectionError(str(error)) from None  # pyinfra fails the host on an OSError.

    def run_shell_command(
        self, command: Any, print_output: bool = False, print_input: bool = False, **arguments: Any
    ) -> tuple[bool, CommandOutput]:
        rest: Any = {key: value for key, value in arguments.items() if key not in _SUDO_ARGUMENTS}
        control = extract_control_arguments(rest)
        wrapped, stdin = make_unix_command(command, **rest), _UnclosableBuffer()
        if control.get("_stdin"):
            write_stdin(control["_stdin"], stdin)
        if print_input:
            echo(f"{self.host.print_prefix}>>> {wrapped}", err=True)
        code, out, err = self._run(wrapped.get_raw_value(), stdin.getvalue(), arguments)
        lines = [
            OutputLine(stream, line)
            for stream, data in (("stdout", out), ("stderr", err))
            for line in data.decode(errors="replace").splitlines()
        ]
        for line in lines if print_output else ():
            echo(f"{self.host.print_prefix}{line.line}", err=True)
        return code in (control.get("_success_exit_codes") or [0]), CommandOutput(lines)

    def put_file(self, filename_or_io: Any, remote_filename: str, *_: Any, **arguments: Any) -> bool:
        with get_file_io(filename_or_io) as source:
            content = source if isinstance(filename_or_io, str | Path) else source.read()
            stdin = content.encode() if isinstance(content, str) else content
            code, _out, err = self._run(f"cat > {shlex.quote(remote_filename)}", stdin, arguments)
        if code != 0:
            raise OSError(f"cannot write {remote_filename}: {err.decode(errors='replace').strip()}")
        return True

    def get_file(self, remote_filename: str, filename_or_io: Any, *_: Any, **arguments: Any) -> bool:
        code, out, err = self._run(f"cat {shlex.quote(remote_filename)}", b"", arguments)
        if code != 0:
            raise OSError(f"cannot read {remote_filename}: {err.decode(errors='replace').strip()}")
        with get_file_io(filename_or_io, "wb") as destination:
            destination.write(out)
        return True


class _UnclosableBuffer(io.BytesIO):
    """A buffer that can still be read after pyinfra has closed it."""

    def close(self) -> None:
        pass
