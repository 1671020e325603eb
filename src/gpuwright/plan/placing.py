"""Which node a workspace could run on. A home that is a folder must have its node before the pod exists."""

from collections.abc import Sequence

from gpuwright import names, pods
from gpuwright.errors import InputError
from gpuwright.objects import users
from gpuwright.objects.common import KubeObject
from gpuwright.objects.workspace import Blueprint
from gpuwright.sharing.usage import cluster_usage


def best_node(
    blueprint: Blueprint, nodes: list[KubeObject], residents: list[KubeObject], home_on: str | None = None
) -> KubeObject:
    """Of the nodes that could ever hold it, one that is open and has the most room now."""
    settings, user = blueprint.settings, blueprint.gpu_user
    resource, wanted = next(iter(users.gpu_limits(user, settings).items()), ("", "0"))
    cards = {usage.name: usage.cards for usage in cluster_usage(nodes, residents)}

    def room(node: KubeObject) -> tuple[int, int]:
        """The most that one pod could get there, and what it could get now."""
        name = node["metadata"]["name"]
        if resource == names.GPU_MEM:
            own = cards.get(name, ())
            free = max((card.free for card in own if card.healthy), default=0)
            return max((card.total for card in own), default=0), free
        here = [pod for pod in residents if pod["spec"].get("nodeName") == name]
        if not resource:
            return 0, -len(here)
        # Not allocatable, which falls to 0 while a node is off.
        total = _count(node["status"].get("capacity", {}).get(resource, "0"))
        return total, total - _held(here, resource)

    def could_hold(node: KubeObject) -> bool:
        about = node["metadata"]
        has_image = settings.image_registry or user.orion or names.MODEL_LABEL in about["labels"]
        named = all(name in (None, about["name"]) for name in (home_on, blueprint.spec.node))
        labelled = blueprint.node_selector().items() <= about["labels"].items()
        large = room(node)[0] >= int(wanted) or (not pods.is_ready(node) and not room(node)[0] and home_on)
        return bool(has_image and named and labelled and large)

    candidates = [node for node in nodes if could_hold(node)]
    if not candidates:
        raise InputError(_nowhere(blueprint, nodes, home_on))
    return max(candidates, key=lambda node: (_is_for_anybody(node), _is_open(node), room(node)[1]))


def all_closed(nodes: Sequence[KubeObject]) -> bool:
    """Whether every node for workspaces is parked, or has yet to pass the checks that come later."""
    passing = (names.PARKED, names.UNVERIFIED_TAINT)
    taints = [node["spec"].get("taints", ()) for node in nodes if _is_for_anybody(node)]
    return bool(taints) and all(any(taint["key"] in passing for taint in own) for own in taints)


def _count(quantity: str) -> int:
    return int(quantity.replace("k", "000"))


def _held(residents: Sequence[KubeObject], resource: str) -> int:
    limits = [
        one.get("resources", {}).get("limits", {}) for pod in residents for one in pod["spec"]["containers"]
    ]
    return sum(_count(amounts.get(resource, "0")) for amounts in limits)


def _is_open(node: KubeObject) -> bool:
    return pods.is_ready(node) and not node["spec"].get("unschedulable")


def _is_for_anybody(node: KubeObject) -> bool:
    """Without a taint that will stay and that a workspace does not tolerate."""
    return all(
        taint["effect"] == "PreferNoSchedule"
        or taint["key"] in (names.WHOLE_GPU, names.PARKED, names.UNVERIFIED_TAINT)
        or taint["key"].startswith("node.kubernetes.io/")
        for taint in node["spec"].get("taints", ())
    )


def _nowhere(blueprint: Blueprint, nodes: Sequence[KubeObject], home_on: str | None) -> str:
    user, asks = blueprint.gpu_user, users.gpu_in_words(blueprint.gpu_user)
    start = f"The workspace {blueprint.name} asks for {asks}"
    labels = [node["metadata"]["labels"] for node in nodes]
    models = sorted({own[names.MODEL_LABEL] for own in labels if names.MODEL_LABEL in own})
    if home_on:
        start += f" on {blueprint.spec.node}" if blueprint.spec.node else ""
        return f"{start}, but its home lies on {home_on}, which cannot offer that."
    if not models and not user.orion:
        return f"{start}, but no GPU node is set up. Run gpuwright apply first."
    where = f"{blueprint.spec.node} does not offer" if blueprint.spec.node else "no node offers"
    if user.gpu_model and blueprint.node_selector()[names.MODEL_LABEL] not in models:
        return f"{start}, but no node has that model. There are: {', '.join(models)}."
    if user.gpus:
        return f"{start}, but {where} that. Whole cards come from nodes with gpuwright_mode: exclusive."
    return f"{start}, but {where} that. `gpuwright inspect` shows the cards."
