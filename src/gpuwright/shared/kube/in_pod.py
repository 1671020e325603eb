"""Sends requests to the loopback port of one of our services, by running a command in its pod."""

import json
from typing import Any
from urllib.parse import urlencode

from gpuwright.shared.errors import GpuwrightError, InputError, UnreachableError
from gpuwright.shared.kube import pods
from gpuwright.shared.kube.client import KubeClient
from gpuwright.shared.kube.objects import NAME_LABEL, KubeObject


def with_query(path: str, **query: object) -> str:
    return f"{path}?{urlencode({key: value for key, value in query.items() if value is not None})}"


def result_of(answer: dict[str, Any]) -> dict[str, Any]:
    """Return a service's answer, or raise the error that it holds."""
    if "error" in answer:
        raise (InputError if answer.get("bad_input") else GpuwrightError)(answer["error"])
    return answer


class InPod:
    """``name`` is that of the service's Deployment. ``setting`` is the one that turns it on."""

    def __init__(self, cluster: KubeClient, name: str, port: int, setting: str) -> None:
        self._cluster, self._name, self._port, self._setting = cluster, name, port, setting
        self._pod: KubeObject | None = None

    def ask(self, path: str, **query: object) -> dict[str, Any]:
        service = self._name.rpartition("-")[2]
        if self._pod is None:
            found = self._cluster.find("pods", namespace="kube-system", labels=f"{NAME_LABEL}={self._name}")
            self._pod = max(found, key=pods.is_ready, default=None)
        command = [
            "python3",
            "-m",
            "gpuwright.services.common.ask",
            str(self._port),
            with_query(path, **query),
        ]
        if self._pod and (answer := self._cluster.output_of(self._pod, service, command)):
            return result_of(json.loads(answer))
        pod, self._pod = self._pod, None
        if pod is None:
            cause = f"it has no pod. Set {self._setting}, and run gpuwright apply"
        else:
            cause = "try again" if pods.is_ready(pod) else pods.why_not_running(pod)
        raise UnreachableError(f"The {service} does not answer: {cause}.")
