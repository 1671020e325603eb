"""How a pod of ours asks for a GPU."""

import math
from dataclasses import dataclass

from gpuwright.shared import names
from gpuwright.shared.errors import InputError
from gpuwright.shared.gpu.cards import gib
from gpuwright.shared.kube.objects import KubeObject, label_value, pull_secrets
from gpuwright.shared.workspaces.defaults import WorkspaceDefaults


def tolerations(settings: WorkspaceDefaults, *more: str) -> list[KubeObject]:
    """Return the tolerations of users' pods, and those for ``more`` taints, written KEY[=VALUE][:EFFECT]."""
    taints = dict.fromkeys((f"{names.WHOLE_GPU}:NoSchedule", *more, *settings.tolerations))
    return [_toleration(taint) for taint in taints]


def _toleration(taint: str) -> KubeObject:
    pair, _, effect = taint.partition(":")
    key, equals, value = pair.partition("=")
    fields = {"key": key, "operator": "Equal" if equals else "Exists", "value": value, "effect": effect}
    return {name: text for name, text in fields.items() if text}


@dataclass(frozen=True)
class GpuRequest:
    """A share in GiB, or whole cards, or neither. ``model`` is as nvidia-smi or the node's label has it."""

    gib: float = 0
    cards: int = 0
    model: str | None = None
    # The number of cards that the share is divided over.
    divided_over: int = 1
    percent: int | None = None
    on_demand: bool = False

    def units(self, settings: WorkspaceDefaults) -> int:
        """Return the share, rounded up to the cluster's unit. Raise InputError if it cannot be divided."""
        units = math.ceil(self.gib * 1024 / settings.share_unit_mib)
        if spare := units % self.divided_over:
            nearest = (units - spare, units - spare + self.divided_over)
            sizes = " or ".join(gib(one, settings.share_unit_mib) for one in nearest if one)
            raise InputError(
                f"{self.gib:g} GiB cannot be divided evenly over {self.divided_over} cards, in units of "
                f"{settings.share_unit_mib} MiB. Ask for {sizes} GiB."
            )
        return units

    def labels(self) -> dict[str, str]:
        """Return the labels that the pod needs."""
        labels = {names.GPU_COUNT: str(self.divided_over)} if self.divided_over > 1 else {}
        return labels | ({names.ON_DEMAND_LABEL: "true"} if self.on_demand else {})

    def limits(self, settings: WorkspaceDefaults) -> dict[str, str]:
        """Return the entries for the container's ``resources.limits``."""
        amounts = {
            names.GPU_MEM: self.units(settings),
            names.WHOLE_GPU: self.cards,
            names.GPU_PERCENT: self.percent,
        }
        return {resource: str(amount) for resource, amount in amounts.items() if amount}

    def placing(self, settings: WorkspaceDefaults) -> KubeObject:
        """Return the scheduling fields and pull secrets for the pod's ``spec``."""
        selector = {names.MODEL_LABEL: label_value(self.model)} if self.model else {}
        if self.cards:
            # A time slice has the same resource name.
            selector[names.SLICES_LABEL] = "1"
        if self.on_demand:
            selector[names.MODE_LABEL] = names.ON_DEMAND_MODE
        second = settings.second_scheduler and (self.gib or self.cards)
        return {
            "tolerations": tolerations(settings),
            **pull_secrets(settings.image_pull_secrets),
            **({"nodeSelector": selector} if selector else {}),
            **({"schedulerName": names.SECOND_SCHEDULER} if second else {}),
        }
