"""Settings for the NVIDIA driver."""

import re
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator

from gpuwright.shared import pins
from gpuwright.shared.setting import setting
from gpuwright.shared.values import Fingerprint, Number, Url


def _driver_version(value: Any) -> str:
    if isinstance(value, float):  # 580.10 would have become 580.1.
        raise ValueError("expected a version in quotes")
    if not re.fullmatch(r"\d{3}(\.\d{1,3}){0,2}", str(value).strip(), re.ASCII):
        raise ValueError("expected a branch or a version, such as 580 or 580.95.05")
    return str(value).strip()


class DriverSettings(BaseModel):
    driver_version: Annotated[str, BeforeValidator(_driver_version)] | None = setting(
        None,
        "A driver branch, such as 580, or an exact version. A working driver of another version is replaced. "
        "If unset, a driver is installed only on hosts that have none.",
        "driver",
    )
    driver_modules: Literal["open", "proprietary"] | None = setting(
        None,
        "The kind of kernel modules to install with a driver. If unset, it is chosen to suit the cards.",
        "driver",
    )
    driver_repository: Url = setting(
        pins.DRIVER_REPOSITORY, "For the RHEL family: NVIDIA's CUDA repositories, or a mirror.", "driver"
    )
    driver_key_fingerprint: Fingerprint = setting(
        pins.DRIVER_KEY_FINGERPRINT, "The fingerprint that the driver repository's key must have.", "driver"
    )
    reboot_timeout: Number = setting(
        900,
        "Seconds to wait for a host to return after a reboot, and again for its Node to be ready.",
        "driver",
        cluster=True,
        ge=10,
        le=86400,
    )
