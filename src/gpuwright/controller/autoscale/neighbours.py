"""The scheduler's rules between pods: required pod affinity and anti-affinity, and host ports."""

from collections.abc import Iterable, Mapping

from gpuwright.shared.kube.matching import REQUIRED, selects
from gpuwright.shared.kube.objects import KubeObject
from gpuwright.shared.kube.pod_facts import containers_of, labels_of

_HOSTNAME = "kubernetes.io/hostname"


def _terms(pod: KubeObject, kind: str) -> list[KubeObject]:
    return ((pod["spec"].get("affinity") or {}).get(kind) or {}).get(REQUIRED) or []


def _term_selects(term: KubeObject, owner: KubeObject, other: KubeObject) -> bool:
    """Tell whether an affinity term of the pod ``owner`` selects the pod ``other``.

    Of a namespace's labels, only the one with its name is known here.
    """
    namespace, listed = other["metadata"]["namespace"], term.get("namespaces") or ()
    selector = term.get("namespaceSelector")
    if listed or selector is not None:
        near = namespace in listed or selects(selector, {"kubernetes.io/metadata.name": namespace})
    else:
        near = namespace == owner["metadata"]["namespace"]
    return near and selects(term.get("labelSelector"), labels_of(other))


def _ports(pod: KubeObject) -> set[tuple[int, str]]:
    ports = (port for container in containers_of(pod) for port in container.get("ports") or ())
    return {(port["hostPort"], port.get("protocol", "TCP")) for port in ports if port.get("hostPort")}


class Neighbours:
    """Where a pod must run and must not run, given the pods that are already placed."""

    def __init__(
        self, pod: KubeObject, placed: Iterable[KubeObject], nodes: Mapping[str, KubeObject]
    ) -> None:
        self._forbidden: dict[tuple[str, str], str] = {}
        attracting, repelling, ports = _terms(pod, "podAffinity"), _terms(pod, "podAntiAffinity"), _ports(pod)
        self._needed = [(term["topologyKey"], set[str]()) for term in attracting]
        for other in placed:
            if not (attracting or repelling or ports or "affinity" in other["spec"]):
                continue
            labels = labels_of(nodes[other["spec"]["nodeName"]])
            apart = [term for term in repelling if _term_selects(term, pod, other)]
            apart += [term for term in _terms(other, "podAntiAffinity") if _term_selects(term, other, pod)]
            for key in {term["topologyKey"] for term in apart} & labels.keys():
                self._forbidden[key, labels[key]] = "pod anti-affinity rules it out"
            if ports and ports & _ports(other) and _HOSTNAME in labels:
                self._forbidden[_HOSTNAME, labels[_HOSTNAME]] = "the pod's host port is taken"
            if attracting and all(_term_selects(term, pod, other) for term in attracting):
                for key, values in self._needed:
                    values.update([labels[key]] if key in labels else [])
        # The first pod of a group with affinity to itself may run anywhere.
        if not any(values for _, values in self._needed) and all(
            _term_selects(t, pod, pod) for t in attracting
        ):
            self._needed = []

    def conflict(self, node: KubeObject) -> str | None:
        labels = labels_of(node)
        if any(labels.get(key) not in values for key, values in self._needed):
            return "the pod's affinity needs a pod that is elsewhere"
        return next((self._forbidden[item] for item in labels.items() if item in self._forbidden), None)
