"""Labels each GPU Node with its mode and its cards."""

from gpuwright.controller.planning.step import Step, StepDoc
from gpuwright.controller.steps.labels import plan, undo

LABELS = Step(
    "labels",
    plan_cluster=plan.plan,
    undo_cluster=undo.plan,
    findings=("rival_plugin", "unknown_node"),
    doc=StepDoc(
        "Label the GPU Nodes",
        touches=["Each GPU Node's labels: its mode, its cards' model, count and size, and its pool"],
        disruption="A change of mode replaces the Node's device plugin. It is refused while pods hold cards "
        "there.",
        undo="The labels get their earlier values back.",
    ),
)
