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
from gpuwright.services.device_plugin.enforcer import Enforcer
from gpuwright.shared import names
from gpuwright.shared.errors import GpuwrightError
from gpuwright.shared.gpu.cards import SharedCard
from gpuwright.shared.gpu.shares import CONTAINER_UNITS, share_variables

log = logging.getLogger(__name__)

_Context: TypeAlias = "grpc.aio.ServicerContext[Any, Any]"

OPTIONS = {"get_preferred_allocation_available": True}


class Endpoint:
    def __init__(
        self,
        discovery: Discovery,
        devices: Devices,
        admission: Admission,
        enforcer: Enforcer,
        on_grant: Callable[[], None],
    ) -> None:
        self._discovery, self._devices = discovery, devices
        self.resource = devices.resource
        self._admission, self._enforcer, self._on_grant = admission, enforcer, on_grant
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
        return await self._admission.prefer(free, offer.must_include, offer.size, self._devices.whole)

    async def _allocate(self, request: Any, context: _Context) -> dict[str, Any]:
        try:
            return {"containers": [await self._allocation(one.ids) for one in request.containers]}
        except GpuwrightError as error:
            await _refuse(context, error)

    async def _allocation(self, ids: Sequence[str]) -> dict[str, Any]:
        turn = self._admission.grant(ids)
        # Each container with a share sees all of the pod's cards.
        cards = sorted(
            map(self._healthy, ids if turn.size.whole else turn.cards), key=lambda card: card.index
        )
        units = 0 if turn.size.whole else len(ids) // len(cards)
        added = await self._enforcer.additions(ids, cards, units, turn.share)
        self._on_grant()
        variables = {"NVIDIA_VISIBLE_DEVICES": ",".join(card.uuid for card in cards)}
        if units:
            variables |= share_variables(cards, turn.size.total)
            variables |= {CONTAINER_UNITS: str(units), names.CONTAINER_MIB: str(units * cards[0].unit_mib)}
        paths = dict.fromkeys(path for card in cards for path in self._discovery.device_nodes(card.uuid))
        return {
            "envs": [{"key": name, "value": value} for name, value in (variables | added.variables).items()],
            "mounts": [
                {"container_path": inside, "host_path": outside, "read_only": True}
                for inside, outside in added.mounts.items()
            ],
            # The runtime tells systemd about these. A reload revokes what only NVIDIA's hook has granted.
            "devices": [{"container_path": path, "host_path": path, "permissions": "rw"} for path in paths],
        }

    def _healthy(self, uuid: str) -> SharedCard:
        card = self._discovery.cards.get(uuid) or self._discovery.withheld.get(uuid)
        if card is None or not card.healthy:
            raise GpuwrightError(f"GPU {uuid} {card.problem if card else 'does not answer'}")
        return card


async def _refuse(context: _Context, error: GpuwrightError) -> NoReturn:
    """Fail the pod's admission. The kubelet puts the message in the pod's status."""
    log.warning("refused a container: %s", error)
    await context.abort(grpc.StatusCode.FAILED_PRECONDITION, str(error))
