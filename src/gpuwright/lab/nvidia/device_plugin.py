"""A stand-in for NVIDIA's device plugin. It ships in its own image, with gpuwright's wire.py.

It reads the same configuration file, strictly, and offers the same resource under the same device IDs.
"""

import asyncio
import json
import os
import subprocess
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

import grpc

from gpuwright.services.device_plugin import wire

_FOLDER = Path("/var/lib/kubelet/device-plugins")
_SOCKET, _RESOURCE = "nvidia-gpu.sock", "nvidia.com/gpu"
_REQUESTS = "/var/run/nvidia-container-devices"
_CONTROL_NODES = ("/dev/nvidiactl", "/dev/nvidia-uvm", "/dev/nvidia-uvm-tools")


class Plugin:
    def __init__(self, config: dict[str, Any], uuids: list[str]) -> None:
        if config["version"] != "v1":
            raise SystemExit(f"unknown version: {config['version']}")
        slicing = config.get("sharing", {}).get("timeSlicing", {})
        self._uuids, self.ids = uuids, uuids
        for resource in slicing.get("resources", ()):
            if resource["name"] != _RESOURCE or resource["replicas"] < 2:
                raise SystemExit(f"cannot replicate {resource}")
            self.ids = [f"{uuid}::{replica}" for uuid in uuids for replica in range(resource["replicas"])]
        self._one_only = slicing.get("failRequestsGreaterThanOne", False)
        flags = config.get("flags", {}).get("plugin", {})
        self._with_nodes = flags.get("passDeviceSpecs", False)
        self._by_mounts = flags.get("deviceListStrategy", "envvar") == "volume-mounts"

    async def options(self, *_: object) -> dict[str, Any]:
        return {}

    async def devices(self, *_: object) -> AsyncIterator[dict[str, Any]]:
        yield {"devices": [{"id": one, "health": "Healthy"} for one in self.ids]}
        await asyncio.Future()

    async def allocate(self, request: Any, context: Any) -> dict[str, Any]:
        answers = []
        for container in request.containers:
            if self._one_only and len(container.ids) > 1:
                await context.abort(grpc.StatusCode.UNKNOWN, "a container can have only one time slice")
            uuids = sorted({one.partition("::")[0] for one in container.ids})
            paths = [*_CONTROL_NODES, *(f"/dev/nvidia{self._uuids.index(uuid)}" for uuid in uuids)]
            nodes = [{"container_path": path, "host_path": path, "permissions": "rw"} for path in paths]
            # With mounts, the variable names their folder. That is an error where mounts are not accepted.
            variable = {
                "key": "NVIDIA_VISIBLE_DEVICES",
                "value": _REQUESTS if self._by_mounts else ",".join(uuids),
            }
            mounts = [{"container_path": f"{_REQUESTS}/{uuid}", "host_path": "/dev/null"} for uuid in uuids]
            answers.append(
                {"envs": [variable], "devices": nodes * self._with_nodes, "mounts": mounts * self._by_mounts}
            )
        return {"containers": answers}


async def serve(plugin: Plugin) -> None:
    methods = {
        "GetDevicePluginOptions": plugin.options,
        "ListAndWatch": plugin.devices,
        "Allocate": plugin.allocate,
    }
    while True:
        server = grpc.aio.server(handlers=[wire.handler(methods)])  # type: ignore[arg-type]
        server.add_insecure_port(f"unix:{_FOLDER / _SOCKET}")
        await server.start()
        request = {"version": wire.VERSION, "endpoint": _SOCKET, "resource_name": _RESOURCE}
        await wire.call(_FOLDER / "kubelet.sock", "Register", request, 10)
        while (_FOLDER / _SOCKET).exists():  # A kubelet that starts deletes it.
            await asyncio.sleep(1)
        await server.stop(None)


if __name__ == "__main__":
    query = ["nvidia-smi", "--query-gpu=uuid,name", "--format=csv,noheader"]
    rows = [line.partition(", ") for line in subprocess.check_output(query, text=True).splitlines()]
    # The real plugin's library skips these two models, and no other card.
    listed = [uuid for uuid, _, name in rows if name not in ("DGX Display", "NVIDIA DGX Display")]
    asyncio.run(serve(Plugin(json.loads(Path(os.environ["CONFIG_FILE"]).read_text()), listed)))
