"""The gateway's list of kernels, and its watch over those that run."""

from __future__ import annotations

import json
import os
import uuid
from datetime import datetime, timezone
from typing import Any

from enterprise_gateway.services.kernels.handlers import ZMQChannelsHandler
from enterprise_gateway.services.kernels.remotemanager import RemoteMappingKernelManager
from jupyter_client.kernelspec import KernelSpecManager, NoSuchKernel
from jupyter_client.session import Session
from jupyter_server.services.kernels.handlers import KernelActionHandler  # type: ignore[import-not-found]
from tornado.web import authenticated

from . import cluster

KERNELS = os.path.join(os.path.dirname(os.path.dirname(__file__)), "kernels")


class OwnKernelSpecs(KernelSpecManager):  # type: ignore[misc]
    """Only our kernels. The image's own python3 kernel would run beside the gateway's credentials."""

    def find_kernel_specs(self) -> dict[str, str]:
        return {name: os.path.join(KERNELS, name) for name in os.listdir(KERNELS)}

    def get_kernel_spec(self, kernel_name: str) -> Any:
        folders = self.find_kernel_specs()
        if kernel_name not in folders:
            raise NoSuchKernel(kernel_name)
        return self.kernel_spec_class.from_resource_dir(folders[kernel_name])


class Kernels(RemoteMappingKernelManager):  # type: ignore[misc]
    def __init__(self, **kwargs: Any) -> None:
        """After a crash the gateway is back in the same pod, and knows nothing of the kernels that it had."""
        super().__init__(**kwargs)
        for pod in cluster.pods(f"{cluster.GATEWAY_LABEL}={os.environ['POD_UID']}"):
            cluster.delete_pod(pod.metadata.name)

    def new_kernel_id(self, **kwargs: Any) -> str:
        """The stock gateway takes it from the client's KERNEL_ID, and it names and labels the pod."""
        return str(uuid.uuid4())

    def forget(self, kernel_id: str) -> None:
        """Drop a kernel whose restart failed. The stock gateway lists it for ever, and cannot delete it."""
        if kernel_id in self:
            self.stop_watching_activity(kernel_id)
            self._kernel_connections.pop(kernel_id, None)
            self.remove_kernel(kernel_id)

    def start_watching_activity(self, kernel_id: str) -> None:
        """The stock watch takes a kernel for idle once it answers a reloaded page, even in mid-cell."""
        super().start_watching_activity(kernel_id)
        kernel = self._kernels[kernel_id]
        session, in_cell = Session(config=kernel.session.config, key=kernel.session.key), False

        def record(frames: list[bytes]) -> None:
            nonlocal in_cell
            self.last_kernel_activity = kernel.last_activity = datetime.now(timezone.utc)  # noqa: UP017
            message = session.deserialize(session.feed_identities(frames)[1])
            if message["header"]["msg_type"] != "status":
                return
            state, cause = message["content"]["execution_state"], message["parent_header"]
            if cause.get("msg_type") == "execute_request":
                in_cell = state == "busy"
            kernel.execution_state = "busy" if in_cell else state

        kernel._activity_stream.on_recv(record)


def _never_wait_for_an_abandoned_connection() -> None:
    """Chromium abandons its first WebSocket to a notebook server at once, and opens a second one.

    The server passes both on, under one session. The stock gateway then has the second wait for the end of
    the first, which never comes if that was still opening: the notebook stays without its kernel.
    """
    register, open_stock = ZMQChannelsHandler._register_session, ZMQChannelsHandler.open

    async def register_apart(self: Any) -> None:
        if earlier := self._open_sessions.get(f"{self.kernel_id}:{self.session.session}"):
            earlier.abandoned = True
            earlier.close()
            self.session.session = str(uuid.uuid4())
        await register(self)

    def open_unless_abandoned(self: Any, kernel_id: str) -> Any:
        opening = open_stock(self, kernel_id)
        if getattr(self, "abandoned", False):
            self.close()
        return opening

    ZMQChannelsHandler._register_session, ZMQChannelsHandler.open = register_apart, open_unless_abandoned


def _say_why_a_restart_failed() -> None:
    """The stock handler answers every failure with "Exception restarting kernel", also a full quota."""
    post_stock = KernelActionHandler.post

    async def post(self: Any, kernel_id: str, action: str) -> None:
        if action != "restart":
            await post_stock(self, kernel_id, action)
            return
        await self.kernel_manager.restart_kernel(kernel_id)
        self.finish(json.dumps(self.kernel_manager.kernel_model(kernel_id)))

    KernelActionHandler.post = authenticated(post)


_never_wait_for_an_abandoned_connection()
_say_why_a_restart_failed()
