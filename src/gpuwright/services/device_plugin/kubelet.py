"""The device plugin's calls to the kubelet: staying registered, and asking which pod holds which IDs."""

import asyncio
import logging
from collections.abc import Callable
from pathlib import Path

import grpc

from gpuwright.services.device_plugin import wire
from gpuwright.services.device_plugin.endpoint import OPTIONS, Endpoint
from gpuwright.shared import names
from gpuwright.shared.errors import GpuwrightError

log = logging.getLogger(__name__)

SOCKET_NAMES = {names.GPU_MEM: "gpuwright.sock", names.WHOLE_GPU: "gpuwright-whole.sock"}
POLL_SECONDS = 0.5
_ATTACH_SECONDS = 10
# Stands for the pod of IDs that are held by one of two pods with the same name.
NOBODY = ("", "")


class Registration:
    """Serves the endpoint in the kubelet's folder, and registers again when the kubelet disconnects.

    It registers only when ``wanted`` is true.
    """

    def __init__(self, folder: Path, endpoint: Endpoint, wanted: Callable[[], bool]) -> None:
        self._socket, self._kubelet = folder / SOCKET_NAMES[endpoint.resource], folder / "kubelet.sock"
        self._endpoint, self._wanted = endpoint, wanted
        self._problem = f"{endpoint.resource} is not registered with the kubelet yet"

    @property
    def problem(self) -> str:
        return self._problem if self._wanted() else ""

    async def run(self) -> None:
        while True:
            while not self._wanted():
                await asyncio.sleep(POLL_SECONDS / 5)
            try:
                await self._serve()
                problem = "the kubelet has disconnected from the plugin, probably to restart"
            except grpc.aio.AioRpcError as error:
                problem = f"cannot register at {self._kubelet}: {error.details()}"
            except TimeoutError:
                problem = "the kubelet accepted the plugin but did not ask for its devices"
            if problem != self._problem:
                log.warning("%s", problem)
            self._problem = problem
            await asyncio.sleep(POLL_SECONDS)

    async def _serve(self) -> None:
        server = grpc.aio.server(handlers=[self._endpoint.handler()])
        try:
            self._socket.unlink(missing_ok=True)
            server.add_insecure_port(f"unix:{self._socket}")
        except (OSError, RuntimeError) as error:
            raise GpuwrightError(f"cannot listen on {self._socket}: {error}") from error
        await server.start()
        try:
            request = {
                "version": wire.VERSION,
                "endpoint": self._socket.name,
                "resource_name": self._endpoint.resource,
                "options": OPTIONS,
            }
            await wire.call(self._kubelet, "Register", request, _ATTACH_SECONDS)
            async with asyncio.timeout(_ATTACH_SECONDS):
                await self._endpoint.attached.wait()
            log.info("registered %s with the kubelet", self._endpoint.resource)
            self._problem = ""
            # A kubelet that stops ends its stream, and one that starts deletes every socket in the folder.
            while self._endpoint.attached.is_set() and self._socket.exists():
                await asyncio.sleep(POLL_SECONDS)
        finally:
            await server.stop(grace=None)


class PodResources:
    """The kubelet's pod-resources API."""

    def __init__(self, socket: Path) -> None:
        self._socket = socket
        self.problem = "the kubelet's pod-resources API has not answered yet"

    async def holdings(self) -> dict[tuple[str, str], frozenset[str]] | None:
        """Return our device IDs for each of the kubelet's pods, by namespace and name.

        None if the call fails. The pod that is being admitted is listed, and those behind it in the queue are
        not. The IDs of ordinary init containers are left out.
        """
        try:
            listing = await wire.call(self._socket, "List", {}, 2)
        except grpc.aio.AioRpcError as error:
            problem = f"cannot list pod resources at {self._socket}: {error.details()}"
            if problem != self.problem:
                log.warning("%s", problem)
            self.problem = problem
            return None
        self.problem = ""
        holdings: dict[tuple[str, str], frozenset[str]] = {}
        for pod in listing.pods:
            ids = frozenset(
                device_id
                for container in pod.containers
                for devices in container.devices
                if devices.resource_name in SOCKET_NAMES
                for device_id in devices.device_ids
            )
            # There are no UIDs here. While two pods have the same name, it is not known whose IDs these are.
            key = (pod.namespace, pod.name)
            if key in holdings:
                holdings[NOBODY] = holdings.get(NOBODY, frozenset()) | holdings[key] | ids
                ids = frozenset()
            holdings[key] = ids
        return holdings
