"""Runs commands on the host that an Ansible task is connected to."""

import contextlib
import re
import shlex
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ansible.errors import AnsibleConnectionFailure, AnsibleError
from ansible.module_utils import basic

from gpuwright.controller.clients.remote import APT_ENVIRONMENT, APT_LOCK_SECONDS, Output, Remote
from gpuwright.controller.config.inventory.model import python_of
from gpuwright.host.system import tail
from gpuwright.shared.errors import GpuwrightError, UnreachableError
from gpuwright.shared.redact import redact

_PART_BYTES = 64 << 20


class AnsibleShell:
    """A shell that uses Ansible's own connection and become plugins, so all their options apply."""

    def __init__(self, name: str, action: Any, task_vars: dict[str, Any]) -> None:
        self._name, self._action, self._task_vars = name, action, task_vars
        self._lock = threading.Lock()  # A connection keeps the state of one command at a time.
        if (become := action._connection.become) and become.name == "sudo":
            _accept_sudo_rs(become)

    def run(self, command: str, stdin: bytes) -> Output:
        try:
            with self._lock:
                result = self._action._low_level_execute_command(command, sudoable=True, in_data=stdin)
        except AnsibleConnectionFailure as error:
            raise UnreachableError(f"{self._name}: not reached: {error}") from None
        except AnsibleError as error:
            raise GpuwrightError(f"{self._name}: {error}") from None
        return Output(result["rc"], result["stdout"], result["stderr"])

    def upload(self, source: Path, destination: str) -> None:
        """Upload a file in parts. Each fork holds its input in memory, and an image can be several GB."""
        with source.open("rb") as file:
            for number, part in enumerate(iter(lambda: file.read(_PART_BYTES), b"")):
                output = self.run(f"cat {'>>' if number else '>'} {shlex.quote(destination)}", part)
                if output.code != 0:
                    raise GpuwrightError(f"{self._name}: cannot write {destination}: {output.err.strip()}")

    def install(self, pins: Sequence[str], manager: str = "apt", replacing: bool = False) -> None:
        if not self._runs_modules():
            self._remote.call("install", {"pins": pins, "replacing": replacing})
            return
        options = {"install_recommends": False, "fail_on_autoremove": not replacing}
        if manager == "dnf":
            options = {"install_weak_deps": False, "allowerasing": replacing}
        self._packages(manager, name=list(pins), allow_downgrade=True, **options)

    def purge(self, packages: Sequence[str], manager: str = "apt") -> None:
        if not self._runs_modules():
            self._remote.call("purge", {"names": packages})
            return
        self._packages(
            manager, name=list(packages), state="absent", **({"purge": True} if manager == "apt" else {})
        )

    def reconnect(self) -> None:
        with self._lock, contextlib.suppress(AnsibleError):
            self._action._connection.reset()

    @property
    def _remote(self) -> Remote:
        named = self._action._templar.template(self._task_vars.get("ansible_python_interpreter", "auto"))
        return Remote(self._name, self, python_of({"ansible_python_interpreter": named}))

    def _runs_modules(self) -> bool:
        """Tell whether Ansible's apt and dnf modules can run on the host.

        They need the system's own Python, whichever one the inventory names. That of RHEL 8 is too old for
        every ansible-core that we support, and that of Ubuntu 20.04 for the newer ones.
        """
        return bool(tuple(self._remote.call("system_python", {})["version"]) >= basic._PY_MIN)

    def _packages(self, manager: str, **arguments: Any) -> None:
        task = self._action._task
        task.environment = [*(task.environment or ()), APT_ENVIRONMENT]
        result = self._action._execute_module(
            f"ansible.builtin.{manager}",
            {**arguments, "lock_timeout": APT_LOCK_SECONDS},
            task_vars=self._task_vars,
        )
        if result.get("failed"):
            said = "\n".join([str(result.get("msg")), *map(str, result.get("failures", ()))])
            raise GpuwrightError(f"{self._name}: {manager} failed:\n{redact(tail(said))}")


def _accept_sudo_rs(become: Any) -> None:
    """Make the sudo plugin recognise sudo-rs's bracketed prompt, which ansible-core 2.19 does not."""

    def is_prompt(output: bytes) -> bool:
        prompt = re.escape(become.prompt.encode())
        return bool(prompt and re.search(rb"(?m)^\s*(?:\[sudo: )?" + prompt, output))

    become.check_password_prompt = is_prompt
