"""Installs or upgrades NVIDIA's driver."""

from gpuwright.controller.planning.step import Step, StepDoc
from gpuwright.controller.steps.driver import plan, undo

DRIVER = Step(
    "driver",
    plan_host=plan.plan,
    undo_host=undo.plan,
    on_bare_hosts=True,
    doc=StepDoc(
        "Install or upgrade NVIDIA's driver on the GPU hosts",
        touches=[
            "The driver's packages, which are then held, and the kernel's headers",
            "`/etc/apt/sources.list.d/gpuwright-nvidia-driver.list` or "
            "`/etc/yum.repos.d/gpuwright-nvidia-driver.repo`, with NVIDIA's key for dnf",
            "`/etc/modprobe.d/gpuwright-nvidia.conf`, which keeps nouveau from the cards",
            "On Ubuntu, a drop-in for `nvidia-persistenced`. With a UEK kernel, DKMS's choice of compiler.",
        ],
        disruption="A host with a working driver is left alone, unless `gpuwright_driver_version` names "
        "another. A change of version, or taking the cards from nouveau, drains and reboots the host. That "
        "needs consent.",
        undo="`rollback` returns to the earlier version. `remove` leaves the driver installed, and takes out "
        "our files and holds.",
    ),
)
