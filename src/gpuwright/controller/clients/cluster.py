"""The cluster, through kubectl on a control-plane host or on the controller."""

import json
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

from gpuwright.controller.clients.remote import Json, Output, Remote
from gpuwright.controller.planning.survey import (
    GPUSHARE_EXTENDER,
    GPUSHARE_PLUGIN,
    KUBEADM_CONFIG,
    ClusterSurvey,
)
from gpuwright.host import kubectl
from gpuwright.host.system import Failure
from gpuwright.shared import names
from gpuwright.shared.errors import GpuwrightError, InputError, UnreachableError
from gpuwright.shared.kube.client import ConflictError, KubeClient, Query
from gpuwright.shared.kube.drift import reference
from gpuwright.shared.kube.objects import KubeObject
from gpuwright.shared.redact import redact

_DAEMON_SET_ROWS = (
    "jsonpath={range .items[*]}{.metadata.namespace} {.metadata.name} {.status.desiredNumberScheduled} "
    '{.spec.template.spec.containers[*].image}{"\\n"}{end}'
)


def _call(*arguments: str, stdin: str = "", timeout: float = 120, listing: bool = False) -> Json:
    return {"arguments": arguments, "stdin": stdin, "timeout": timeout, "listing": listing}


def _get(*arguments: str) -> Json:
    return _call("get", *arguments, "--ignore-not-found", "-o", "json", listing=True)


def _arguments(query: Query) -> list[str]:
    arguments = [query.kinds, *filter(None, [query.name])]
    if query.namespace:
        arguments += ["--namespace", query.namespace]
    elif not query.name:
        arguments.append("--all-namespaces")
    if query.labels:
        arguments += ["--selector", query.labels]
    if query.fields:
        arguments.append(f"--field-selector={query.fields}")
    return arguments


@dataclass(frozen=True)
class Cluster(KubeClient):
    """A client that runs kubectl. ``via`` names the host or context that it uses, for messages."""

    via: str
    flags: Sequence[str]
    send: Callable[[Json], Json]

    @classmethod
    def through_hosts(cls, remotes: Sequence[Remote]) -> Self:
        """Use the first control plane that can be reached, as the cluster's administrator."""
        usable = list(remotes)

        def send(request: Json) -> Json:
            *firsts, last = usable
            request = {**request, "admin": True}
            for remote in firsts:
                try:
                    return remote.call("kubectl", request)
                except UnreachableError:
                    usable[:] = [other for other in usable if other is not remote]
            return last.call("kubectl", request)

        via = remotes[0].name if len(remotes) == 1 else "the control plane"
        return cls(via, [], send)

    @classmethod
    def through_kubeconfig(cls, path: str, context: str) -> Self:
        path = os.path.expanduser(path)
        if not os.path.isfile(path):
            raise InputError(f"gpuwright_kubeconfig: there is no file {path}.")
        return cls.through_kubectl(f"context {context}", ["--kubeconfig", path, "--context", context])

    @classmethod
    def through_kubectl(cls, via: str, flags: Sequence[str]) -> Self:
        """Use the controller's own kubectl."""

        def send(request: Json) -> Json:
            try:
                return kubectl.call(request)
            except Failure as error:
                raise InputError(f"On the controller, {error}") from None

        return cls(via, flags, send)

    def _batch(self, *calls: Json) -> list[Output]:
        """Run several kubectl calls in one round trip."""
        return [Output(**result) for result in self.send({"flags": self.flags, "calls": calls})["results"]]

    def _checked(self, *calls: Json) -> list[str]:
        outputs = self._batch(*calls)
        for call, output in zip(calls, outputs, strict=True):
            if output.code != 0:
                last_lines = "\n".join(output.err.strip().splitlines()[-3:])[-1200:]
                raise GpuwrightError(
                    f"{self.via}: kubectl {call['arguments'][0]} failed: {redact(last_lines)}"
                )
        return [output.out for output in outputs]

    def run(self, *arguments: str, stdin: str = "", timeout: float = 120) -> Output:
        """Run kubectl once and return its output, even if it fails."""
        return self._batch(_call(*arguments, stdin=stdin, timeout=timeout))[0]

    def must(self, *arguments: str, stdin: str = "", timeout: float = 120) -> str:
        return self._checked(_call(*arguments, stdin=stdin, timeout=timeout))[0]

    def get(self, *arguments: str) -> list[KubeObject]:
        """Return the objects that ``kubectl get`` finds. Secrets come without their values."""
        return self.get_each(arguments)[0]

    def get_each(self, *queries: Sequence[str]) -> list[list[KubeObject]]:
        return [json.loads(text) for text in self._checked(*(_get(*query) for query in queries))]

    def find_each(self, *queries: Query) -> list[list[KubeObject]]:
        return self.get_each(*map(_arguments, queries))

    def secret_data(self, namespace: str, name: str) -> dict[str, str]:
        secret = json.loads(self.must("get", "secret", name, "--namespace", namespace, "-o", "json"))
        return dict(secret["data"])

    def output_of(self, pod: KubeObject, container: str, command: Sequence[str]) -> str | None:
        where = ("--namespace", pod["metadata"]["namespace"], pod["metadata"]["name"], "-c", container)
        output = self.run("exec", *where, "--", *command)
        return None if output.code else output.out

    def version(self) -> str:
        """Return the API server's version, such as ``v1.30.4-eks-a737599``."""
        return str(json.loads(self.must("get", "--raw", "/version"))["gitVersion"])

    def apply(self, objects: Sequence[KubeObject]) -> None:
        listing = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
        flags = ("--server-side", "--force-conflicts", f"--field-manager={names.OWNER}")
        self.must("apply", *flags, "-f", "-", stdin=listing)

    def create(self, wanted: KubeObject) -> None:
        self._write("create", wanted, conflicts="Conflict|AlreadyExists")

    def replace(self, wanted: KubeObject) -> None:
        self._write("replace", wanted, conflicts="Conflict|NotFound")

    def _write(self, verb: str, wanted: KubeObject, conflicts: str) -> None:
        try:
            self.must(verb, "-f", "-", stdin=json.dumps(wanted))
        except GpuwrightError as error:
            if re.search(conflicts, str(error)):
                raise ConflictError(str(error)) from None
            raise

    def patch(self, target: KubeObject, patch: KubeObject) -> None:
        named = json.dumps(reference(target))
        self.must("patch", "-f", "-", "--type=merge", "--patch", json.dumps(patch), stdin=named)

    def delete(self, objects: Sequence[KubeObject]) -> None:
        listing = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
        self.must("delete", "--ignore-not-found", "-f", "-", stdin=listing, timeout=300)

    def survey(self, kinds: Sequence[str]) -> ClusterSurvey:
        """Read the cluster state that planning needs, with gpuwright's own objects of these ``kinds``."""
        theirs = (
            f"configmap/{KUBEADM_CONFIG}",
            f"daemonset/{GPUSHARE_PLUGIN}",
            f"deployment/{GPUSHARE_EXTENDER}",
        )
        scoped, ours, daemon_sets, foreign = self._checked(
            _get("nodes,namespaces"),
            _get(",".join(kinds), "--all-namespaces", "-l", f"{names.OWNER_LABEL}={names.OWNER}"),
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
