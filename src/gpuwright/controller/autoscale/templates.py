"""Predicting a machine's Node before the machine is up."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from gpuwright.controller.autoscale.snapshot import Snapshot
from gpuwright.controller.config.inventory.model import Target
from gpuwright.controller.planning import modes
from gpuwright.controller.planning.parking import pool_labels
from gpuwright.controller.planning.survey import HostSurvey, Machine
from gpuwright.controller.steps.labels import plan as label_plan
from gpuwright.shared import names
from gpuwright.shared.gpu import offer
from gpuwright.shared.gpu.cards import CARDS_ANNOTATION, SharedCard, published_cards, to_annotation
from gpuwright.shared.gpu.smi import Card, Reading
from gpuwright.shared.kube.matching import lasting_taints
from gpuwright.shared.kube.objects import KubeObject
from gpuwright.shared.kube.pod_facts import annotations_of, controller_of, labels_of

# Unknown CPU and memory must not rule out any pod. The pool's first Node then shows the real amounts.
_UNKNOWN = {"cpu": "100000", "memory": "1000Ti"}
_LABELS_FROM_TWIN = (
    "kubernetes.io/arch",
    "node.kubernetes.io/instance-type",
    "topology.",
    "aliyun.accelerator/",
)


class Expected(NamedTuple):
    node: KubeObject
    # The DaemonSets' pods that it will get.
    pods: Sequence[KubeObject]


class _Declared(Machine):
    """A machine of which only the cards are known, from its settings."""

    @cached_property
    def reading(self) -> Reading:
        model, sizes = self.settings.pool_card_model or "", enumerate(self.settings.pool_cards)
        return Reading(tuple(Card(index, "", model, mib, "", "") for index, mib in sizes))


def is_twin(one: Target, other: Target) -> bool:
    """Tell whether the inventory describes the two hosts as the same kind of machine."""
    fields = ("pool_cards", "pool_card_model", "pool_cpu", "pool_memory")
    return all(getattr(one.settings, field) == getattr(other.settings, field) for field in fields)


def expected(target: Target, own: KubeObject | None, twin: KubeObject | None, snapshot: Snapshot) -> Expected:
    """Return the Node and DaemonSet pods that the machine will have once it is up.

    The facts come first from its own Node, then from a twin's Node, and then from the settings.
    """
    settings = target.settings
    name = own["metadata"]["name"] if own else settings.node_name or target.name.lower()
    labels = _declared_labels(target, name)
    offered = _UNKNOWN | {"cpu": str(settings.pool_cpu)} if settings.pool_cpu else dict(_UNKNOWN)
    offered |= {"memory": f"{settings.pool_memory}Mi"} if settings.pool_memory else {}
    if twin:
        labels |= {key: value for key, value in labels_of(twin).items() if key.startswith(_LABELS_FROM_TWIN)}
    if known := own or twin:
        # A device plugin that is not running offers 0 of what it will offer again.
        last = known["status"].get("allocatable", {})
        offered |= {key: "1" if "/" in key else amount for key, amount in last.items()}
    labels |= (labels_of(own) if own else {}) | pool_labels(target) | modes.labels_for(settings)
    labels.pop(names.PARKED, None)

    limit = modes.labels_for(settings).get(names.ENFORCEMENT_LABEL, "")
    times = settings.oversubscription if settings.mode == names.ON_DEMAND_MODE else 0
    cards = [
        one.offered(limit, times) for one in (_shared_cards(target, own, twin) if settings.shares else ())
    ]
    offered[names.GPU_PERCENT] = str(sum(card.percent for card in cards))
    slices = modes.pods_per_card(settings)
    count = labels.get(names.COUNT_LABEL, "")
    offered[names.WHOLE_GPU] = str(slices * (int(count) if count.isdecimal() else len(settings.pool_cards)))
    annotations = (annotations_of(own) if own else {}) | {CARDS_ANNOTATION: to_annotation(cards)}
    node = {
        "metadata": {"name": name, "labels": labels, "annotations": annotations},
        "spec": {"taints": lasting_taints(own) if own else []},
        "status": {"allocatable": offered},
    }
    return Expected(node, _daemons(name, twin, snapshot))


def _declared_labels(target: Target, name: str) -> dict[str, str]:
    labels = label_plan.wanted(_Declared(target, HostSurvey.model_construct()))  # type: ignore[call-arg]
    if not target.settings.pool_card_model:
        del labels[names.MODEL_LABEL]
    return {
        "kubernetes.io/hostname": name,
        "kubernetes.io/os": "linux",
        "kubernetes.io/arch": "amd64",
    } | labels


def _shared_cards(target: Target, own: KubeObject | None, twin: KubeObject | None) -> Sequence[SharedCard]:
    """Return the cards that the machine will share. All count as healthy, because a start may fix a card."""
    unit, whole = target.settings.share_unit_mib, target.settings.mode == names.MIXED_MODE
    for seen in (published_cards(node) for node in (own, twin) if node):
        if seen and seen[0].unit_mib == unit:
            return [replace(one, healthy=True, problem="", whole=whole) for one in seen if not one.withheld]
    sizes = enumerate(target.settings.pool_cards)
    return [
        SharedCard(index, f"expected-{index}", "", offer.expected_units(mib, unit), True, unit, whole=whole)
        for index, mib in sizes
    ]


def _daemons(name: str, twin: KubeObject | None, snapshot: Snapshot) -> list[KubeObject]:
    def by_owner(node: str) -> dict[str, KubeObject]:
        pods = (pod for pod in snapshot.pods_on(node) if controller_of(pod) == "DaemonSet")
        return {pod["metadata"]["ownerReferences"][0]["name"]: pod for pod in pods}

    present = by_owner(name)
    return [
        pod
        | {"metadata": pod["metadata"] | {"uid": f"{name}/{owner}"}, "spec": pod["spec"] | {"nodeName": name}}
        for owner, pod in (by_owner(twin["metadata"]["name"]) if twin else {}).items()
        if owner not in present
    ]
