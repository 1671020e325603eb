"""Settings that make a share a limit."""

from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator

from gpuwright.shared.gpu import limits
from gpuwright.shared.setting import setting
from gpuwright.shared.values import Number


def _as_word(value: Any) -> str:
    """Return the setting in lower case. YAML reads a bare `off` as false."""
    return {"false": "off"}.get(word := str(value).lower(), word)


class EnforcementSettings(BaseModel):
    require_booking: bool = setting(
        False,
        "Give no card to a container that booked none, even if its image asks for all of them.",
        "runtime",
        "device_plugin",
        "booking",
        cluster=True,
    )
    enforcement: Annotated[limits.Enforcement, BeforeValidator(_as_word)] = setting(
        "off",
        "What holds new pods to their shares: off, library (ours), or driver (615 or later). "
        "Neither has run on a real card yet.",
        "runtime",
        "labels",
        "device_plugin",
        "verify",
    )
    context_mib: Number = setting(
        limits.CONTEXT_MIB,
        "The MiB of its share that the library counts for each CUDA context, and so for each process.",
        "device_plugin",
        cluster=True,
        ge=64,
        le=4096,
    )
    oversubscription: Number = setting(
        limits.OVERSUBSCRIPTION,
        "How many times each card's memory can be booked in the mode on_demand.",
        "device_plugin",
        cluster=True,
        ge=1,
        le=8,
    )
    lease_wait_seconds: Number = setting(
        limits.LEASE_WAIT_SECONDS,
        "How long a program on an on_demand node waits for GPU memory, before it fails as out of memory.",
        "device_plugin",
        cluster=True,
        ge=1,
        le=86400,
    )
