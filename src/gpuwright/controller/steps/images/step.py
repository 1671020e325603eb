"""Delivers gpuwright's own image, and a bundle's images, to the nodes."""

from gpuwright.controller.planning.step import Step, StepDoc
from gpuwright.controller.steps.images import plan, undo

IMAGES = Step(
    "images",
    plan_host=plan.plan_host,
    plan_cluster=plan.plan_push,
    undo_host=undo.plan,
    doc=StepDoc(
        "Load gpuwright's image onto each node, or push it to the registry",
        touches=["The images of each node's runtime, or those in `gpuwright_image_registry`"],
        undo="The loaded images are deleted. Those in a registry stay.",
    ),
)
