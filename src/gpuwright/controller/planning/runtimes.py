"""What the plans for Docker and for containerd have in common."""

from typing import Any

from gpuwright.controller.planning.survey import Containerd, Docker, Machine

NVIDIA = "nvidia"
_EXPOSURE = (
    "With nvidia as the default runtime, a container whose image sets NVIDIA_VISIBLE_DEVICES=all, as CUDA "
    "images do, sees every card of this host even if it booked none. gpuwright_require_booking prevents that."
)


def exposure(machine: Machine) -> list[str]:
    """Return the warning for making nvidia the default runtime, if one is needed."""
    return [] if machine.settings.require_booking else [_EXPOSURE]


def daemon(machine: Machine, runtime: Docker | Containerd, verb: str, /, **expected: Any) -> dict[str, Any]:
    """Return the description that the host uses to reload or restart a runtime, and to check it."""
    described = runtime.model_dump(include={"kind", "unit", "program", "address", "config"})
    if isinstance(runtime, Containerd) and runtime.embedded:
        described["embedded"] = True
    return {**described, "verb": verb, "timeout": machine.settings.health_timeout, **expected}
