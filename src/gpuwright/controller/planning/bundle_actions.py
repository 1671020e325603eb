"""The actions that use a bundle. ``image`` is an image's name in the bundle, and pods use ``name``."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from gpuwright.controller.formats.manifest import PackageSet
from gpuwright.shared.changes import Action


@dataclass(frozen=True)
class InstallBundled(Action):
    packages: PackageSet
    pins: Sequence[str]
    # Whether conflicting packages may be removed.
    replacing: bool = False


@dataclass(frozen=True)
class LoadBundled(Action):
    image: str
    name: str
    architecture: str
    runtime: Mapping[str, str]


@dataclass(frozen=True)
class PushBundled(Action):
    image: str
    name: str
    architectures: Sequence[str]


BundleAction = InstallBundled | LoadBundled | PushBundled
