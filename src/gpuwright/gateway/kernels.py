"""Starts each kernel as the pod that its kernel spec describes, whatever the client asks for."""

from __future__ import annotations

import asyncio
import copy
import os
import subprocess
import time
import uuid
from datetime import datetime, timezone
from typing import Any

from enterprise_gateway.services.kernels.handlers import ZMQChannelsHandler
from enterprise_gateway.services.kernels.remotemanager import RemoteMappingKernelManager
from enterprise_gateway.services.processproxies.k8s import KubernetesProcessProxy
from jupyter_client.kernelspec import KernelSpecManager, NoSuchKernel
from jupyter_client.session import Session
from kubernetes import client
from tornado.web import HTTPError

KERNELS = os.path.join(os.path.dirname(__file__), "kernels")
# Through the other stock settings a client would choose the pod's name, place, image or user.
CLIENT_MAY_SET = ("KERNEL_USERNAME",)
GATEWAY_LABEL = "gpuwright.io/gateway"
# How long a restart waits for the earlier pod, whose node may be down.
_END_SECONDS = 20
_IMAGE_FAULTS = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "CreateContainerConfigError")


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
        for pod in _pods(f"{GATEWAY_LABEL}={os.environ['POD_UID']}"):
            _delete(pod.metadata.name)

    def new_kernel_id(self, **kwargs: Any) -> str:
        """The stock gateway takes it from the client's KERNEL_ID, and it names and labels the pod."""
        return str(uuid.uuid4())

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


_never_wait_for_an_abandoned_connection()


def _pods(selector: str) -> list[Any]:
    return list(
        client.CoreV1Api().list_namespaced_pod(os.environ["EG_NAMESPACE"], label_selector=selector).items
    )


def _delete(name: str, **options: Any) -> None:
    try:
        client.CoreV1Api().delete_namespaced_pod(name, os.environ["EG_NAMESPACE"], **options)
    except client.ApiException as error:
        if error.status != 404:
            raise


class KernelPod(KubernetesProcessProxy):  # type: ignore[misc]
    async def launch_process(self, kernel_cmd: list[str], **kwargs: Any) -> Any:
        env = kwargs["env"]
        self._folder = os.path.normpath(env.get("KERNEL_WORKING_DIR") or "/")
        for name in [name for name in env if name.startswith("KERNEL_") and name not in CLIENT_MAY_SET]:
            del env[name]
        env["KERNEL_NAMESPACE"] = os.environ["EG_NAMESPACE"]
        env["KERNEL_POD_NAME"] = f"kernel-{self.kernel_id}"
        env["KERNEL_LAUNCH_TIMEOUT"] = os.environ["EG_KERNEL_LAUNCH_TIMEOUT"]
        await self._await_earlier_pod()
        self._created, self._moved = False, time.monotonic()
        try:
            return await super().launch_process(kernel_cmd, **kwargs)
        except BaseException:
            if self._created:
                _delete(self.kernel_pod_name)
            raise

    def delete_managed_object(self, termination_stati: list[str]) -> bool:
        """The stock gateway deletes by force, which frees the share while the kernel still holds its card."""
        _delete(self.container_name)
        return True

    async def _await_earlier_pod(self) -> None:
        """A restarted kernel's pod has the name of the one that is ending."""
        deadline = time.monotonic() + _END_SECONDS
        while earlier := _pods(f"kernel_id={self.kernel_id}"):
            if time.monotonic() > deadline:
                _delete(earlier[0].metadata.name, grace_period_seconds=0)
                return
            await asyncio.sleep(0.2)

    def launch_kernel(self, cmd: list[str], **kwargs: Any) -> subprocess.Popen[bytes]:
        link = zip(("KERNEL_ID", "PORT_RANGE", "RESPONSE_ADDRESS", "PUBLIC_KEY"), cmd[1:5], strict=True)
        config = self.proxy_config
        spec = copy.deepcopy(config["pod"])
        container = spec["containers"][0]
        values = {**config["env"], **dict(link)}
        container["env"] += [
            {"name": name, "value": value.replace("$", "$$")} for name, value in values.items()
        ]
        if config["own_home"] and self._folder.startswith(f"{container['workingDir']}/"):
            container["workingDir"] = self._folder
        if config["same_node"]:
            node = {"key": "metadata.name", "operator": "In", "values": [os.environ["NODE_NAME"]]}
            terms = {"nodeSelectorTerms": [{"matchFields": [node]}]}
            spec["affinity"] = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}
        name, uid = os.environ["POD_NAME"], os.environ["POD_UID"]
        metadata = {
            "name": self.kernel_pod_name,
            "labels": {
                **config["labels"],
                "kernel_id": self.kernel_id,
                "component": "kernel",
                GATEWAY_LABEL: uid,
            },
            # The pod, and with it the share, goes when this gateway does.
            "ownerReferences": [{"apiVersion": "v1", "kind": "Pod", "name": name, "uid": uid}],
        }
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}
        try:
            client.CoreV1Api().create_namespaced_pod(self.kernel_namespace, pod)
        except client.ApiException as error:
            raise HTTPError(500, f"The cluster refused the kernel's pod: {error.body}") from None
        self._created = True
        # The base class expects a launcher process, and reads its success from the exit status.
        return subprocess.Popen(["true"])

    async def handle_timeout(self) -> None:
        """Called all through the start. A pull may take long; what waiting will not mend is said soon."""
        await super().handle_timeout()
        found = _pods(f"kernel_id={self.kernel_id}")
        if not found:
            raise HTTPError(500, "The kernel's pod was deleted while it started.")
        status = found[0].status
        state = status.container_statuses[0].state if status.container_statuses else None
        if status.phase in ("Failed", "Succeeded"):
            end = state.terminated if state and state.terminated else status
            raise HTTPError(
                500, f"The kernel ended as it started: {end.reason}: {(end.message or '')[-600:]}"
            )
        if not found[0].spec.node_name:
            said = next((one.message for one in status.conditions or () if one.type == "PodScheduled"), None)
            obstacle = HTTPError(
                503,
                f"The kernel cannot get {self.proxy_config['asks']} now: {said or 'no scheduler answers'}",
            )
        elif state and state.waiting and state.waiting.reason in _IMAGE_FAULTS:
            obstacle = HTTPError(500, f"The kernel cannot start: {state.waiting.message}")
        else:
            self._moved = time.monotonic()
            return
        if time.monotonic() - self._moved > self.proxy_config["patience"]:
            raise obstacle
