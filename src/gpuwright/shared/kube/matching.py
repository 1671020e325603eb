"""The scheduler's rules that need only a pod and a Node: selectors, taints and volumes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from gpuwright.shared import names
from gpuwright.shared.kube.objects import KubeObject
from gpuwright.shared.kube.pod_facts import annotations_of, labels_of, name_of

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
# Taints that describe a Node's current state, not who may use it.
_TEMPORARY_TAINTS = ("node.kubernetes.io/", names.PARKED, names.UNVERIFIED_TAINT)


def _holds(rule: KubeObject, labels: Mapping[str, str]) -> bool:
    value, values = labels.get(rule["key"]), list(rule.get("values") or ())
    operator: str = rule["operator"]
    match operator:
        case "In" | "NotIn":
            return (value in values) == (operator == "In")
        case "Exists" | "DoesNotExist":
            return (value is not None) == (operator == "Exists")
        case "Gt" | "Lt":
            try:
                difference = int(value or "") - int(values[0])
            except (ValueError, IndexError):
                return False
            return difference > 0 if operator == "Gt" else difference < 0
    return False


def selects(selector: KubeObject | None, labels: Mapping[str, str]) -> bool:
    """Tell whether a label selector matches. An empty one matches everything, and None matches nothing."""
    return (
        selector is not None
        and (selector.get("matchLabels") or {}).items() <= labels.items()
        and all(_holds(rule, labels) for rule in selector.get("matchExpressions") or ())
    )


def _meets(terms: Sequence[KubeObject], node: KubeObject) -> bool:
    fields = {"metadata.name": node["metadata"]["name"]}
    return any(
        (term.get("matchExpressions") or term.get("matchFields"))
        and selects(term, labels_of(node))
        and all(_holds(rule, fields) for rule in term.get("matchFields") or ())
        for term in terms
    )


def tolerates(pod: KubeObject, taint: KubeObject) -> bool:
    return taint["effect"] == "PreferNoSchedule" or any(
        (one.get("effect") or taint["effect"]) == taint["effect"]
        and (one.get("key") or taint["key"]) == taint["key"]
        and (one.get("operator") == "Exists" or one.get("value", "") == taint.get("value", ""))
        for one in pod["spec"].get("tolerations") or ()
    )


def taints_of(node: KubeObject) -> list[KubeObject]:
    return node["spec"].get("taints") or []


def has_taint(node: KubeObject, key: str) -> bool:
    return any(taint["key"] == key for taint in taints_of(node))


def lasting_taints(node: KubeObject) -> list[KubeObject]:
    return [taint for taint in taints_of(node) if not taint["key"].startswith(_TEMPORARY_TAINTS)]


@dataclass(frozen=True)
class Tie:
    """A limit on a pod's nodes: one of ``terms`` must match. ``otherwise`` is the message if none does."""

    terms: Sequence[KubeObject]
    otherwise: str


class Ties:
    """Finds what ties a pod to some nodes."""

    def __init__(self, claims: Sequence[KubeObject] = (), volumes: Sequence[KubeObject] = ()) -> None:
        self._claims = {name_of(claim): claim for claim in claims}
        self._volumes = {name_of(volume): volume for volume in volumes}
        self._reserved = {
            name_of({"metadata": volume["spec"]["claimRef"]}): volume
            for volume in volumes
            if volume["spec"].get("claimRef") and volume.get("status", {}).get("phase") != "Released"
        }

    def of(self, pod: KubeObject) -> list[Tie]:
        spec, found = pod["spec"], []
        for key, value in (spec.get("nodeSelector") or {}).items():
            term = {"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]}
            found.append(Tie([term], f"the pod's nodeSelector asks for {key}={value}"))
        if required := ((spec.get("affinity") or {}).get("nodeAffinity") or {}).get(REQUIRED):
            found.append(Tie(required["nodeSelectorTerms"], "the pod's node affinity rules it out"))
        return [*found, *self._by_volumes(pod)]

    def _by_volumes(self, pod: KubeObject) -> Iterator[Tie]:
        for mounted in pod["spec"].get("volumes") or ():
            if "ephemeral" in mounted:
                title = f"{name_of(pod)}-{mounted['name']}"
            elif "persistentVolumeClaim" in mounted:
                title = f"{pod['metadata']['namespace']}/{mounted['persistentVolumeClaim']['claimName']}"
            else:
                continue
            if title not in self._claims:
                yield Tie([], f"the claim {title} does not exist")
                continue
            claim, elsewhere = self._claims[title], f"the volume of {title} is stored elsewhere"
            volume = self._volumes.get(claim["spec"].get("volumeName", "")) or self._reserved.get(title)
            if volume and (required := (volume["spec"].get("nodeAffinity") or {}).get("required")):
                yield Tie(required["nodeSelectorTerms"], elsewhere)
            elif not volume and (node := annotations_of(claim).get("volume.kubernetes.io/selected-node")):
                yield Tie(
                    [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}],
                    elsewhere,
                )


def mismatch(
    pod: KubeObject, ties: Sequence[Tie], node: KubeObject, taints: Sequence[KubeObject]
) -> str | None:
    """Return why the pod may not run on the node, however much room there is, or None if it may."""
    for tie in ties:
        if not _meets(tie.terms, node):
            return tie.otherwise
    for taint in taints:
        if not tolerates(pod, taint):
            return f"the pod does not tolerate the taint {taint['key']}"
    return None
