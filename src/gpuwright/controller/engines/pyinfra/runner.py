"""The connections to an inventory's hosts, for the `gpuwright` command and the Python API."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self

from gpuwright.controller.clients.remote import Output
from gpuwright.controller.config.inventory.reader import Loaded
from gpuwright.controller.engines.pyinfra.openssh import Connection
from gpuwright.controller.execute import parallel
from gpuwright.controller.execute.converge import Converger
from gpuwright.controller.execute.fleet import Fleet
from gpuwright.controller.planning.step import Step

if TYPE_CHECKING:
    from gpuwright.controller.engines.pyinfra.embedded import Embedded


class Runner:
    """A context manager that holds the connections to an inventory's hosts.

    pyinfra is slow to import and only makes changes, so a run that changes nothing does not load it.
    """

    def __init__(self, loaded: Loaded) -> None:
        self._loaded = loaded
        self._connections = {name: Connection(name, loaded.logins[name]) for name in loaded.variables}
        self._pyinfra: Embedded | None = None
        self._loading = threading.Lock()
        self.fleet = Fleet(loaded.inventory, lambda name: _Shell(self, name))

    def connection(self, name: str) -> Connection:
        return self._connections[name]

    def pyinfra(self) -> "Embedded":
        with self._loading:
            if self._pyinfra is None:
                from gpuwright.controller.engines.pyinfra.embedded import Embedded

                self._pyinfra = Embedded(self._loaded, self._connections)
            return self._pyinfra

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        parallel.each(self._connections.values(), Connection.close)

    def run(self, converger: Converger, steps: Sequence[Step]) -> None:
        """Run the steps in order, until one fails on more hosts than the budget allows."""
        self.pyinfra().run(converger, steps)


@dataclass(frozen=True)
class _Shell:
    """Runs commands on a host's connection, and leaves uploads and packages to pyinfra."""

    runner: Runner
    name: str

    def run(self, command: str, stdin: bytes) -> Output:
        return Output.decoded(*self.runner.connection(self.name).run(command, stdin, root=True))

    def upload(self, source: Path, destination: str) -> None:
        self.runner.pyinfra().shell(self.name).upload(source, destination)

    def install(self, pins: Sequence[str], manager: str = "apt", replacing: bool = False) -> None:
        self.runner.pyinfra().shell(self.name).install(pins, manager, replacing)

    def purge(self, packages: Sequence[str], manager: str = "apt") -> None:
        self.runner.pyinfra().shell(self.name).purge(packages, manager)

    def reconnect(self) -> None:
        self.runner.connection(self.name).close()
