"""Converting a request to OrionX into a share, a compute ratio and on-demand mode."""

import math
import re
from typing import Any

from gpuwright.controller.migration.documents import Fields
from gpuwright.shared.workspaces.users import ORION_GPU

_PREFIX = "ORION_"


def is_asked_in(resource: dict[Any, Any]) -> bool:
    """Tell whether a resource has OrionX's resource or variables anywhere."""
    return bool(re.search(rf"'{re.escape(ORION_GPU)}'|'{_PREFIX}GMEM'", repr(resource)))


def share_keys(env: dict[str, str], holder: Fields) -> dict[str, Any]:
    """Take OrionX's variables out of ``env``, and return the keys that ask for the same."""
    asked = {
        name.removeprefix(_PREFIX): env.pop(name).strip() for name in list(env) if name.startswith(_PREFIX)
    }

    def number(name: str, default: int, least: int, most: int) -> int:
        text = asked.pop(name, "") or str(default)
        if not (re.fullmatch("[0-9]{1,9}", text) and least <= int(text) <= most):
            raise holder.error("env", f"{_PREFIX}{name} must be a whole number from {least} to {most}")
        return int(text)

    keys: dict[str, Any] = {}
    if asked.get("GMEM"):
        cards, percent = number("VGPU", 1, 1, 64), number("RATIO", 0, 0, 100)
        if cards > 1 and percent not in (0, 100):
            holder.warn("env", f"{_PREFIX}RATIO is dropped: a share on several cards takes no turns.")
            percent = 0
        keys = {
            "gpu_mem": math.ceil(number("GMEM", 0, 1, 1 << 20) / 1024) * cards,
            "gpu_count": cards if cards > 1 else None,
            "gpu_percent": percent,
            "on_demand": not number("RESERVED", 1, 0, 1),
        }
        needs = ["gpuwright_enforcement: library"] + ["gpuwright_mode: on_demand"] * keys["on_demand"]
        holder.warn(
            "env", f"the request to OrionX is now a share. It needs a node with {' and '.join(needs)}."
        )
    elif asked:
        holder.warn("env", f"there is no {_PREFIX}GMEM, so no share is booked. Add gpu_mem yourself.")
    for name in asked:
        why = "a pod's cards are all on its own node" if name == "CROSS_NODE" else "only OrionX reads it"
        holder.warn("env", f"{_PREFIX}{name} is dropped: {why}.")
    return {key: value for key, value in keys.items() if value}
