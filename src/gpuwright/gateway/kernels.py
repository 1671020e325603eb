"""Starts each kernel as the pod that its kernel spec describes, whatever the client asks for."""

from __future__ import annotations

import copy
import os
import subprocess
from typing import Any

from enterprise_gateway.services.processproxies.k8s import KubernetesProcessProxy
from jupyter_client.kernelspec import KernelSpecManager, NoSuchKernel
from kubernetes import client

KERNELS = os.path.join(os.path.dirname(__file__), "kernels")
# Stock settings through which a client would choose the pod's name, place, image or user.
CLIENT_MAY_SET = ("KERNEL_USERNAME", "KERNEL_LAUNCH_TIMEOUT")


class OwnKernelSpecs(KernelSpecManager):  # type: ignore[misc]
    """Only our kernels. The image's own python3 kernel would run beside the gateway's credentials."""

    def find_kernel_specs(self) -> dict[str, str]:
        return {name: os.path.join(KERNELS, name) for name in os.listdir(KERNELS)}

    def get_kernel_spec(self, kernel_name: str) -> Any:
        folders = self.find_kernel_specs()
        if kernel_name not in folders:
            raise NoSuchKernel(kernel_name)
        return self.kernel_spec_class.from_resource_dir(folders[kernel_name])


class KernelPod(KubernetesProcessProxy):  # type: ignore[misc]
    async def launch_process(self, kernel_cmd: list[str], **kwargs: Any) -> Any:
        env = kwargs["env"]
        for name in [name for name in env if name.startswith("KERNEL_") and name not in CLIENT_MAY_SET]:
            del env[name]
        env["KERNEL_NAMESPACE"] = os.environ["EG_NAMESPACE"]
        env["KERNEL_POD_NAME"] = f"kernel-{self.kernel_id}"
        return await super().launch_process(kernel_cmd, **kwargs)

    def launch_kernel(self, cmd: list[str], **kwargs: Any) -> subprocess.Popen[bytes]:
        values = dict(
            zip(("KERNEL_ID", "PORT_RANGE", "RESPONSE_ADDRESS", "PUBLIC_KEY"), cmd[1:5], strict=True)
        )
        spec = copy.deepcopy(self.proxy_config["pod"])
        spec["containers"][0]["env"] += [{"name": name, "value": value} for name, value in values.items()]
        spec["containers"][0]["env"].append({"name": "KERNEL_LANGUAGE", "value": "python"})
        gateway = {
            "apiVersion": "v1",
            "kind": "Pod",
            "name": os.environ["POD_NAME"],
            "uid": os.environ["POD_UID"],
        }
        metadata = {
            "name": self.kernel_pod_name,
            "labels": {"kernel_id": self.kernel_id, "component": "kernel"},
            # The pod, and with it the share, goes when this gateway does.
            "ownerReferences": [gateway],
        }
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}
        client.CoreV1Api().create_namespaced_pod(self.kernel_namespace, pod)
        # The base class expects a launcher process, and reads its success from the exit status.
        return subprocess.Popen(["true"])
