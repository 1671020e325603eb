"""Keep the settings that others' later changes depend on, so that a daemon still starts after a revert.

Each repair takes the data from before our change (``old``) and the current data (``now``), and changes the
reverted data (``wanted``) in place.
"""

from typing import Any

from gpuwright.controller.formats.edits.containerd_config import CRI_V1, CRI_V2, CRI_V3
from gpuwright.controller.formats.edits.nvidia import RUNTIME
from gpuwright.controller.formats.edits.scheduler_config import INSECURE_SERVING

Data = dict[str, Any]


def repair_docker(old: Data, now: Data, wanted: Data) -> None:
    _keep_default_defined(old, now, wanted, "default-runtime")
    # dockerd does not start with one driver's options, such as fluentd-address, under another driver.
    if (driver := now.get("log-driver")) and any(
        option.startswith(f"{driver}-") and option not in _table(old, "log-opts")
        for option in _table(wanted, "log-opts")
    ):
        wanted["log-driver"] = driver


def repair_containerd(old: Data, now: Data, wanted: Data) -> None:
    for plugin in (CRI_V1, CRI_V2, CRI_V3["runtime"]):
        was, present, left = (_table(data, "plugins", plugin, "containerd") for data in (old, now, wanted))
        _keep_default_defined(was, present, left, "default_runtime_name")
        # In containerd 1, one runtime in the file replaces the built-in list, runc included.
        displaced = plugin != CRI_V3["runtime"] and _table(left, "runtimes") and not _table(was, "runtimes")
        if displaced and (runc := _table(present, "runtimes", "runc")):
            left["runtimes"]["runc"] = runc


def repair_scheduler(old: Data, now: Data, wanted: Data) -> None:
    """Drop the restored insecure-serving fields, unless the old apiVersion is restored too."""
    if wanted.get("apiVersion") != old.get("apiVersion"):
        for key in INSECURE_SERVING:
            if key not in now:
                wanted.pop(key, None)


def _keep_default_defined(old: Data, now: Data, wanted: Data, key: str) -> None:
    default = wanted.get(key)
    if not isinstance(default, str) or default in _table(wanted, "runtimes"):
        return
    if default == RUNTIME != old.get(key) and RUNTIME in _table(now, "runtimes"):
        wanted["runtimes"] = _table(wanted, "runtimes") | {RUNTIME: now["runtimes"][RUNTIME]}
    elif default not in ("runc", now.get(key)) and default in _table(old, "runtimes"):
        # The default that we replaced names a runtime that has since been deleted.
        del wanted[key]


def _table(data: Any, *keys: str) -> Data:
    for key in keys:
        data = data.get(key) if isinstance(data, dict) else None
    return data if isinstance(data, dict) else {}
