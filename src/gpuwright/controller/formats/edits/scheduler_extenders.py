"""Our entry in a scheduler's list of extenders, in a configuration or in the older Policy."""

import copy
import re
from collections.abc import Collection, Mapping
from typing import Any

from gpuwright.controller.formats.edits.document import Document
from gpuwright.shared.names import EXTENDER_PATH, GPU_MEM

_NANOSECONDS = {"ns": 1, "us": 10**3, "ms": 10**6, "s": 10**9, "m": 60 * 10**9, "h": 3600 * 10**9}


def to_policy(entry: Mapping[str, Any]) -> dict[str, Any]:
    result = {"enableHttps" if key == "enableHTTPS" else key: value for key, value in entry.items()}
    if isinstance(timeout := result.get("httpTimeout"), str):
        parts = re.findall(r"([\d.]+)(ns|us|ms|s|m|h)", timeout)
        result["httpTimeout"] = sum(round(float(count) * _NANOSECONDS[unit]) for count, unit in parts)
    return result


def from_policy(entry: Mapping[str, Any]) -> dict[str, Any]:
    result = {"enableHTTPS" if key == "enableHttps" else key: value for key, value in entry.items()}
    if isinstance(timeout := result.get("httpTimeout"), int):
        unit = next(unit for unit in ("s", "ms", "ns") if timeout % _NANOSECONDS[unit] == 0)
        result["httpTimeout"] = f"{timeout // _NANOSECONDS[unit]}{unit}"
    return result


def _is_gpushare(document: Document, index: int) -> bool:
    """Tell whether the entry is our extender or the original gpushare one, which serves the same path."""
    return document.get(["extenders", index, "urlPrefix"], str).rstrip("/").endswith(EXTENDER_PATH)


def other_extenders(document: Document, ours: Collection[str] = (GPU_MEM,)) -> list[dict[str, Any]]:
    """Return the entries that are not gpushare's. Raise InputError if one binds, or manages ``ours``."""
    others = []
    for index in range(len(document.get(["extenders"], list))):
        if _is_gpushare(document, index):
            continue
        keys: list[str | int] = ["extenders", index]
        entry = document.get(keys, dict)
        # A Policy's keys are read without regard to case.
        if binder := next((key for key in entry if key.lower() == "bindverb" and entry[key]), None):
            raise document.error(
                [*keys, binder],
                "another extender binds pods, and the scheduler allows only one that does",
                "Remove that extender or its bindVerb, or move it to a scheduler of its own.",
            )
        for at in range(len(document.get([*keys, "managedResources"], list))):
            if (name := document.get([*keys, "managedResources", at, "name"], str)) in ours:
                raise document.error(
                    [*keys, "managedResources", at], f"another extender manages {name}", "Remove it first."
                )
        others.append(entry)
    return others


def merge_extender(document: Document, entry: Mapping[str, Any]) -> list[str]:
    """Put our entry last, in place of any earlier gpushare entry.

    Ours keeps only the best nodes, so a filter after it could leave none where others would do.
    """
    extenders = other_extenders(document, [one["name"] for one in entry["managedResources"]])
    present = document.get(["extenders"], list)
    earlier = [index for index in range(len(present)) if _is_gpushare(document, index)]
    extenders.append(copy.deepcopy(dict(entry)))
    document.set(["extenders"], extenders)
    # Only an entry of Alibaba's has no preemptVerb.
    if any("preemptVerb" not in present[index] for index in earlier):
        return [f"The earlier gpushare extender in {document.source.path} is replaced."]
    return []
