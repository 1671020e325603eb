"""Turn the GPU machines of a Kubernetes cluster into a shared GPU platform, over SSH.

The names here are the Python API. They load on first use, so the command and the services start quickly.
"""

from typing import TYPE_CHECKING

from gpuwright.shared.errors import GpuwrightError, InputError, UnreachableError

if TYPE_CHECKING:
    from gpuwright.api import Change, Check, Finding, NodeUsage, Outcome, Plan, Site

__version__ = "0.2.0"
__all__ = [
    "Change",
    "Check",
    "Finding",
    "GpuwrightError",
    "InputError",
    "NodeUsage",
    "Outcome",
    "Plan",
    "Site",
    "UnreachableError",
]


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'gpuwright' has no attribute {name!r}")
    from gpuwright import api

    return getattr(api, name)
