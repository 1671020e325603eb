"""Tells from a starting kernel's pod whether it is worth waiting for."""

from __future__ import annotations

import re
from typing import Any

# With this status, start.sh says that the image has a working launcher of its own.
OWN_LAUNCHER_STATUS = 75


class HasOwnLauncher(Exception):
    """The pod has ended, and is to be started again with the image's own command."""


class CannotStart(Exception):
    def __init__(self, message: str, status: int = 500) -> None:
        super().__init__(message)
        self.status = status


class Startup:
    """Follows one pod from poll to poll. ``config`` is the kernel spec's, and times are in seconds."""

    def __init__(self, config: dict[str, Any], our_launcher: bool, now: float) -> None:
        self._config, self._our_launcher, self._moved = config, our_launcher, now
        # What to tell the user if the start takes too long.
        self.doing = "it is starting"

    def see(self, pod: Any, now: float) -> None:
        """Raise if waiting will not help. A pull may take long, and a broken one is tried again."""
        if pod is None:
            raise CannotStart("The kernel's pod was deleted while it started.")
        status = pod.status
        state = status.container_statuses[0].state if status.container_statuses else None
        if status.phase in ("Failed", "Succeeded"):
            end = state.terminated if state and state.terminated else status
            if self._our_launcher and getattr(end, "exit_code", None) == OWN_LAUNCHER_STATUS:
                raise HasOwnLauncher
            raise CannotStart(f"The kernel ended as it started: {end.reason}: {(end.message or '')[-600:]}")
        obstacle = self._obstacle(pod, state.waiting if state else None)
        if not obstacle:
            self._moved = now
        elif now - self._moved > self._config["patience"]:
            raise obstacle

    def _obstacle(self, pod: Any, waiting: Any) -> CannotStart | None:
        if not pod.spec.node_name:
            conditions = pod.status.conditions or ()
            said = next((one.message for one in conditions if one.type == "PodScheduled"), None)
            self.doing = f"it has no node: {said or 'no scheduler answers'}"
            return CannotStart(
                f"The kernel cannot get {self._config['asks']} now: {said or 'no scheduler answers'}", 503
            )
        if not waiting:
            if pod.status.phase == "Running":
                self.doing = (
                    "its container runs, but no kernel answers. "
                    "If the image's entry point ignores its arguments, give the kernel `entrypoint: false`"
                )
            return None
        if re.search(self._config["hopeless_pull"], f"{waiting.reason}: {waiting.message}"):
            raise CannotStart(f"The kernel cannot get its image: {waiting.message}")
        # Before Kubernetes 1.32, the pause between two pulls does not repeat the cause.
        if waiting.reason != "ImagePullBackOff" or not self.doing.startswith("ErrImagePull"):
            self.doing = ": ".join(filter(None, (waiting.reason, waiting.message)))
        if waiting.reason in ("CreateContainerConfigError", "CreateContainerError"):
            return CannotStart(f"The kernel cannot start: {waiting.message}")
        return None
