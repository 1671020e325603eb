"""Runs pyinfra through its API, in our own process and on our connections."""

import logging
from collections.abc import Mapping, Sequence
from functools import partial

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
from gpuwright.controller.planning.step import Step
from gpuwright.shared.errors import GpuwrightError


class Embedded:
    def __init__(self, loaded: Loaded, connections: Mapping[str, Connection]) -> None:
        logger.addHandler(logging.NullHandler())  # The command reports progress and errors itself.
        self._connections = connections
        self._hosts = Inventory.empty()
        for name, data, _ in hosts_of(loaded):
            self._hosts.host_data[name] = data
            self._hosts.hosts[name] = Host(name, self._hosts, [], OpenSSHConnector)
        self._selected = [self._hosts.hosts[name] for name in loaded.inventory.selected_entries]
        self._new_state()

    def _new_state(self) -> State:
        config = Config(PARALLEL=parallel.WIDTH)
        state = State(self._hosts, config, check_for_changes=False, initial_limit=self._selected)
        for host in self._hosts:  # A state gives each host a new connector.
            assert isinstance(host.connector, OpenSSHConnector)
            host.connector.share(self._connections[host.name])
            host.op_hash_order = []
        return state

    def shell(self, name: str) -> PyinfraShell:
        return PyinfraShell(self._hosts.hosts[name])

    def run(self, converger: Converger, steps: Sequence[Step]) -> None:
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
