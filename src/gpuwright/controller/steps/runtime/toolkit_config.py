"""Finds settings in the NVIDIA toolkit's config.toml that block cards."""

import tomllib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from gpuwright.controller.planning.survey import TOOLKIT_CONFIG, Machine
from gpuwright.controller.planning.toolkit_switches import ACCEPT_VARIABLE, is_wanted
from gpuwright.controller.steps.toolkit import plan as toolkit

# From this version on, the mode `auto` no longer means `legacy`.
_CDI_BY_DEFAULT = "1.18"


@dataclass(frozen=True)
class Obstacle:
    cause: str
    fix: str
    # Whether no unprivileged container can get a card. Otherwise that depends on more than this file.
    certain: bool

    def __str__(self) -> str:
        return f"{self.cause} {self.fix}"


def obstacles(machine: Machine) -> Iterator[Obstacle]:
    """Yield the settings that stop NVIDIA_VISIBLE_DEVICES from working. Our pods get cards that way."""
    try:
        config = _read(machine)
    except tomllib.TOMLDecodeError as error:
        yield Obstacle(
            f"{TOOLKIT_CONFIG} is not valid TOML: {error}.",
            "Correct it: the nvidia runtime starts no container while it cannot read this file.",
            certain=False,  # Its parser is more lenient than ours.
        )
        return
    is_ours = is_wanted(machine) or any(entry.step == "booking" for entry in machine.survey.journal)
    if config.get(ACCEPT_VARIABLE) is False and not is_ours:
        yield Obstacle(
            f"{TOOLKIT_CONFIG} sets {ACCEPT_VARIABLE} = false, so the nvidia runtime ignores "
            "NVIDIA_VISIBLE_DEVICES, with which gpuwright gives a container its card.",
            _set(f"{ACCEPT_VARIABLE}=true")
            + " Or set gpuwright_require_booking, which works with it." * machine.is_gpu_node,
            certain=True,
        )
    if mode(machine) == "cdi":
        yield Obstacle(
            f'{TOOLKIT_CONFIG} sets mode = "cdi", so containers get only cards whose UUID is in a CDI file.',
            "Check that `nvidia-ctk cdi list` shows every card's UUID, also after each change of driver.",
            certain=False,
        )
    if mode(machine) == "csv" and machine.survey.pci_cards:
        yield Obstacle(
            f'{TOOLKIT_CONFIG} sets mode = "csv", which is meant for Jetson boards and not for PCI cards.',
            _set("nvidia-container-runtime.mode=auto"),
            certain=False,
        )
    if _value(config, "nvidia-container-cli", "no-cgroups") is True and _is_legacy(machine, mode(machine)):
        yield Obstacle(
            f"{TOOLKIT_CONFIG} sets no-cgroups = true, as rootless Docker needs. A container that root's "
            "Docker or containerd starts may then see a card that it cannot open.",
            _set("nvidia-container-cli.no-cgroups=false"),
            certain=False,
        )


def _read(machine: Machine) -> dict[str, Any]:
    return tomllib.loads(machine.files.get(TOOLKIT_CONFIG, b"").decode("utf-8-sig", "replace"))


def mode(machine: Machine) -> str:
    with suppress(tomllib.TOMLDecodeError):
        return str(_value(_read(machine), "nvidia-container-runtime", "mode") or "auto")
    return "auto"


def _value(config: dict[str, Any], table: str, key: str) -> Any:
    section = config.get(table)
    return section.get(key) if isinstance(section, dict) else None


def _is_legacy(machine: Machine, mode: str) -> bool:
    installed = machine.survey.packages.get("nvidia-container-toolkit")
    is_old = installed is not None and toolkit.order(installed.version) < toolkit.order(_CDI_BY_DEFAULT)
    return mode == "legacy" or (mode == "auto" and is_old)


def _set(assignment: str) -> str:
    return f"If your site allows it, run `nvidia-ctk config --in-place --set {assignment}` there."
