"""How a job reaches its machine: over SSH, and by running gpuwright itself."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from gpuwright.controller.clients import processes
from gpuwright.controller.config.inventory.reader import Loaded
from gpuwright.controller.engines.pyinfra.openssh import Connection
from gpuwright.controller.engines.pyinfra.runner import Runner
from gpuwright.controller.planning.survey import Machine
from gpuwright.shared.errors import UnreachableError

_PROBE_SECONDS = 30


@dataclass(frozen=True)
class OverSSH:
    """Access over SSH. Each check opens a new connection, because an old one hangs after a power-off."""

    loaded: Loaded
    # The options that give a child process the same inventory.
    options: Sequence[str]

    def system_state(self, host: str) -> str:
        connection = Connection(host, self.loaded.logins[host])
        try:
            return connection.run("systemctl is-system-running", timeout=_PROBE_SECONDS)[1].decode().strip()
        except TimeoutError:
            raise UnreachableError(f"{host}: not reached in {_PROBE_SECONDS} s.") from None
        finally:
            connection.close()

    def machine(self, host: str) -> Machine:
        with Runner(self.loaded) as runner:
            return runner.fleet.machine(host)

    def gpuwright(
        self, arguments: Sequence[str], seconds: float, watch: Callable[[], None]
    ) -> tuple[int, str]:
        return processes.run(
            [sys.executable, "-P", "-m", "gpuwright", *arguments, *self.options], seconds, watch
        )
