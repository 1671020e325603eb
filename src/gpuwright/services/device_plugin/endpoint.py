"""The gRPC methods that the kubelet calls on the device plugin."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, TypeAlias

import grpc

from gpuwright.services.common.discovery import Discovery
from gpuwright.services.device_plugin import wire
from gpuwright.services.device_plugin.admission import Admission
from gpuwright.services.device_plugin.devices import Devices
from gpuwright.shared import names
from gpuwright.shared.errors import GpuwrightError
from gpuwright.shared.gpu.requests import CARD_UNITS, CONTAINER_UNITS, POD_UNITS

log = logging.getLogger(__name__)

_Context: TypeAlias = "grpc.aio.ServicerContext[Any, Any]"

OPTIONS = {"get_preferred_allocation_available": True}


class Endpoint:
    def __init__(
        self, discovery: Discovery, devices: Devices, admission: Admission, on_grant: Callable[[], None]
    ) -> None:
        self._discovery, self._devices = discovery, devices
        self._admission, self._on_grant = admission, on_grant
        self._streams = 0
        # Set while the kubelet follows the list of devices.
        self.attached = asyncio.Event()

    def handler(self) -> grpc.GenericRpcHandler:
        return wire.handler(
            {
                "GetDevicePluginOptions": self._options,
                "ListAndWatch": self._list_and_watch,
                "GetPreferredAllocation": self._prefer,
                "Allocate": self._allocate,
            }
        )

    async def _options(self, request: Any, context: _Context) -> dict[str, Any]:
        return OPTIONS

    async def _list_and_watch(self, request: Any, context: _Context) -> None:
        self._streams += 1
        self.attached.set()
        try:
            while True:
                changed = self._devices.changed
                devices = [
                    {"id": device_id, "health": "Healthy" if healthy else "Unhealthy"}
                    for device_id, healthy in self._devices.health.items()
                ]
                await context.write({"devices": devices})
                await changed.wait()
        finally:
            self._streams -= 1
            if not self._streams:
                self.attached.clear()

    async def _prefer(self, request: Any, context: _Context) -> dict[str, Any]:
        try:
            return {"containers": [{"ids": await self._choose(offer)} for offer in request.containers]}
        except GpuwrightError as error:
            await _refuse(context, error)

    async def _choose(self, offer: Any) -> list[str]:
        free = self._devices.grantable(set(offer.available) - set(offer.must_include))
        return await self._admission.prefer(free, offer.must_include, offer.size)

    async def _allocate(self, request: Any, context: _Context) -> dict[str, Any]:
        try:
            return {"containers": [self._allocation(container.ids) for container in request.containers]}
        except GpuwrightError as error:
            await _refuse(context, error)

    def _allocation(self, ids: Sequence[str]) -> dict[str, Any]:
        uuid, share = self._admission.grant(ids)
        card = self._discovery.cards.get(uuid) or self._discovery.withheld.get(uuid)
        if card is None or not card.healthy:
            raise GpuwrightError(f"GPU {uuid} {card.problem if card else 'does not answer'}")
        self._on_grant()
        variables = {
            "NVIDIA_VISIBLE_DEVICES": card.uuid,
            names.CARD_INDEX: card.index,
            CARD_UNITS: card.units,
            POD_UNITS: share.units if share else len(ids),
            CONTAINER_UNITS: len(ids),
            names.CONTAINER_MIB: len(ids) * card.unit_mib,
        }
        return {
            "envs": [{"key": name, "value": str(value)} for name, value in variables.items()],
            # The runtime tells systemd about these. A reload revokes what only NVIDIA's hook has granted.
            "devices": [
                {"container_path": path, "host_path": path, "permissions": "rw"}
                for path in self._discovery.device_nodes(uuid)
            ],
        }


async def _refuse(context: _Context, error: GpuwrightError) -> NoReturn:
    """Fail the pod's admission. The kubelet puts the message in the pod's status."""
    log.warning("refused a container: %s", error)
    await context.abort(grpc.StatusCode.FAILED_PRECONDITION, str(error))
