"""Which node a workspace could run on. A home that is a folder must have its node before the pod exists."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from gpuwright.shared import names
from gpuwright.shared.errors import InputError
from gpuwright.shared.gpu.usage import CardUsage, cluster_usage
from gpuwright.shared.kube import pods
from gpuwright.shared.kube.objects import KubeObject
from gpuwright.shared.workspaces import asking, users
from gpuwright.shared.workspaces.blueprint import Blueprint, Steering
from gpuwright.shared.workspaces.defaults import WorkspaceDefaults
from gpuwright.shared.workspaces.pod_keys import PodKeys


@dataclass(frozen=True)
class Neighbour:
    """Another workspace whose home is on ``node``. ``coming`` holds the limits that it is about to book."""

    node: str
    coming: Mapping[str, str]


class Room:
    """The nodes, and what the pods on them have booked. One Room serves any number of workspaces."""

    def __init__(
        self, nodes: Sequence[KubeObject], list_pods: Callable[[], Sequence[KubeObject]] = tuple
    ) -> None:
        self.nodes, self._list_pods = nodes, list_pods

    @cached_property
    def residents(self) -> Mapping[str | None, list[KubeObject]]:
        by_node = defaultdict(list)
        for pod in self._list_pods():
            by_node[pod["spec"].get("nodeName")].append(pod)
        return by_node

    @cached_property
    def cards(self) -> Mapping[str, list[CardUsage]]:
        residents = [pod for own in self.residents.values() for pod in own]
        return {usage.name: usage.cards for usage in cluster_usage(list(self.nodes), residents)}


class _Fit:
    """How the part of a workspace that holds the GPU fits on each node."""

    def __init__(
        self, blueprint: Blueprint, room: Room, home_on: str | None, neighbours: Sequence[Neighbour] = ()
    ) -> None:
        settings, user = blueprint.settings, blueprint.gpu_user
        self._settings, self._room, self._neighbours = settings, room, neighbours
        self._resource, wanted = next(iter(users.gpu_limits(user, settings).items()), ("", "0"))
        self.wanted = int(wanted)
        self._card_count = user.gpu_count
        selector, only = blueprint.node_selector().items(), {home_on, blueprint.spec.node} - {None}
        # The nodes that it may use, whatever the size of their cards.
        self.allowed = [
            node
            for node in room.nodes
            if (
                settings.own_image_in_registry
                or user.orion
                or names.MODEL_LABEL in node["metadata"]["labels"]
            )
            and only <= {_name(node)}
            and selector <= node["metadata"]["labels"].items()
            and _takes_such_a_share(node, user)
        ]

    def _cards(self, node: KubeObject) -> list[CardUsage]:
        return self._room.cards.get(_name(node), [])

    def _sizes(self, node: KubeObject) -> list[int]:
        if self._resource == names.GPU_MEM:
            return [card.lease_units or card.total for card in self._cards(node)]
        if self._resource == names.WHOLE_GPU and self._cards(node):
            # A mixed node publishes its cards some seconds before the kubelet counts them.
            return [sum(not card.withheld for card in self._cards(node))]
        # Not allocatable, which falls to 0 while a node is off.
        return [_count(node["status"].get("capacity", {}).get(self._resource, "0"))]

    def most(self, node: KubeObject) -> int:
        """Return the most that one pod could ever get there. 0 may also mean that it is not known yet."""
        return self._one_pod_gets(self._sizes(node))

    def _one_pod_gets(self, amounts: Sequence[int]) -> int:
        """Return the largest request that the amounts can serve, in equal parts from its cards."""
        largest = sorted(amounts)[-self._card_count :]
        return largest[0] * self._card_count if len(largest) == self._card_count else 0

    def is_too_small(self, node: KubeObject) -> bool:
        return any(self._sizes(node)) and self.most(node) < self.wanted

    def _free(self, node: KubeObject) -> int:
        """Return what one pod could get there, once the neighbours have started."""
        here = self._room.residents.get(_name(node), [])
        if not self._resource:
            return -len(here)
        if self._resource == names.GPU_MEM:
            rooms = [card.room for card in self._cards(node)] or [0]
        elif self._resource == names.WHOLE_GPU and self._cards(node):
            rooms = [sum(card.healthy and not card.pods for card in self._cards(node))]
        else:
            rooms = [self.most(node) - _held(here, self._resource)]
        for neighbour in (one for one in self._neighbours if one.node == _name(node)):
            amount = _count(neighbour.coming.get(self._resource, "0"))
            card = min((room for room in rooms if room >= amount), default=max(rooms))
            rooms[rooms.index(card)] -= amount
        return self._one_pod_gets(rooms)

    def rank(self, node: KubeObject) -> tuple[bool, bool, bool, float, int]:
        """Return a sort key: an open node with room now, then few homes for its size, then most room."""
        free, homes = self._free(node), sum(one.node == _name(node) for one in self._neighbours)
        crowding = homes / (sum(self._sizes(node)) or 1)
        has_room = free >= self.wanted or not self._resource
        return _admits_workspaces(node, self._settings), _is_open(node), has_room, -crowding, free


def best_node(
    blueprint: Blueprint,
    nodes: Sequence[KubeObject],
    residents: Sequence[KubeObject],
    home_on: str | None = None,
    neighbours: Sequence[Neighbour] = (),
) -> KubeObject:
    """Return the best of the nodes that could ever hold the workspace. Raise InputError if there is none."""
    fit = _Fit(blueprint, Room(nodes, lambda: residents), home_on, neighbours)
    candidates = [
        node
        for node in fit.allowed
        if fit.most(node) >= fit.wanted
        or (home_on and not pods.is_ready(node) and not fit.is_too_small(node))
    ]
    if not candidates:
        raise InputError(_why_no_node(blueprint, nodes, home_on))
    return max(candidates, key=fit.rank)


def is_too_large(blueprint: Blueprint, room: Room, home_on: str | None) -> bool:
    """Tell whether every node that the workspace may use is known to offer less than it asks for."""
    fit = _Fit(blueprint, room, home_on)
    return bool(fit.allowed) and all(map(fit.is_too_small, fit.allowed))


def steering(blueprint: Blueprint, room: Room, home_is_tied: bool) -> Steering | None:
    """Choose nodes for a notebook's server, which holds no GPU itself, by where its default kernel fits."""
    fit = _Fit(blueprint, room, None)
    fitting = [node for node in fit.allowed if fit.most(node) >= fit.wanted]
    if not (fit.wanted and fitting):
        return None
    too_small = tuple(_name(node) for node in fit.allowed if fit.is_too_small(node))
    # A home that only those nodes can mount must still open.
    return Steering(_name(max(fitting, key=fit.rank)), too_small, strict=not home_is_tied)


def all_closed(nodes: Sequence[KubeObject], settings: WorkspaceDefaults) -> bool:
    """Tell whether every node for workspaces is parked or not verified yet."""
    temporary = (names.PARKED, names.UNVERIFIED_TAINT)
    taints = [node["spec"].get("taints", ()) for node in nodes if _admits_workspaces(node, settings)]
    return bool(taints) and all(any(taint["key"] in temporary for taint in own) for own in taints)


def _takes_such_a_share(node: KubeObject, user: PodKeys) -> bool:
    labels = node["metadata"]["labels"]
    is_on_demand = labels.get(names.MODE_LABEL) == names.ON_DEMAND_MODE
    takes_turns = labels.get(names.ENFORCEMENT_LABEL) == "library"
    return not user.gpu_mem or (is_on_demand == user.on_demand and (takes_turns or not user.gpu_percent))


def _name(node: KubeObject) -> str:
    return str(node["metadata"]["name"])


def _count(quantity: str) -> int:
    return int(quantity.replace("k", "000"))


def _held(residents: Sequence[KubeObject], resource: str) -> int:
    limits = [
        one.get("resources", {}).get("limits", {}) for pod in residents for one in pod["spec"]["containers"]
    ]
    return sum(_count(amounts.get(resource, "0")) for amounts in limits)


def _is_open(node: KubeObject) -> bool:
    return pods.is_ready(node) and not node["spec"].get("unschedulable")


def _admits_workspaces(node: KubeObject, settings: WorkspaceDefaults) -> bool:
    """Tell whether a workspace tolerates all of the node's permanent taints."""
    return all(
        taint["effect"] == "PreferNoSchedule"
        or taint["key"] in (names.PARKED, names.UNVERIFIED_TAINT)
        or taint["key"].startswith("node.kubernetes.io/")
        or any(_tolerates(one, taint) for one in asking.tolerations(settings))
        for taint in node["spec"].get("taints", ())
    )


def _tolerates(toleration: KubeObject, taint: KubeObject) -> bool:
    return (
        toleration["key"] == taint["key"]
        and toleration.get("effect") in (None, taint["effect"])
        and (toleration["operator"] == "Exists" or toleration.get("value", "") == taint.get("value", ""))
    )


def _why_no_node(blueprint: Blueprint, nodes: Sequence[KubeObject], home_on: str | None) -> str:
    user, asks = blueprint.gpu_user, users.gpu_in_words(blueprint.gpu_user)
    start = f"{blueprint.title} asks for {asks}"
    labels = [node["metadata"]["labels"] for node in nodes]
    models = sorted({own[names.MODEL_LABEL] for own in labels if names.MODEL_LABEL in own})
    if home_on:
        start += f" on {blueprint.spec.node}" if blueprint.spec.node else ""
        return f"{start}, but its home is on {home_on}, which cannot offer that."
    if not models and not user.orion:
        return f"{start}, but no GPU node is set up. Run gpuwright apply first."
    where = f"{blueprint.spec.node} does not offer" if blueprint.spec.node else "no node offers"
    if user.gpu_model and blueprint.node_selector()[names.MODEL_LABEL] not in models:
        return f"{start}, but no node has that model. There are: {', '.join(models)}."
    offering = [own for own in labels if blueprint.node_selector().items() <= own.items()]
    most = max((int(n) for own in offering if (n := own.get(names.COUNT_LABEL, "")).isdecimal()), default=0)
    if 0 < most < max(user.gpus, user.gpu_count):
        return f"{start}, but no node that could run it has more than {most} card{'s' * (most > 1)}."
    sharing = [node for node in nodes if node["metadata"]["labels"].get(names.SHARE_LABEL) == "true"]
    if sharing and not any(_takes_such_a_share(node, user) for node in sharing):
        if user.on_demand:
            return f"{start}, but no node has gpuwright_mode: {names.ON_DEMAND_MODE}."
        if user.gpu_percent:
            return f"{start}, but a compute ratio needs a node with gpuwright_enforcement: library."
        return f"{start}, but every sharing node is on demand. Ask for on_demand."
    if user.gpus:
        return f"{start}, but {where} that. Whole cards come from nodes in the mode mixed or exclusive."
    return f"{start}, but {where} that. `gpuwright inspect` shows the cards."
