"""The cluster, through kubectl on a control-plane host or on the controller."""

import json
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self, TypeVar

from gpuwright import names
from gpuwright.errors import GpuwrightError, InputError, UnreachableError
from gpuwright.host import kubectl
from gpuwright.host.system import Failure
from gpuwright.objects.common import KubeObject
from gpuwright.plan.drift import reference
from gpuwright.redact import redact
from gpuwright.remote import Json, Output, Remote
from gpuwright.survey import GPUSHARE_EXTENDER, GPUSHARE_PLUGIN, KUBEADM_CONFIG, ClusterSurvey

T = TypeVar("T")

ADMIN_KUBECONFIG = "/etc/kubernetes/admin.conf"
_OWNED_KINDS = (
    "serviceaccounts,clusterroles,clusterrolebindings,roles,rolebindings,"
    "daemonsets,deployments,services,configmaps,secrets,priorityclasses,namespaces"
)
_DAEMON_SET_ROWS = (
    "jsonpath={range .items[*]}{.metadata.namespace} {.metadata.name} {.status.desiredNumberScheduled} "
    '{.spec.template.spec.containers[*].image}{"\\n"}{end}'
)


def _call(*arguments: str, stdin: str = "", timeout: float = 120, listing: bool = False) -> Json:
    return {"arguments": arguments, "stdin": stdin, "timeout": timeout, "listing": listing}


def _get(*arguments: str) -> Json:
    return _call("get", *arguments, "--ignore-not-found", "-o", "json", listing=True)


@dataclass(frozen=True)
class Cluster:
    """``via`` names the way in, for messages."""

    via: str
    flags: Sequence[str]
    send: Callable[[Json], Json]

    @classmethod
    def through_hosts(cls, remotes: Sequence[Remote]) -> Self:
        """Use the first control plane that can be reached, and stay with it."""
        usable = list(remotes)

        def send(request: Json) -> Json:
            *firsts, last = usable
            for remote in firsts:
                try:
                    return remote.call("kubectl", request)
                except UnreachableError:
                    usable[:] = [other for other in usable if other is not remote]
            return last.call("kubectl", request)

        via = remotes[0].name if len(remotes) == 1 else "the control plane"
        return cls(via, ["--kubeconfig", ADMIN_KUBECONFIG], send)

    @classmethod
    def through_kubeconfig(cls, path: str, context: str) -> Self:
        path = os.path.expanduser(path)
        if not os.path.isfile(path):
            raise InputError(f"gpuwright_kubeconfig: there is no file {path}.")
        return cls.through_kubectl(f"context {context}", ["--kubeconfig", path, "--context", context])

    @classmethod
    def through_kubectl(cls, via: str, flags: Sequence[str]) -> Self:
        """With the controller's own kubectl."""

        def send(request: Json) -> Json:
            try:
                return kubectl.call(request)
            except Failure as error:
                raise InputError(f"On the controller, {error}") from None

        return cls(via, flags, send)

    def _batch(self, *calls: Json) -> list[Output]:
        """Several calls in one round trip."""
        return [Output(**result) for result in self.send({"flags": self.flags, "calls": calls})["results"]]

    def _checked(self, *calls: Json) -> list[str]:
        outputs = self._batch(*calls)
        for call, output in zip(calls, outputs, strict=True):
            if output.code != 0:
                last_words = "\n".join(output.err.strip().splitlines()[-3:])[-1200:]
                raise GpuwrightError(
                    f"{self.via}: kubectl {call['arguments'][0]} failed: {redact(last_words)}"
                )
        return [output.out for output in outputs]

    def run(self, *arguments: str, stdin: str = "", timeout: float = 120) -> Output:
        """One call whose failure the caller interprets."""
        return self._batch(_call(*arguments, stdin=stdin, timeout=timeout))[0]

    def must(self, *arguments: str, stdin: str = "", timeout: float = 120) -> str:
        return self._checked(_call(*arguments, stdin=stdin, timeout=timeout))[0]

    def get(self, *arguments: str) -> list[KubeObject]:
        """The objects that ``kubectl get`` finds. Secrets come without their values."""
        return self.get_each(arguments)[0]

    def get_each(self, *queries: Sequence[str]) -> list[list[KubeObject]]:
        return [json.loads(text) for text in self._checked(*(_get(*query) for query in queries))]

    def nodes_and_pods(self) -> tuple[list[KubeObject], list[KubeObject]]:
        """Every Node, and every pod that can hold a share."""
        unfinished = "--field-selector=status.phase!=Succeeded,status.phase!=Failed"
        nodes, pods = self.get_each(("nodes",), ("pods", "--all-namespaces", unfinished))
        return nodes, pods

    def version(self) -> str:
        """The API server's, such as ``v1.30.4-eks-a737599``."""
        return str(json.loads(self.must("get", "--raw", "/version"))["gitVersion"])

    def apply(self, objects: Sequence[KubeObject]) -> None:
        listing = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
        flags = ("--server-side", "--force-conflicts", f"--field-manager={names.OWNER}")
        self.must("apply", *flags, "-f", "-", stdin=listing)

    def create(self, wanted: KubeObject) -> None:
        self.must("create", "-f", "-", stdin=json.dumps(wanted))

    def patch(self, target: KubeObject, patch: KubeObject) -> None:
        """A JSON merge patch. It travels as an argument, so it must hold no secret."""
        named = json.dumps(reference(target))
        self.must("patch", "-f", "-", "--type=merge", "--patch", json.dumps(patch), stdin=named)

    def delete(self, objects: Sequence[KubeObject]) -> None:
        listing = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
        self.must("delete", "--ignore-not-found", "-f", "-", stdin=listing, timeout=300)

    def survey(self) -> ClusterSurvey:
        theirs = (
            f"configmap/{KUBEADM_CONFIG}",
            f"daemonset/{GPUSHARE_PLUGIN}",
            f"deployment/{GPUSHARE_EXTENDER}",
        )
        scoped, ours, daemon_sets, foreign = self._checked(
            _get("nodes,namespaces"),
            _get(_OWNED_KINDS, "--all-namespaces", "-l", f"{names.OWNER_LABEL}={names.OWNER}"),
            _call("get", "daemonsets", "--all-namespaces", "-o", _DAEMON_SET_ROWS),
            _get(*theirs, "--namespace", "kube-system"),
        )
        found, others = json.loads(scoped), json.loads(foreign)
        gpushare = any(
            item["kind"] == "DaemonSet" and item["status"]["desiredNumberScheduled"] for item in others
        )
        return ClusterSurvey(
            nodes=[item for item in found if item["kind"] == "Node"],
            namespaces=[item["metadata"]["name"] for item in found if item["kind"] == "Namespace"],
            objects=json.loads(ours),
            foreign=others,
            gpushare_pods=self.nodes_and_pods()[1] if gpushare else [],
            daemon_sets=[
                {"namespace": namespace, "name": name, "pods": int(pods), "images": images}
                for namespace, name, pods, *images in map(str.split, daemon_sets.splitlines())
            ],
        )


def poll(probe: Callable[[], T | None], timeout: float) -> T | None:
    """Ask until there is an answer or the time is up, less often as the wait grows long."""
    start = time.monotonic()
    while (answer := probe()) is None:
        waited = time.monotonic() - start
        if waited > timeout:
            return None
        time.sleep(min(0.5 + waited / 20, 5))
    return answer
