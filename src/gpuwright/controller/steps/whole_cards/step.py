"""Tells the device plugin on mixed nodes that it may offer whole cards.

This comes after the scheduler step. A scheduler that does not yet ask the extender about nvidia.com/gpu
would send waiting pods to cards that have shares, and the kubelet would fail those pods.
"""

from gpuwright.controller.planning.component import Component
from gpuwright.controller.planning.model import World
from gpuwright.controller.planning.step import RenderInput, StepDoc
from gpuwright.shared import names
from gpuwright.shared.changes import Note, Planned
from gpuwright.shared.kube.objects import KubeObject, metadata


class WholeCards(Component):
    name = "whole_cards"
    title = "whole cards on mixed nodes"

    def build(self, given: RenderInput) -> list[KubeObject]:
        if not given.has_mixed_nodes:
            return []
        about = metadata(names.WHOLE_CARDS_READY, "kube-system", component=self.name)
        purpose = f"While this exists, the device plugin offers {names.WHOLE_GPU} on mixed nodes."
        return [{"apiVersion": "v1", "kind": "ConfigMap", "metadata": about, "data": {"purpose": purpose}}]

    def plan(self, world: World) -> Planned:
        inventory = world.inventory
        if inventory.settings.second_scheduler:
            schedulers_ask = inventory.covers_cluster
        else:
            schedulers_ask = (
                0
                < len(inventory.control_planes)
                == len(set(inventory.control_planes) & set(inventory.selected))
            )
        if schedulers_ask:
            yield from self.converge(world)
        elif inventory.has_mixed_nodes and not self.live(world):
            yield Note(
                f"Mixed nodes offer no {names.WHOLE_GPU} until one run has covered every control plane. "
                "Run apply without --limit."
            )

    def warnings(self, world: World, wanted: object) -> list[str]:
        if not world.inventory.settings.second_scheduler:
            return []
        return [
            f"Pods that ask for {names.WHOLE_GPU} need schedulerName: {names.SECOND_SCHEDULER}. The default "
            "scheduler may send them to a mixed node with no idle card, where they fail."
        ]


WHOLE_CARDS = WholeCards().step(
    StepDoc(
        "Let mixed nodes offer whole cards",
        touches=[f"The ConfigMap `{names.WHOLE_CARDS_READY}` in `kube-system`, if any node is `mixed`"],
        undo="The ConfigMap is deleted. Running pods keep their cards.",
    ),
    checks=("gpu_pod",),
)
