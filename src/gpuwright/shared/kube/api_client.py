"""A client for code that runs in a pod, and so has no kubectl. It needs `gpuwright[cluster]`."""

import contextlib
import json
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Self

import urllib3
from kubernetes import client, config, dynamic, stream

from gpuwright.shared import names
from gpuwright.shared.errors import GpuwrightError, UnreachableError
from gpuwright.shared.kube import drift
from gpuwright.shared.kube.client import ConflictError, KubeClient, Query
from gpuwright.shared.kube.objects import KubeObject
from gpuwright.shared.polling import poll
from gpuwright.shared.redact import redact

_CALL_SECONDS = 120
_DELETION_SECONDS = 300
_NOT_FOUND, _CONFLICT = 404, 409


class _RefusedError(GpuwrightError):
    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class ApiClient(KubeClient):
    def __init__(self, configuration: client.Configuration) -> None:
        self._configuration = configuration
        # The library would keep its list of kinds in a shared folder, under a name that others can guess.
        self._folder = tempfile.TemporaryDirectory()
        with _calling("list the API's resources"):
            cache = str(Path(self._folder.name, "discovery.json"))
            self._api = dynamic.DynamicClient(client.ApiClient(configuration), cache_file=cache)

    @classmethod
    def in_cluster(cls) -> Self:
        """Connect with the service account of the pod that this runs in."""
        configuration = client.Configuration()
        try:
            config.load_incluster_config(configuration)
        except config.ConfigException as error:
            raise GpuwrightError(f"This is not a pod with a service account token: {error}") from None
        return cls(configuration)

    def find_each(self, *queries: Query) -> list[list[KubeObject]]:
        return [[item for kind in one.kinds.split(",") for item in self._list(kind, one)] for one in queries]

    def _list(self, plural: str, query: Query) -> Iterator[KubeObject]:
        with _calling(f"list {plural}"):
            # With several terms, the library returns whatever matches any one of them.
            found = self._api.resources.search(name=plural)
            if not found:
                raise GpuwrightError(f"The cluster has no resource {plural}.")
            # Metrics have the names "nodes" and "pods" too, so the core group comes first.
            resource = min(found, key=lambda one: (bool(one.group), not one.preferred))
            fields = [query.fields, f"metadata.name={query.name}" if query.name else ""]
            listing = self._api.get(
                resource,
                namespace=query.namespace or None,
                label_selector=query.labels or None,
                field_selector=",".join(filter(None, fields)) or None,
                _request_timeout=_CALL_SECONDS,
            )
        for item in listing.to_dict()["items"]:
            item["metadata"].pop("managedFields", None)
            if item["kind"] == "Secret":
                item["data"] = dict.fromkeys(item.get("data", {}), "")
            yield item

    def _send(self, verb: str, item: KubeObject, **options: Any) -> Any:
        """Call one of the library's methods for the object that ``item`` names."""
        about = item["metadata"]
        named = {} if verb == "create" else {"name": about["name"]}
        with _calling(f"{verb.removeprefix('server_side_')} {drift.title(item)}"):
            resource = self._api.resources.get(api_version=item["apiVersion"], kind=item["kind"])
            return getattr(self._api, verb)(
                resource, namespace=about.get("namespace"), _request_timeout=_CALL_SECONDS, **named, **options
            )

    def apply(self, objects: Sequence[KubeObject]) -> None:
        for item in objects:
            self._send("server_side_apply", item, body=item, field_manager=names.OWNER, force_conflicts=True)

    def create(self, wanted: KubeObject) -> None:
        self._write("create", wanted, conflicts=(_CONFLICT,))

    def replace(self, wanted: KubeObject) -> None:
        self._write("replace", wanted, conflicts=(_CONFLICT, _NOT_FOUND))

    def _write(self, verb: str, wanted: KubeObject, conflicts: Sequence[int]) -> None:
        try:
            self._send(verb, wanted, body=wanted)
        except _RefusedError as error:
            if error.status in conflicts:
                raise ConflictError(str(error)) from None
            raise

    def patch(self, target: KubeObject, patch: KubeObject) -> None:
        self._send("patch", target, body=patch, content_type="application/merge-patch+json")

    def delete(self, objects: Sequence[KubeObject]) -> None:
        for item in objects:
            if uid := self._uid(item):
                self._unless_gone("delete", item, body={"propagationPolicy": "Background"})
                self._await_deletion(item, uid)

    def _await_deletion(self, item: KubeObject, uid: str) -> None:
        if not poll(lambda: self._uid(item) != uid or None, _DELETION_SECONDS):
            raise GpuwrightError(f"{drift.title(item)} is still there after {_DELETION_SECONDS} s.")

    def _uid(self, item: KubeObject) -> str | None:
        found = self._unless_gone("get", item)
        return str(found.metadata.uid) if found else None

    def _unless_gone(self, verb: str, item: KubeObject, **options: Any) -> Any:
        try:
            return self._send(verb, item, **options)
        except _RefusedError as error:
            if error.status == _NOT_FOUND:
                return None
            raise

    def secret_data(self, namespace: str, name: str) -> dict[str, str]:
        secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"namespace": namespace, "name": name}}
        return dict(self._send("get", secret).to_dict()["data"])

    def output_of(self, pod: KubeObject, container: str, command: Sequence[str]) -> str | None:
        # The library swaps a client's transport for the length of the call, so this needs one of its own.
        core = client.CoreV1Api(client.ApiClient(self._configuration))
        where = pod["metadata"]["name"], pod["metadata"]["namespace"]
        options = {"container": container, "command": list(command), "stdout": True, "stderr": True}
        try:
            session = stream.stream(
                core.connect_get_namespaced_pod_exec, *where, **options, _preload_content=False
            )
        except client.ApiException:
            return None
        with contextlib.closing(session):
            session.run_forever(_CALL_SECONDS)
            return str(session.read_stdout(0) or "") if session.returncode == 0 else None


@contextlib.contextmanager
def _calling(what: str) -> Iterator[None]:
    """Turn the library's errors into ours, with the server's own reason."""
    try:
        yield
    except client.ApiException as error:
        reason = str(error.reason)
        with contextlib.suppress(KeyError, TypeError, ValueError):
            reason = json.loads(error.body)["message"]
        raise _RefusedError(f"Cannot {what}: {redact(reason)}", error.status) from None
    except urllib3.exceptions.HTTPError as error:
        raise UnreachableError(f"Cannot {what}: {redact(str(error))}") from None
