"""The lab, for tests, the demo and the command line."""

import contextlib
import fcntl
import os
import shlex
import subprocess
from collections.abc import Iterator
from pathlib import Path

from pydantic import ValidationError

from gpuwright.lab import access, cluster, requirements, services, startup, teardown
from gpuwright.lab.machine import Machine
from gpuwright.lab.nvidia import cards
from gpuwright.lab.nvidia.cuda import CudaFault
from gpuwright.lab.spec import LabSpec
from gpuwright.lab.state import (
    PASSWORD_USER,
    REGISTRY,
    USER,
    State,
)
from gpuwright.lab.system import Progress, run
from gpuwright.shared.errors import GpuwrightError, InputError

_DEFAULT_SPEC = LabSpec()


class Lab:
    """The lab in a directory. Any number of Lab objects, in any process, can refer to the same lab."""

    user = USER
    password_user = PASSWORD_USER
    # The registry's name inside the lab.
    registry = REGISTRY

    def __init__(self, directory: Path | None = None) -> None:
        cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "gpuwright/lab")
        self.directory = (
            Path(directory or os.environ.get("GPUWRIGHT_LAB_DIR") or cache).expanduser().resolve()
        )

    def up(
        self, spec: LabSpec = _DEFAULT_SPEC, fresh: bool = False, progress: Progress = lambda message: None
    ) -> bool:
        """Start an unprovisioned lab and return True.

        If a lab is already up and ``fresh`` is not set, keep it and return False.
        """
        requirements.need_root()
        requirements.need_programs()
        with self._exclusive():
            if self.is_up() and not fresh:
                differs = "" if self.spec == spec else ", though not the one asked for"
                progress(f"A lab is already up{differs}. Keeping it; --fresh replaces it.")
                return False
            teardown.remove(self.directory)
            try:
                startup.start(self.directory, spec, progress)
            except BaseException:
                teardown.remove(self.directory)
                raise
        return True

    def down(self) -> None:
        """Remove the lab, or what a crash left of it. Cached builds stay."""
        requirements.need_root()
        with self._exclusive():
            teardown.remove(self.directory)

    def is_up(self) -> bool:
        try:
            state = State.load(self.directory)
        except (OSError, ValidationError, InputError):  # Another version may have written the record.
            return False
        return state.ready and services.running(state)

    @property
    def spec(self) -> LabSpec:
        return self._state.spec

    @property
    def inventory(self) -> Path:
        return self._state.run / "inventory/hosts.yml"

    @property
    def kubeconfig(self) -> Path:
        """The administrator's kubeconfig, for use on this machine."""
        return cluster.kubeconfig(self._state)

    @property
    def kubectl_path(self) -> Path:
        return cluster.kubectl_path(self._state)

    @property
    def sudo_password(self) -> str:
        """The password of :attr:`password_user`."""
        return self._state.sudo_password

    def address(self, host: str) -> str:
        """Return a host's address inside the lab. This machine cannot reach the host at that address."""
        return self._state.address(host)

    def ssh_command(self, host: str, *command: str) -> list[str]:
        return access.ssh_command(self._state, host, *command)

    def ssh(
        self, host: str, command: str, *, stdin: bytes | None = None, check: bool = True
    ) -> subprocess.CompletedProcess[str]:
        """Run a shell command over SSH as :attr:`user`, who has sudo without a password."""
        return run(*self.ssh_command(host, command), stdin=stdin, check=check)

    def kubectl_command(self, *arguments: str) -> list[str]:
        return cluster.kubectl_command(self._state, *arguments)

    def kubectl(
        self, *arguments: str, stdin: bytes | str | None = None, check: bool = True
    ) -> subprocess.CompletedProcess[str]:
        data = stdin.encode() if isinstance(stdin, str) else stdin
        return cluster.kubectl(self._state, *arguments, stdin=data, check=check)

    def power_off(self, host: str) -> None:
        """Cut a host's power. Its disk stays."""
        Machine(self._state, host).power_off()

    def power_on(self, host: str) -> None:
        """Boot a host, and return when its units have started. Its Node and pods follow a little later."""
        Machine(self._state, host).power_on()

    def reboot(self, host: str) -> None:
        self.power_off(host)
        self.power_on(host)

    def set_downloads(self, on: bool) -> None:
        """Turn the package repositories and the registry on or off, for the hosts and for this machine."""
        services.set_downloads(self._state, on)

    @property
    def download_addresses(self) -> tuple[str, str]:
        """The toolkit's repository and the registry, as this machine reaches them."""
        state = self._state
        return f"127.0.0.1:{state.repository_port}", f"127.0.0.1:{state.registry_port}"

    @property
    def bare_repository_address(self) -> str | None:
        """The repository of Kubernetes and containerd for bare hosts, as this machine reaches it."""
        port = self._state.bare_repository_port
        return f"127.0.0.1:{port}" if port else None

    def offer_kubernetes(self, version: str) -> Path:
        """Put another version's images into the registry, and return the folder with its kubeadm."""
        with self._exclusive():
            return startup.offer_kubernetes(self._state, version)

    def set_driver_fault(self, host: str, kind: str | None) -> None:
        """Break a host's driver with a :class:`DriverFault` or a :class:`CudaFault`, or fix it with None."""
        machine = Machine(self._state, host)
        kinds = [*cards.DriverFault, *CudaFault]
        if kind is not None and kind not in kinds:
            raise InputError(f"{kind!r} is not a driver fault. Use one of {', '.join(kinds)}.")
        if not machine.spec.cards:
            raise InputError(f"{host} has no card, and so no driver.")
        machine.execute(f"echo {shlex.quote(kind or '')} >/{cards.STATE}/fault")

    @property
    def _state(self) -> State:
        requirements.need_root()
        if not self.is_up():
            raise GpuwrightError("No lab is up. Start one with `gpuwright lab up`.")
        return State.load(self.directory)

    @contextlib.contextmanager
    def _exclusive(self) -> Iterator[None]:
        """Lock the lab's directory, and set the umask that the hosts' files need."""
        try:
            # Closed to other users, as it holds setuid programs that get no updates.
            (self.directory / "cache").mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"{self.directory} cannot hold the lab: {error.strerror}.") from error
        with (self.directory / "lock").open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise GpuwrightError("Another `lab up` or `lab down` is running. Wait for it.") from None
            previous = os.umask(0o022)
            try:
                yield
            finally:
                os.umask(previous)
