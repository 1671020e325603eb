"""The calls to a Kubernetes API server that shared code may make."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from gpuwright.shared.errors import GpuwrightError
from gpuwright.shared.kube.objects import KubeObject


class ConflictError(GpuwrightError):
    """Somebody else has created, changed or deleted the object since it was read."""


@dataclass(frozen=True)
class Query:
    """The objects to read. ``kinds`` are plural names with commas between them, as in "nodes,pods".

    Without a ``namespace`` it covers them all. ``labels`` and ``fields`` are Kubernetes selectors.
    """

    kinds: str
    name: str = ""
    namespace: str = ""
    labels: str = ""
    fields: str = ""


UNFINISHED_PODS = Query("pods", fields="status.phase!=Succeeded,status.phase!=Failed")


class KubeClient(ABC):
    """A client for one cluster. Every failure is raised as a GpuwrightError."""

    @abstractmethod
    def find_each(self, *queries: Query) -> list[list[KubeObject]]:
        """Return the objects of each query. The values of Secrets are left empty."""

    @abstractmethod
    def apply(self, objects: Sequence[KubeObject]) -> None:
        """Apply the objects on the server side, in order."""

    @abstractmethod
    def create(self, wanted: KubeObject) -> None:
        """Create an object. Raise ConflictError if it exists."""

    @abstractmethod
    def replace(self, wanted: KubeObject) -> None:
        """Replace an object. Raise ConflictError if it is gone, or has another resourceVersion."""

    @abstractmethod
    def patch(self, target: KubeObject, patch: KubeObject) -> None:
        """Send a JSON merge patch. It must hold no secret, because it may travel on a command line."""

    @abstractmethod
    def delete(self, objects: Sequence[KubeObject]) -> None:
        """Delete those of the objects that exist, and wait until they are gone."""

    @abstractmethod
    def secret_data(self, namespace: str, name: str) -> dict[str, str]:
        """Return the values of a Secret, in base64."""

    @abstractmethod
    def output_of(self, pod: KubeObject, container: str, command: Sequence[str]) -> str | None:
        """Run a command in a container. Return what it prints, or None if it fails."""

    def find(self, kinds: str, name: str = "", namespace: str = "", labels: str = "") -> list[KubeObject]:
        """Return the objects of one :class:`Query`."""
        return self.find_each(Query(kinds, name, namespace, labels))[0]

    def nodes_and_pods(self) -> tuple[list[KubeObject], list[KubeObject]]:
        """Return every Node, and every pod that can hold a share."""
        nodes, pods = self.find_each(Query("nodes"), UNFINISHED_PODS)
        return nodes, pods
