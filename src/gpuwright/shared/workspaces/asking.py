"""How a pod of ours asks for a GPU."""

import math
from dataclasses import dataclass

from gpuwright.shared import names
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

    def units(self, settings: WorkspaceDefaults) -> int:
        """Return the share, rounded up to the cluster's unit."""
        return math.ceil(self.gib * 1024 / settings.share_unit_mib)

    def limits(self, settings: WorkspaceDefaults) -> dict[str, str]:
        """Return the entries for the container's ``resources.limits``."""
        amounts = {names.GPU_MEM: self.units(settings), names.WHOLE_GPU: self.cards}
        return {resource: str(amount) for resource, amount in amounts.items() if amount}

    def placing(self, settings: WorkspaceDefaults) -> KubeObject:
        """Return the scheduling fields and pull secrets for the pod's ``spec``."""
        selector = {names.MODEL_LABEL: label_value(self.model)} if self.model else {}
        if self.cards:
            # A time slice has the same resource name.
            selector[names.MODE_LABEL] = "exclusive"
        return {
            "tolerations": tolerations(settings),
            **pull_secrets(settings.image_pull_secrets),
            **({"nodeSelector": selector} if selector else {}),
            **({"schedulerName": names.SECOND_SCHEDULER} if self.gib and settings.second_scheduler else {}),
        }
