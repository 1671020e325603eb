"""A kubelet's device manager, over real gRPC on unix sockets, and a scripted nvidia-smi."""

import asyncio
from contextlib import suppress

import grpc

from gpuwright.services.device_plugin import wire
from gpuwright.shared import names


class FakeKubelet:
    def __init__(self, root, api):
        self.root, self.api = root, api
        self.registrations = []
        # Each ID's health, for shares and for whole cards. The real kubelet keeps them apart too.
        self.health, self.whole = {}, {}
        self._sockets = {}
        # By pod: whether pod-resources shows the container, and its IDs.
        self.held = {}
        self._servers, self._tasks = [], []

    async def start(self):
        for folder, methods in (
            ("device-plugins", {"Register": self._register}),
            ("pod-resources", {"List": self._list}),
        ):
            (self.root / folder).mkdir(exist_ok=True)
            for socket in (self.root / folder).iterdir():
                socket.unlink(missing_ok=True)
            server = grpc.aio.server(handlers=[wire.handler(methods)])
            server.add_insecure_port(f"unix:{self.root / folder}/kubelet.sock")
            await server.start()
            self._servers.append(server)

    async def stop(self):
        while self._servers:
            await self._servers.pop().stop(None)
        await self.hang_up()

    async def hang_up(self):
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        self.health, self.whole = {}, {}

    async def call(self, method, fields, resource=names.GPU_MEM):
        return await wire.call(self._sockets[resource], method, fields, 30)

    async def admit(self, name):
        """Allocate for each container in the kubelet's order, and return the answers."""
        pod = self.api.pod(name)
        self.held[name], reusable, answers = [], set(), []
        containers = [(c, "restartPolicy" in c) for c in pod["spec"]["initContainers"]]
        try:
            for container, lasts in containers + [(c, True) for c in pod["spec"]["containers"]]:
                for resource, amount in container["resources"].get("limits", {}).items():
                    # Which of an init container's IDs are reused is left to the order of a Go map.
                    reused = sorted(each for each in reusable if _resource_of(each) == resource)[
                        : int(amount)
                    ]
                    ids = await self._choose(int(amount), reused, resource)
                    answers += (
                        await self.call("Allocate", {"containers": [{"ids": ids}]}, resource)
                    ).containers
                    self.held[name].append((lasts, ids))
                    reusable = reusable - set(ids) if lasts else reusable | set(ids)
        except grpc.aio.AioRpcError:
            self.held[name] = []
            pod["status"]["phase"] = "Failed"
            raise
        finally:
            pod["status"]["startTime"] = "2026-01-01T00:00:00Z"
            self.api.put(pod)
        return answers

    async def _choose(self, size, reused, resource=names.GPU_MEM):
        if len(reused) == size:
            return reused
        used = {each for containers in self.held.values() for _, ids in containers for each in ids}
        listed = self.health if resource == names.GPU_MEM else self.whole
        free = [each for each, health in listed.items() if health == "Healthy" and each not in used]
        offer = {"available": free + reused, "must_include": reused, "size": size}
        (preferred,) = (
            await self.call("GetPreferredAllocation", {"containers": [offer]}, resource)
        ).containers
        return list(dict.fromkeys([*reused, *(each for each in preferred.ids if each in free), *free]))[:size]

    async def _register(self, request, context):
        resource = request.resource_name
        self._sockets[resource] = self.root / "device-plugins" / request.endpoint
        assert await self.call("GetDevicePluginOptions", {}, resource) == request.options
        self.registrations.append(request)
        self._tasks.append(asyncio.create_task(self._follow(resource)))
        return {}

    async def _follow(self, resource):
        async with grpc.aio.insecure_channel(f"unix:{self._sockets[resource]}") as channel:
            stream = channel.unary_stream(
                "/v1beta1.DevicePlugin/ListAndWatch", None, wire.MESSAGES["DeviceList"].FromString
            )
            with suppress(grpc.aio.AioRpcError):
                async for update in stream(b""):
                    listed = {device.id: device.health for device in update.devices}
                    setattr(self, "health" if resource == names.GPU_MEM else "whole", listed)

    async def _list(self, request, context):
        def shown(containers):
            devices = (
                {"resource_name": _resource_of(ids[0]), "device_ids": ids}
                for lasts, ids in containers
                if lasts
            )
            return [{"devices": [each]} for each in devices]

        pods = [{"namespace": "default", "name": n, "containers": shown(c)} for n, c in self.held.items()]
        return {"pods": pods}


def _resource_of(device_id):
    return names.GPU_MEM if "-_-" in device_id else names.WHOLE_GPU


class FakeSmi:
    """Cards GPU-n-<index>, whose minor numbers run the other way from their indexes."""

    def __init__(self, folder):
        self.path = folder / "nvidia-smi"

    def answer(self, *memory, lost=None, links=()):
        rows = {
            i: f"{i}, GPU-n-{i}, Tesla T4, {mib}, 550.163.01, 00000000:0{i}:00.0"
            for i, mib in enumerate(memory)
        }
        rows.pop(lost, None)
        xml = "".join(
            f"<gpu><uuid>GPU-n-{i}</uuid><minor_number>{len(memory) - 1 - i}</minor_number></gpu>"
            for i in rows
        )
        alone = "".join(f"*--id=GPU-n-{i}) echo '{row}';;\n" for i, row in rows.items())
        if lost is None:
            query = "; ".join(f"echo '{row}'" for row in rows.values())
        else:
            query = (
                "echo 'Unable to determine the device handle for GPU0000:01:00.0: Unknown Error'; exit 255"
            )
        report = f"echo '<nvidia_smi_log>{xml}</nvidia_smi_log>'"
        paths = "".join(f"echo 'GPU{i} {row} 0-7 0'; " for i, row in enumerate(links))
        self.script(f"case \"$*\" in\n'-q -x') {report};;\n'topo -m') {paths};;\n{alone}*) {query};;\nesac")

    def script(self, body):
        draft = self.path.with_suffix(".new")
        draft.write_text(f"#!/bin/sh\n{body}\n")
        draft.chmod(0o755)
        draft.replace(self.path)
