"""Adds the nvidia runtime to Docker and containerd."""

from gpuwright.controller.planning.checks import HOST_CHECKS
from gpuwright.controller.planning.step import Step, StepDoc
from gpuwright.controller.steps.runtime import plan, undo

RUNTIME = Step(
    "runtime",
    plan_host=plan.plan,
    undo_host=undo.plan,
    checks=HOST_CHECKS,
    findings=("toolkit_config",),
    doc=StepDoc(
        "Add the nvidia runtime to Docker and containerd",
        touches=[
            "`/etc/docker/daemon.json` and `/etc/containerd/config.toml`. Your own settings in them stay.",
            "On k3s and RKE2, a drop-in for their `config.yaml`. Their service restarts.",
            "The unit `gpuwright-nvidia-devices.service`, which creates NVIDIA's device nodes at boot",
            "With `gpuwright_require_booking`, one key in `/etc/nvidia-container-runtime/config.toml`",
        ],
        disruption="Docker is reloaded or restarted, and containerd is restarted. A restart that would stop "
        "containers needs consent.",
        undo="The files get their original bytes back. In a file edited since, only our part is removed.",
    ),
)
