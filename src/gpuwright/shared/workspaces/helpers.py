"""Short-lived pods of our image that work on a home's files."""

import contextlib
import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from gpuwright.shared import progress
from gpuwright.shared.errors import GpuwrightError
from gpuwright.shared.kube import pods
from gpuwright.shared.kube.client import KubeClient
from gpuwright.shared.kube.objects import NAME_LABEL, KubeObject
from gpuwright.shared.polling import poll
from gpuwright.shared.workspaces import users, workspace_pod
from gpuwright.shared.workspaces.asking import GpuRequest
from gpuwright.shared.workspaces.blueprint import HOME
from gpuwright.shared.workspaces.defaults import WorkspaceDefaults

# A pod that a killed command has left ends by itself after this long.
LONGEST_SECONDS = 7 * 24 * 3600


def reference(purpose: str, workspace: str, namespace: str) -> KubeObject:
    name = f"{purpose}-{hashlib.sha256(workspace.encode()).hexdigest()[:12]}"
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "namespace": namespace}}


@dataclass(frozen=True)
class Helper:
    """``pod`` is a :func:`reference`, and ``volume`` the source of the volume that it mounts as the home."""

    cluster: KubeClient
    settings: WorkspaceDefaults
    pod: KubeObject
    volume: KubeObject
    node: str | None
    as_root: bool = True

    def run(
        self,
        arguments: Sequence[str],
        doing: str,
        timeout: float,
        token: str = "",
        meanwhile: Callable[[], None] = lambda: None,
    ) -> None:
        """Run a part of the guest program to its end. Raise GpuwrightError if it fails."""

        def has_succeeded(pod: KubeObject) -> bool:
            meanwhile()
            return bool(pod["status"]["phase"] == "Succeeded")

        with self._started(arguments, token):
            self._await(has_succeeded, doing, timeout)

    @contextlib.contextmanager
    def serving(self, arguments: Sequence[str], port: int, token: str) -> Iterator[KubeObject]:
        """Run a server for the length of the block, which is given the pod."""
        with self._started(
            arguments, token, readinessProbe={"tcpSocket": {"port": port}, "periodSeconds": 1}
        ):
            yield self._await(pods.is_ready, "a helper pod is starting", self.settings.pod_timeout)

    @contextlib.contextmanager
    def _started(self, arguments: Sequence[str], token: str, **more: object) -> Iterator[None]:
        about = self.pod["metadata"]
        container = workspace_pod.helper("helper", self.settings, list(arguments), {"home": HOME})
        variables = [*users.as_env({"TOKEN": token}), users.field_variable("POD_IP", "status.podIP")]
        container |= {"env": variables, **more}
        spec = {
            **({"nodeName": self.node} if self.node else users.near_own_image(self.settings)),
            "restartPolicy": "Never",
            "activeDeadlineSeconds": LONGEST_SECONDS,
            "terminationGracePeriodSeconds": 1,
            "automountServiceAccountToken": False,
            **GpuRequest().placing(self.settings),
            "securityContext": users.IDENTITY,
            "containers": [workspace_pod.as_root(container) if self.as_root else container],
            "volumes": [{"name": "home", **self.volume}],
        }
        self.cluster.delete([self.pod])
        self.cluster.create(
            {**self.pod, "metadata": {**about, "labels": {NAME_LABEL: about["name"]}}, "spec": spec}
        )
        try:
            yield
        finally:
            self.cluster.delete([self.pod])

    def _await(self, is_done: Callable[[KubeObject], bool], doing: str, timeout: float) -> KubeObject:
        about, pull = self.pod["metadata"], pods.PullWatch()

        def done() -> KubeObject | None:
            found = self.cluster.find("pods", about["name"], about["namespace"])
            if not found:
                raise GpuwrightError("its helper pod was deleted")
            pull.see(pod := found[0])
            if pull.given_up or pod["status"]["phase"] == "Failed":
                raise GpuwrightError(pods.why_not_running(pod))
            progress.waiting_for(doing)
            return pod if is_done(pod) else None

        if not (pod := poll(done, timeout)):
            raise GpuwrightError("it took too long")
        return pod
