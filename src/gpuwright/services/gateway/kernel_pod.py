"""Starts each kernel as the pod that its kernel spec describes, whatever the client asks for.

A Python kernel gets our launcher and a new connection key in a Secret that only its pod mounts. Its ports
are fixed, so it has nothing to report back. An image that has Enterprise Gateway's launcher runs that, and
reports in the stock way.
"""

from __future__ import annotations

import asyncio
import copy
import json
import os
import secrets
import signal
import socket
import subprocess
import time
from pathlib import Path
from typing import Any

from enterprise_gateway.services.processproxies.k8s import KubernetesProcessProxy
from tornado.web import HTTPError

from . import cluster
from .startup import CannotStart, HasOwnLauncher, Startup

# Through the other stock settings a client would choose the pod's name, place, image or user.
CLIENT_MAY_SET = ("KERNEL_USERNAME",)
# How long a restart waits for the earlier pod, whose node may be down.
_END_SECONDS = 20
# How long a quota may go on counting that pod after it has gone.
_QUOTA_SECONDS = 5
# Below the range from which Linux picks the ports of outgoing connections.
_PORTS = {
    "shell_port": 21701,
    "iopub_port": 21702,
    "stdin_port": 21703,
    "control_port": 21704,
    "hb_port": 21705,
}
_INTERRUPT_PORT = 21706
_LAUNCHER = {name: Path(__file__).with_name(name).read_text() for name in ("start.sh", "launcher.py")}
_LAUNCHER_FOLDER = "/.gpuwright/kernel"
_MORE_PYTHONS = ("/opt/*/bin", "/opt/*/envs/*/bin")

# The images that have turned out to have Enterprise Gateway's launcher.
_with_own_launcher: set[str] = set()


class KernelPod(KubernetesProcessProxy):  # type: ignore[misc]
    async def launch_process(self, kernel_cmd: list[str], **kwargs: Any) -> Any:
        env = kwargs["env"]
        self._folder = os.path.normpath(env.get("KERNEL_WORKING_DIR") or "/")
        for name in [name for name in env if name.startswith("KERNEL_") and name not in CLIENT_MAY_SET]:
            del env[name]
        env["KERNEL_NAMESPACE"] = os.environ["EG_NAMESPACE"]
        env["KERNEL_POD_NAME"] = f"kernel-{self.kernel_id}"
        env["KERNEL_LAUNCH_TIMEOUT"] = os.environ["EG_KERNEL_LAUNCH_TIMEOUT"]
        try:
            return await super().launch_process(kernel_cmd, **kwargs)
        except Exception:
            self.kernel_manager.mapping_kernel_manager.forget(self.kernel_id)
            raise

    def launch_kernel(self, cmd: list[str], **kwargs: Any) -> subprocess.Popen[bytes]:
        """Keep the stock launcher's arguments. The base class expects a process that ends with success."""
        self._link = dict(
            zip(("KERNEL_ID", "PORT_RANGE", "RESPONSE_ADDRESS", "PUBLIC_KEY"), cmd[1:5], strict=True)
        )
        return subprocess.Popen(["true"])

    async def confirm_remote_startup(self) -> None:
        """Create the pod, and wait until its kernel can be reached."""
        image, is_python = self.kernel_image, self.kernel_manager.kernel_spec.language == "python"
        try:
            try:
                await self._start(our_launcher=is_python and image not in _with_own_launcher)
            except HasOwnLauncher:
                await self._start(our_launcher=False)
                _with_own_launcher.add(image)
        except cluster.Refused as refusal:
            raise HTTPError(403, f"The cluster refused the kernel: {refusal}") from None
        except CannotStart as failure:
            _with_own_launcher.discard(image)  # Its tag may stand for another image by now.
            raise HTTPError(failure.status, str(failure)) from None
        finally:
            self.response_manager._response_registry.pop(self.kernel_id, None)

    def delete_managed_object(self, termination_stati: list[str]) -> bool:
        """The stock gateway deletes by force, which frees the share while the kernel still holds its card."""
        cluster.delete_pod(self.container_name)
        return True

    def send_signal(self, signum: int) -> Any:
        if signum != signal.SIGINT or not self._password:
            return super().send_signal(signum)
        try:
            with socket.create_connection((self.assigned_ip, _INTERRUPT_PORT), timeout=2) as launcher:
                launcher.sendall(self._password.encode())
        except OSError as error:  # A shutdown starts with an interrupt, and must go on if the pod has died.
            self.log.warning(f"Cannot interrupt the kernel {self.kernel_id}: {error}")
        return None

    async def _start(self, our_launcher: bool) -> None:
        self._password, self.assigned_host = "", ""
        secret = f"{self.kernel_pod_name}-{secrets.token_hex(3)}" if our_launcher else None
        uid = await self._create_pod(self._pod_spec(secret))
        try:
            await self._await_kernel(self._create_secret(secret, uid) if secret else None)
        except BaseException:
            cluster.delete_pod(self.kernel_pod_name)
            raise

    def _pod_spec(self, secret: str | None) -> dict[str, Any]:
        config = self.proxy_config
        spec: dict[str, Any] = copy.deepcopy(config["pod"])
        container = spec["containers"][0]
        values = {**config["env"], **self._link}
        container["env"] += [
            {"name": name, "value": value.replace("$", "$$")} for name, value in values.items()
        ]
        if secret:
            command = ["/bin/sh", f"{_LAUNCHER_FOLDER}/start.sh", *_MORE_PYTHONS]
            container["args" if config["entrypoint"] else "command"] = command
            container["volumeMounts"].append({"name": "launcher", "mountPath": _LAUNCHER_FOLDER})
            spec["volumes"].append({"name": "launcher", "secret": {"secretName": secret}})
        if config["own_home"] and self._folder.startswith(f"{container['workingDir']}/"):
            container["workingDir"] = self._folder
        if config["same_node"]:
            node = {"key": "metadata.name", "operator": "In", "values": [os.environ["NODE_NAME"]]}
            terms = {"nodeSelectorTerms": [{"matchFields": [node]}]}
            spec["affinity"] = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}
        return spec

    async def _create_pod(self, spec: dict[str, Any]) -> str:
        """Create the pod, and return its UID. It goes, and with it the share, when this gateway does."""
        gateway = os.environ["POD_NAME"], os.environ["POD_UID"]
        own = {"kernel_id": self.kernel_id, "component": "kernel", cluster.GATEWAY_LABEL: gateway[1]}
        metadata = {"name": self.kernel_pod_name, "labels": self.proxy_config["labels"] | own}
        metadata["annotations"] = self.proxy_config.get("annotations", {})
        replaces = await self._await_earlier_pod() or self.kernel_manager.restarting
        deadline = time.monotonic() + _QUOTA_SECONDS
        while True:
            try:
                return cluster.create("Pod", metadata, gateway, spec=spec)
            except cluster.Refused as refusal:
                if not replaces or "exceeded quota" not in str(refusal) or time.monotonic() > deadline:
                    raise
            await asyncio.sleep(0.5)

    async def _await_earlier_pod(self) -> bool:
        """Wait for the end of a restarted kernel's pod, which has the same name. Tell if there was one."""
        deadline, found = time.monotonic() + _END_SECONDS, False
        while self._pod():
            found = True
            if time.monotonic() > deadline:
                cluster.delete_pod(self.kernel_pod_name, grace_period_seconds=0)
                break
            await asyncio.sleep(0.2)
        return found

    def _create_secret(self, name: str, pod_uid: str) -> dict[str, Any]:
        """Give the pod its launcher and its keys, and return the connection's details.

        The Secret comes second, so that the pod can own it. The kubelet waits for it.
        """
        connection = {
            **_PORTS,
            "ip": "0.0.0.0",
            "transport": "tcp",
            "signature_scheme": "hmac-sha256",
            "key": secrets.token_hex(32),
        }
        interrupts = {"ip": "0.0.0.0", "port": _INTERRUPT_PORT, "password": secrets.token_hex(16)}
        files = {"connection.json": json.dumps(connection), "interrupts.json": json.dumps(interrupts)}
        owner = self.kernel_pod_name, pod_uid
        cluster.create("Secret", {"name": name}, owner, stringData=_LAUNCHER | files, immutable=True)
        return {**connection, "password": interrupts["password"]}

    async def _await_kernel(self, connection: dict[str, Any] | None) -> None:
        began = time.monotonic()
        startup = Startup(self.proxy_config, bool(connection), began)
        while time.monotonic() - began < self.kernel_launch_timeout:
            await asyncio.sleep(0.5)
            startup.see(self._pod(), time.monotonic())
            if self.get_container_status(None) != "running":  # This also notes the pod's address.
                continue
            if connection and await _listens(self.assigned_ip, connection["shell_port"]):
                self._password = connection.pop("password")
                self._setup_connection_info(connection)
                return
            # Also with our launcher, since an image's entry point may start the stock one in its place.
            if await self.receive_connection_info():
                self.pid = self.pgid = 0  # Those of another pod, which must not be signalled here.
                return
        raise CannotStart(f"The kernel did not start in {self.kernel_launch_timeout:g} s: {startup.doing}.")

    def _pod(self) -> Any:
        return next(iter(cluster.pods(f"kernel_id={self.kernel_id}")), None)


async def _listens(address: str, port: int) -> bool:
    try:
        _, writer = await asyncio.wait_for(asyncio.open_connection(address, port), 2)
    except (OSError, asyncio.TimeoutError):  # noqa: UP041 (The image has Python 3.10.)
        return False
    writer.close()
    return True
