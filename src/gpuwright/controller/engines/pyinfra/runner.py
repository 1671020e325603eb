"""Runs pyinfra through its API, for the `gpuwright` command."""

import logging
from collections.abc import Sequence
from functools import partial
from typing import Self

from pyinfra import logger
from pyinfra.api import Config, Inventory, State
from pyinfra.api.connect import connect_all
from pyinfra.api.exceptions import PyinfraError
from pyinfra.api.host import Host
from pyinfra.api.operation import add_op
from pyinfra.api.operations import run_ops

from gpuwright.controller.config.inventory.reader import Loaded
from gpuwright.controller.engines.pyinfra import operations
from gpuwright.controller.engines.pyinfra.connector import OpenSSHConnector, hosts_of
from gpuwright.controller.engines.pyinfra.openssh import Connection
from gpuwright.controller.engines.pyinfra.shell import PyinfraShell
from gpuwright.controller.execute import parallel
from gpuwright.controller.execute.converge import Converger
from gpuwright.controller.execute.fleet import Fleet
from gpuwright.controller.planning.step import Step
from gpuwright.shared.errors import GpuwrightError


class Runner:
    """A context manager that holds the connections to an inventory's hosts."""

    def __init__(self, loaded: Loaded) -> None:
        logger.addHandler(logging.NullHandler())  # The command reports progress and errors itself.
        self._hosts = Inventory.empty()
        for name, data, _ in hosts_of(loaded):
            self._hosts.host_data[name] = data
            self._hosts.hosts[name] = Host(name, self._hosts, [], OpenSSHConnector)
        self._selected = [self._hosts.hosts[name] for name in loaded.inventory.selected_entries]
        self._new_state()
        self.fleet = Fleet(loaded.inventory, lambda name: PyinfraShell(self._hosts.hosts[name]))

    def _new_state(self) -> State:
        connectors = {host: host.connector for host in self._hosts if hasattr(host, "connector")}
        config = Config(PARALLEL=parallel.WIDTH)
        state = State(self._hosts, config, check_for_changes=False, initial_limit=self._selected)
        for host, connector in connectors.items():  # A new state would otherwise reconnect.
            host.connector, host.op_hash_order = connector, []
        return state

    def connection(self, name: str) -> Connection:
        connector = self._hosts.hosts[name].connector
        assert isinstance(connector, OpenSSHConnector)
        return connector.connection

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        parallel.each(self._hosts, lambda host: host.connector.disconnect())

    def run(self, converger: Converger, steps: Sequence[Step]) -> None:
        """Run the steps in order, until one fails on more hosts than the budget allows."""
        session, state = operations.Session(converger), self._new_state()
        connect_all(state)
        for step in steps:
            operations.queue(session, step, partial(add_op, state))
        try:
            run_ops(state)
        except PyinfraError as error:
            session.error = session.error or GpuwrightError(f"pyinfra stopped: {error}")
        except KeyboardInterrupt:
            session.converger.stop()
            raise
        finally:
            session.converger.unlock_all()
        if session.error:
            raise session.error
