"""The `workspace` commands for a person who has signed in to a portal."""

import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from gpuwright.cli import login
from gpuwright.cli.pod_options import Call, busy
from gpuwright.controller.tunnel import logins
from gpuwright.shared import progress
from gpuwright.shared.errors import GpuwrightError
from gpuwright.shared.portal_client import NeedsConsentError, PortalClient, parsed
from gpuwright.shared.workspaces.kinds import KINDS
from gpuwright.shared.workspaces.status import Status

# How long to wait for room, and for a start in all.
_ROOM_SECONDS, _START_SECONDS = 90, 1800


def statuses(portal: PortalClient) -> list[Status]:
    return [parsed(Status, one) for one in portal.call("GET", "/workspaces", all="")["workspaces"]]


class Remote:
    def __init__(self, call: Call, portal: PortalClient, name: str) -> None:
        self._call, self._portal, self._name, self._path = call, portal, name, f"/workspaces/{name}"

    def change(
        self, method: str, path: str, body: Mapping[str, Any] | None = None, wait: bool = False
    ) -> None:
        """Make one request, wait for a start if there is one, and print the state."""
        name = self._name
        with busy(f"Changing {name}", f"{name} may be changed. `gpuwright workspace list` shows its state."):
            answer = self._portal.call(
                method, path if path.startswith("/") else f"{self._path}/{path}".rstrip("/"), body
            )
            status = parsed(Status, answer)
            if wait and status.state != "stopped":
                status = self._until_running()
        more = {
            "running": f" To reach it: gpuwright workspace connect {name}",
            "deleted": " Its home stays." * bool(status.user),
        }
        self._call.report(lambda: asdict(status), f"{name} is {status.state}.{more.get(status.state, '')}")

    def update(self, keys: Mapping[str, Any], may_restart: Callable[[], bool], wait: bool) -> None:
        try:
            self.change("PATCH", "", keys, wait)
        except NeedsConsentError:
            if not may_restart():
                raise GpuwrightError("Nothing was changed.") from None
            self.change("PATCH", "", {**keys, "restart": True}, wait)

    def _status(self) -> Status:
        return parsed(Status, self._portal.call("GET", self._path))

    def _until_running(self) -> Status:
        began = moved = time.monotonic()
        while (status := self._status()).state != "running":
            now = time.monotonic()
            moved = moved if status.state == "waiting" else now
            if (
                status.state not in ("starting", "waiting")
                or now - moved > _ROOM_SECONDS
                or now - began > _START_SECONDS
            ):
                in_line = " It stays in line, and starts when there is room." * (status.state == "waiting")
                raise GpuwrightError(
                    f"The workspace {self._name} is {status.state}: {status.detail}{in_line}"
                )
            progress.waiting_for(status.detail)
            time.sleep(1)
        return status

    def connect(self, command: Sequence[str] | None, identity: Path | None, terminal: bool) -> int:
        """Print the workspace's link or SSH configuration, or run a command in it."""
        name, status = self._name, self._status()
        about = {"name": name, "kind": status.kind}
        if not (command or (status.kind and KINDS[status.kind].uses_ssh)):
            url = f"{self._portal.url}{self._path}/open"
            self._call.report(lambda: {**about, "url": url}, url)
            return 0
        ssh = self._portal.call("GET", "/me")["ssh"]
        known = login.folder() / "known_hosts"
        known.write_text(f"{logins.PORTAL_ALIAS} {ssh['host_key']}\n")
        way = logins.through_portal(name, ssh["host"], ssh["port"], known, identity)
        if not command:
            self._call.report(
                lambda: {**about, "host": name, "ssh_config": way.config()}, way.config().rstrip()
            )
            return 0
        if (code := subprocess.call(way.argv(command, terminal))) == logins.SSH_FAILED:
            print(f"If your key was refused, add it at {self._portal.url}/account.", file=sys.stderr)
        return code
