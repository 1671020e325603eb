"""Package operations, through apt or dnf, whichever the host uses."""

from __future__ import annotations

import os
import re
import time
from typing import Any, Callable, Mapping

from gpuwright.host import apt, dnf, workloads
from gpuwright.host.system import Failure, Json, environment, read_text, run

# The keys are words of ID or ID_LIKE in os-release. Ubuntu comes first, because its ID_LIKE is debian.
_FAMILIES = {"ubuntu": "ubuntu", "debian": "debian", "rhel": "rhel", "centos": "rhel", "ol": "rhel"}
_proxy: dict[str, str] = {}


def os_release() -> dict[str, str]:
    return dict(re.findall(r"""(?m)^(\w+)=["']?([^"'\n]*)""", read_text("/etc/os-release")))


def family(system: Mapping[str, str]) -> str | None:
    words = [system.get("ID"), *system.get("ID_LIKE", "").split()]
    return next((name for word, name in _FAMILIES.items() if word in words), None)


def manager(system: Mapping[str, str]) -> str:
    return "dnf" if family(system) == "rhel" else "apt"


def _tool() -> Any:
    return dnf if manager(os_release()) == "dnf" else apt


def operation(name: str) -> Callable[[Json], Json]:
    """Return a function that runs the named apt or dnf operation, with the package proxy set."""

    def through_proxy(request: Json) -> Json:
        with environment(_proxy):
            return dict(getattr(_tool(), name)(request))

    return through_proxy


def use_proxy(url: str | None) -> None:
    """Set the proxy for package operations only. It goes in their environment, which only root can read."""
    _proxy.clear()
    _proxy.update(dict.fromkeys(("http_proxy", "https_proxy"), url) if url else {})


def installed(names: list[str]) -> Json:
    return dict(_tool().packages(names))


def system_python(request: Json) -> Json:
    """Return the version of the Python that apt's or dnf's bindings use. It is empty if there is none."""
    rhel_8 = "/usr/libexec/platform-python"
    python = rhel_8 if os.path.exists(rhel_8) else "/usr/bin/python3"
    return {"version": [int(number) for number in re.findall(r"\d+", run([python, "--version"]).out)[:2]]}


def check_purge(request: Json) -> Json:
    """Raise Failure if another package needs these, or if a container still uses their nvidia runtime."""
    _tool().check_purge(request["packages"])
    deadline = time.monotonic() + 60  # Pods that were just deleted take a moment to stop.
    while request["runtime"] and (
        users := [one["name"] for one in workloads.containers() if one["nvidia_runtime"]]
    ):
        if time.monotonic() > deadline:
            raise Failure(
                f"the toolkit's packages stay, because the nvidia runtime started {', '.join(users[:5])}."
            )
        time.sleep(1)
    return {}
