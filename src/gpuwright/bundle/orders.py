"""The actions that use a bundle. ``image`` is its name there, and ``name`` that for pods."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from gpuwright.bundle.manifest import PackageSet


@dataclass(frozen=True)
class InstallBundled:
    packages: PackageSet
    pins: Sequence[str]
    # Whether it may remove what conflicts.
    replacing: bool = False


@dataclass(frozen=True)
class LoadBundled:
    image: str
    name: str
    architecture: str
    runtime: Mapping[str, str]


@dataclass(frozen=True)
class PushBundled:
    image: str
    name: str
    architectures: Sequence[str]


BundleAction = InstallBundled | LoadBundled | PushBundled
