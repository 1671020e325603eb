"""The kubelet's gRPC messages and methods, built at import so that nothing has to be generated.

Only field numbers and types go on the wire, so messages of one shape share a definition, and fields that
are not used here are left out.
"""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import grpc
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

VERSION = "v1beta1"
REGISTRATION = "v1beta1.Registration"
DEVICE_PLUGIN = "v1beta1.DevicePlugin"
POD_RESOURCES = "v1.PodResourcesLister"

# Message: field name to number and type. "[]" marks a repeated field.
_SCHEMA: dict[str, dict[str, tuple[int, str]]] = {
    "Empty": {},
    "Options": {"pre_start_required": (1, "bool"), "get_preferred_allocation_available": (2, "bool")},
    "RegisterRequest": {
        "version": (1, "string"),
        "endpoint": (2, "string"),
        "resource_name": (3, "string"),
        "options": (4, "Options"),
    },
    "Device": {"id": (1, "string"), "health": (2, "string")},
    "DeviceList": {"devices": (1, "[]Device")},
    "Ids": {"ids": (1, "[]string")},
    "IdsByContainer": {"containers": (1, "[]Ids")},
    "Offer": {"available": (1, "[]string"), "must_include": (2, "[]string"), "size": (3, "int32")},
    "OffersByContainer": {"containers": (1, "[]Offer")},
    # A map travels as a list of these.
    "MapEntry": {"key": (1, "string"), "value": (2, "string")},
    "DeviceSpec": {"container_path": (1, "string"), "host_path": (2, "string"), "permissions": (3, "string")},
    "Mount": {"container_path": (1, "string"), "host_path": (2, "string"), "read_only": (3, "bool")},
    "Allocation": {"envs": (1, "[]MapEntry"), "mounts": (2, "[]Mount"), "devices": (3, "[]DeviceSpec")},
    "AllocationsByContainer": {"containers": (1, "[]Allocation")},
    "ContainerDevices": {"resource_name": (1, "string"), "device_ids": (2, "[]string")},
    "ContainerResources": {"name": (1, "string"), "devices": (2, "[]ContainerDevices")},
    "PodResources": {
        "name": (1, "string"),
        "namespace": (2, "string"),
        "containers": (3, "[]ContainerResources"),
    },
    "PodResourcesList": {"pods": (1, "[]PodResources")},
}
# Method: its service, request and response.
_METHODS = {
    "Register": (REGISTRATION, "RegisterRequest", "Empty"),
    "GetDevicePluginOptions": (DEVICE_PLUGIN, "Empty", "Options"),
    "ListAndWatch": (DEVICE_PLUGIN, "Empty", "DeviceList"),
    "GetPreferredAllocation": (DEVICE_PLUGIN, "OffersByContainer", "IdsByContainer"),
    "Allocate": (DEVICE_PLUGIN, "IdsByContainer", "AllocationsByContainer"),
    "List": (POD_RESOURCES, "Empty", "PodResourcesList"),
}
_STREAMING = {"ListAndWatch"}
_CHANNEL_OPTIONS = (
    ("grpc.default_authority", "localhost"),
    ("grpc.max_receive_message_length", 16 * 2**20),
    # A shared connection would remember a failure, and delay the next attempt.
    ("grpc.use_local_subchannel_pool", 1),
)


def _build() -> dict[str, Any]:
    field = descriptor_pb2.FieldDescriptorProto
    scalars = {"string": field.TYPE_STRING, "bool": field.TYPE_BOOL, "int32": field.TYPE_INT32}
    file = descriptor_pb2.FileDescriptorProto(name="kubelet.proto", package="kubelet", syntax="proto3")
    for message, fields in _SCHEMA.items():
        described = file.message_type.add(name=message)
        for name, (number, spelling) in fields.items():
            kind = spelling.removeprefix("[]")
            described.field.add(
                name=name,
                number=number,
                label=field.LABEL_OPTIONAL if kind == spelling else field.LABEL_REPEATED,
                type=scalars.get(kind, field.TYPE_MESSAGE),
                type_name=None if kind in scalars else f".kubelet.{kind}",
            )
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {
        name: message_factory.GetMessageClass(pool.FindMessageTypeByName(f"kubelet.{name}"))
        for name in _SCHEMA
    }


MESSAGES = _build()


def handler(methods: Mapping[str, Callable[..., Any]]) -> grpc.GenericRpcHandler:
    """Serve methods of one service. Each takes a message and a context, and answers with a dict of fields."""
    (service,) = {_METHODS[name][0] for name in methods}
    handlers = {}
    for name, method in methods.items():
        _, request, response = _METHODS[name]
        kind = (
            grpc.unary_stream_rpc_method_handler
            if name in _STREAMING
            else grpc.unary_unary_rpc_method_handler
        )
        handlers[name] = kind(method, MESSAGES[request].FromString, _encoder(response))
    return grpc.method_handlers_generic_handler(service, handlers)


async def call(socket: Path, method: str, fields: dict[str, Any], seconds: float) -> Any:
    """Make one call. It opens a new connection, because an old one is stale after the kubelet restarts."""
    service, request, response = _METHODS[method]
    async with grpc.aio.insecure_channel(f"unix:{socket}", _CHANNEL_OPTIONS) as channel:
        stub = channel.unary_unary(f"/{service}/{method}", _encoder(request), MESSAGES[response].FromString)
        return await stub(fields, timeout=seconds)


def _encoder(message: str) -> Callable[[dict[str, Any]], bytes]:
    return lambda fields: bytes(MESSAGES[message](**fields).SerializeToString())
