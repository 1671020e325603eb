"""The arguments of the scheduler's calls to the extender. Anything malformed or too long is an InputError."""

import re
from typing import Any, NamedTuple

from gpuwright.shared.errors import InputError
from gpuwright.shared.gpu.requests import priority_of, request_fault, size_of
from gpuwright.shared.gpu.sizes import Size
from gpuwright.shared.teams.quota import Asker

# Several times what Kubernetes supports: 5,000 nodes, and 110 pods on each.
MAX_NODES = 20_000
MAX_VICTIMS = 1000
_BIND_KEYS = ("PodNamespace", "PodName", "PodUID", "Node")
VICTIMS = "NodeNameToMetaVictims"
_MALFORMED = (KeyError, TypeError, AttributeError, ValueError, OverflowError)
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9.-]{0,252}")


class Asking(NamedTuple):
    """The pod that the scheduler asks about. ``fault`` says why no node could grant its request."""

    uid: str
    size: Size
    priority: int
    fault: str
    asker: Asker


def _within(most: int, entries: Any, field: str) -> Any:
    if isinstance(entries, list | dict) and len(entries) > most:
        raise InputError(f"{field} has {len(entries):,} entries, and the limit is {most:,}")
    return entries


def of_filter(body: dict[str, Any]) -> tuple[Asking, list[str]]:
    nodes = _within(MAX_NODES, body.get("NodeNames"), "NodeNames")
    if not isinstance(nodes, list) or not set(map(type, nodes)) <= {str}:
        raise InputError("NodeNames is not a list of names: set nodeCacheCapable for this extender")
    return _pod_argument(body), list(dict.fromkeys(nodes))


def of_preempt(body: dict[str, Any]) -> tuple[Asking, dict[str, tuple[list[str], int]]]:
    try:
        proposals = {
            node: (
                list({str(pod["UID"]): None for pod in _within(MAX_VICTIMS, victims["Pods"], "Pods")}),
                int(victims.get("NumPDBViolations", 0)),
            )
            for node, victims in _within(MAX_NODES, body[VICTIMS], VICTIMS).items()
        }
    except _MALFORMED:
        raise InputError(f"{VICTIMS} is not valid: set nodeCacheCapable for this extender") from None
    return _pod_argument(body), proposals


def _pod_argument(body: dict[str, Any]) -> Asking:
    try:
        pod = body["Pod"]
        uid = str(pod["metadata"].get("uid", ""))
        return Asking(uid, size_of(pod), priority_of(pod), request_fault(pod), Asker.of(pod))
    except _MALFORMED as error:
        raise InputError(f"Pod is not a valid pod: {error}") from None


def of_bind(body: dict[str, Any]) -> list[str]:
    for key in _BIND_KEYS:
        if not isinstance(body.get(key), str) or not _NAME.fullmatch(body[key]):
            raise InputError(f"{key} is missing or is not a valid name")
    return [body[key] for key in _BIND_KEYS]
