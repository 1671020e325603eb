"""Installs NVIDIA's container toolkit."""

from gpuwright.controller.planning.step import Step, StepDoc
from gpuwright.controller.steps.toolkit import plan, undo

TOOLKIT = Step(
    "toolkit",
    plan_host=plan.plan,
    undo_host=undo.plan,
    # `remove` keeps the journal for as long as a container still needs the toolkit's packages.
    undo_last=True,
    findings=("apt_sources", "toolkit_version"),
    doc=StepDoc(
        "Install NVIDIA's container toolkit on the GPU hosts",
        touches=[
            "`/etc/apt/sources.list.d/nvidia-container-toolkit.list` or "
            "`/etc/yum.repos.d/nvidia-container-toolkit.repo`, and NVIDIA's key",
            "The toolkit's four packages, and `nvidia-docker2` on a host with Docker",
        ],
        disruption="The packages can take the cards from running containers. If any holds a card, the change "
        "needs consent, and the Node is drained first.",
        undo="The repository is taken out. The packages go too, unless a running container still needs them.",
    ),
)
