"""The client that the workspace and job code uses in the portal. That code blocks, so it runs in threads."""

import asyncio
from collections.abc import Coroutine, Sequence
from typing import Any, TypeVar

from gpuwright.services.common.kube import ApiError, Kube
from gpuwright.shared import names
from gpuwright.shared.errors import GpuwrightError
from gpuwright.shared.kube import drift
from gpuwright.shared.kube.client import ConflictError, KubeClient, Query
from gpuwright.shared.kube.objects import KubeObject
from gpuwright.shared.polling import poll

T = TypeVar("T")

_VERSIONS = {
    "v1": "ConfigMap Namespace Node PersistentVolume PersistentVolumeClaim Pod Secret Service ServiceAccount",
    "apps/v1": "Deployment",
    "batch/v1": "Job",
    "coordination.k8s.io/v1": "Lease",
    "networking.k8s.io/v1": "NetworkPolicy",
    "rbac.authorization.k8s.io/v1": "Role RoleBinding",
    "storage.k8s.io/v1": "StorageClass",
}
_CLUSTER_WIDE = ("Namespace", "Node", "PersistentVolume", "StorageClass")
_DELETION_SECONDS = 300


def _plural(kind: str) -> str:
    return {"NetworkPolicy": "networkpolicies", "StorageClass": "storageclasses"}.get(
        kind, f"{kind.lower()}s"
    )


TYPES = {
    _plural(kind): {"apiVersion": version, "kind": kind}
    for version, kinds in _VERSIONS.items()
    for kind in kinds.split()
}


def collection(plural: str, namespace: str = "") -> str:
    version, kind = TYPES[plural].values()
    scope = f"/namespaces/{namespace}" if namespace and kind not in _CLUSTER_WIDE else ""
    return f"/{'apis' if '/' in version else 'api'}/{version}{scope}/{plural}"


def _place(item: KubeObject) -> str:
    return collection(_plural(item["kind"]), item["metadata"].get("namespace", ""))


def _path(item: KubeObject) -> str:
    return f"{_place(item)}/{item['metadata']['name']}"


class ThreadClient(KubeClient):
    """Call it from any thread but the event loop's."""

    def __init__(self, kube: Kube) -> None:
        self._kube, self._loop = kube, asyncio.get_running_loop()

    def _wait(self, call: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(call, self._loop).result()

    def find_each(self, *queries: Query) -> list[list[KubeObject]]:
        return [self._wait(self._find(query)) for query in queries]

    async def _find(self, query: Query) -> list[KubeObject]:
        found = await asyncio.gather(*(self._list(plural, query) for plural in query.kinds.split(",")))
        return [item for items in found for item in items]

    async def _list(self, plural: str, query: Query) -> list[KubeObject]:
        fields = ",".join(filter(None, (query.fields, query.name and f"metadata.name={query.name}")))
        pages = self._kube.pages(collection(plural, query.namespace), fields, query.labels)
        found = [TYPES[plural] | item async for page in pages for item in page.get("items") or ()]
        for item in found:
            item["metadata"].pop("managedFields", None)
            if plural == "secrets":
                item["data"] = dict.fromkeys(item.get("data", {}), "")
        return found

    def apply(self, objects: Sequence[KubeObject]) -> None:
        options = {"params": {"fieldManager": names.OWNER, "force": "true"}}
        for item in objects:
            self._wait(
                self._kube.call("PATCH", _path(item), "application/apply-patch+yaml", json=item, **options)
            )

    def create(self, wanted: KubeObject) -> None:
        self._write("POST", _place(wanted), wanted, conflicts=(409,))

    def replace(self, wanted: KubeObject) -> None:
        self._write("PUT", _path(wanted), wanted, conflicts=(404, 409))

    def _write(self, method: str, path: str, wanted: KubeObject, conflicts: Sequence[int]) -> None:
        try:
            self._wait(self._kube.call(method, path, json=wanted))
        except ApiError as error:
            if error.status in conflicts:
                raise ConflictError(str(error)) from None
            raise

    def patch(self, target: KubeObject, patch: KubeObject) -> None:
        self._wait(self._kube.call("PATCH", _path(target), "application/merge-patch+json", json=patch))

    def delete(self, objects: Sequence[KubeObject]) -> None:
        for item in objects:
            self._unless_gone("DELETE", item, json={"propagationPolicy": "Background"})
        for item in objects:
            if not poll(lambda: not self._is_leaving(item) or None, _DELETION_SECONDS):  # noqa: B023
                raise GpuwrightError(f"{drift.title(item)} is still there after {_DELETION_SECONDS} s.")

    def _is_leaving(self, item: KubeObject) -> bool:
        return "deletionTimestamp" in self._unless_gone("GET", item).get("metadata", {})

    def _unless_gone(self, method: str, item: KubeObject, **options: Any) -> KubeObject:
        try:
            return self._wait(self._kube.call(method, _path(item), **options))
        except ApiError as error:
            if error.status != 404:
                raise
        return {}

    def secret_data(self, namespace: str, name: str) -> dict[str, str]:
        return dict(self._wait(self._kube.get(f"{collection('secrets', namespace)}/{name}"))["data"])

    def output_of(self, pod: KubeObject, container: str, command: Sequence[str]) -> str | None:
        raise GpuwrightError("The portal has no right to run commands in pods.")
