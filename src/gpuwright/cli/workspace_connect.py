"""`workspace connect`: open a tunnel to a workspace, or run a command in it."""

import contextlib
import json
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote

from gpuwright.controller.engines.pyinfra.runner import Runner
from gpuwright.controller.tunnel import forwarding, logins
from gpuwright.shared.errors import GpuwrightError, InputError
from gpuwright.shared.workspaces.manager import Manager


class Connection:
    def __init__(self, manager: Manager, runner: Runner, name: str, port: int, identity: Path | None) -> None:
        self._manager, self._name, self._identity = manager, name, identity
        self._blueprint, parts = manager.find(name)
        self._port = forwarding.free_port(port)
        self._routes = list(
            forwarding.forwarders(runner, forwarding.Endpoint.of_service(parts["Service"]), self._port)
        )

    def _require_running(self) -> None:
        for status in self._manager.statuses(self._name):
            if status.state == "stopped":
                raise GpuwrightError(
                    f"The workspace {self._name} is stopped. Run `gpuwright workspace start {self._name}`."
                )
            if status.state != "running":
                raise GpuwrightError(f"The workspace {self._name} is {status.state}: {status.detail}")

    def _login(self) -> logins.SshLogin:
        return logins.prepare(self._blueprint, self._manager.token(self._name), self._port, self._identity)

    def run(self, command: Sequence[str], terminal: bool) -> int:
        """Run a command in the workspace over SSH, and return its exit status."""
        if not (kind := self._blueprint.kind).uses_ssh:
            raise InputError(
                f"{self._name} is a {kind.name} workspace. Only an ssh workspace can run a command."
            )
        self._require_running()
        argv = self._login().argv(command, terminal)
        with forwarding.opened(self._routes, self._port):
            code = subprocess.call(argv)
        if code == logins.SSH_FAILED:
            print("If the key was refused, pass the private key with --identity.", file=sys.stderr)
        return code

    def _login_details(self) -> tuple[dict[str, object], str]:
        """Return the URL or the SSH configuration, both as JSON fields and as text."""
        kind, url = self._blueprint.kind, f"http://{forwarding.LOOPBACK}:{self._port}/"
        if kind.uses_ssh:
            login = self._login()
            return {"host": login.host, "ssh_config": login.config()}, login.config().rstrip()
        token = self._manager.token(self._name)
        if kind.login == "token":
            url += kind.login_path.format(token=quote(token))
            return {"url": url}, url
        return {"url": url, "password": token}, f"{url}\nPassword: {token}"

    def hold_open(self, as_json: bool) -> int:
        for status in self._manager.statuses(self._name):
            print(
                *(f"gpuwright: {notice}\n" for notice in status.notices[-3:]), sep="", end="", file=sys.stderr
            )
        self._require_running()
        fields, text = self._login_details()
        about = {"name": self._name, "kind": self._blueprint.spec.kind, "port": self._port, **fields}
        announced = False
        with contextlib.suppress(KeyboardInterrupt):
            while True:
                with forwarding.opened(self._routes, self._port) as until_broken:
                    if not announced:
                        print(json.dumps(about) if as_json else text, flush=True)
                        print("The tunnel is open until you press Ctrl-C.", file=sys.stderr)
                        announced = True
                    until_broken()
                time.sleep(1)
                self._require_running()
        return 0
