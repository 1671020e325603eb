"""Merge the nvidia runtime and Docker Hub mirrors into containerd's configuration."""

import posixpath
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from gpuwright.controller.formats.edits.containerd_config import CRI_V1, CRI_V2, CRI_V3, Configuration, load
from gpuwright.controller.formats.edits.nvidia import BINARY, REPLACE_DEFAULT, RUNTIME, missing_mirrors
from gpuwright.controller.formats.edits.toml_document import TomlDocument

DEFAULT_HOSTS_DIRECTORIES = "/etc/containerd/certs.d:/etc/docker/certs.d"

_RUNC_V2 = "io.containerd.runc.v2"
_LINUX_V1 = "io.containerd.runtime.v1.linux"
_RUNC = ("containerd", "runtimes", "runc")
_NVIDIA = ("containerd", "runtimes", RUNTIME)
_DEFAULT_NAME = ("containerd", "default_runtime_name")
# The deprecated table that overrides default_runtime_name in containerd 1 whenever it has a type.
_OLD_DEFAULT = ("containerd", "default_runtime")


@dataclass(frozen=True)
class ContainerdWanted:
    default_runtime: bool = True
    systemd_cgroup: bool = False
    registry_mirrors: tuple[str, ...] = ()
    replace_default_runtime: bool = False


@dataclass(frozen=True)
class ContainerdEdit:
    files: Mapping[str, bytes]
    notes: tuple[str, ...]


def edit_containerd(
    path: str, files: Mapping[str, bytes], wanted: ContainerdWanted, version: tuple[int, int] | None = None
) -> ContainerdEdit:
    """Merge the wanted settings into containerd's configuration, and return the files that change.

    ``files`` holds the main file, all files that its imports may match, and any docker.io/hosts.toml.
    """
    main = TomlDocument(path, files.get(path, b""))
    if not main.data:
        main.set(("version",), 3 if version and version >= (2, 0) else 2)
    documents, maybe_unread = load(main, files)
    views = [Configuration(documents, version)]
    if maybe_unread and views[0].version < (2, 0):
        # Older patch releases match a relative pattern against their working directory and so find
        # nothing. The result has to work in both cases.
        views.append(Configuration([item for item in documents if item.path not in maybe_unread], version))

    notes = [note for document in documents for note in _enable_cri(document)]
    hosts: dict[str, TomlDocument] = {}
    for config in views:
        notes += config.notes()
        if wanted.default_runtime:
            notes += _make_default(config, wanted.replace_default_runtime)
        notes += _add_runtime(config, wanted.systemd_cgroup)
        if wanted.registry_mirrors:
            notes += _add_mirrors(config, wanted.registry_mirrors, files, hosts)

    changed = [document for document in (*documents, *hosts.values()) if document.changed]
    notes += [note for document in changed for note in document.notes()]
    return ContainerdEdit({item.path: item.render() for item in changed}, tuple(dict.fromkeys(notes)))


def _enable_cri(document: TomlDocument) -> list[str]:
    disabled = document.get(("disabled_plugins",), list)
    others = [name for name in disabled if name not in (CRI_V1, CRI_V2, *CRI_V3.values())]
    if others == disabled:
        return []
    document.set(("disabled_plugins",), others)
    return [f"{document.path} disabled the CRI plugin, which the kubelet needs; it is enabled."]


def _add_runtime(config: Configuration, kubelet_systemd: bool) -> list[str]:
    runc = config.get("runtime", _RUNC, dict)
    systemd = config.get("runtime", (*_RUNC, "options", "SystemdCgroup"), bool) if runc else kubelet_systemd
    if config.get("runtime", _NVIDIA, dict):
        return _complete_runtime(config, systemd)

    notes = []
    # This old switch makes containerd refuse any default runtime but the first shim.
    old_shim = config.version < (2, 0) and config.get("runtime", ("systemd_cgroup",), bool)
    if not runc:
        # In containerd 1, one runtime in the file replaces the built-in list, runc included.
        runc = {"runtime_type": _RUNC_V2, "options": {"SystemdCgroup": systemd}}
        runc = {"runtime_type": _LINUX_V1} if old_shim else runc
        config.set("runtime", _RUNC, runc)
    elif kubelet_systemd and not systemd and not old_shim:
        notes.append(
            "The kubelet uses systemd cgroups but runc does not set SystemdCgroup; nvidia follows runc."
        )
    kind = config.get("runtime", (*_RUNC, "runtime_type"), str) or _RUNC_V2
    options: dict[str, Any] = {**runc.get("options", {}), _binary_option(kind): BINARY}
    config.set("runtime", _NVIDIA, {**runc, "runtime_type": kind, "options": options})
    return notes


def _binary_option(kind: str) -> str:
    return "Runtime" if kind == _LINUX_V1 else "BinaryName"


def _complete_runtime(config: Configuration, systemd: bool) -> list[str]:
    """Keep the existing nvidia runtime, and add only the settings that it needs to work."""
    kind = config.get("runtime", (*_NVIDIA, "runtime_type"), str)
    if not kind:
        config.set("runtime", (*_NVIDIA, "runtime_type"), kind := _RUNC_V2)
    if kind != _LINUX_V1 and not kind.startswith("io.containerd.runc."):
        return [f"The nvidia runtime keeps its own type, {kind}."]
    notes = []
    option = (*_NVIDIA, "options", _binary_option(kind))
    binary = config.get("runtime", option, str)
    if not binary and kind == _LINUX_V1:
        binary = config.get("runtime", (*_NVIDIA, "runtime_engine"), str)
    if not binary:
        config.set("runtime", option, BINARY)
    elif binary not in (BINARY, "nvidia-container-runtime"):
        notes.append(f"The nvidia runtime keeps its own path, {binary}.")
    cgroup = (*_NVIDIA, "options", "SystemdCgroup")
    if systemd and kind != _LINUX_V1 and not config.get("runtime", cgroup, bool):
        config.set("runtime", cgroup, True)
        notes.append("The nvidia runtime gets SystemdCgroup, like the rest of the node.")
    return notes


def _make_default(config: Configuration, replace: bool) -> list[str]:
    notes = []
    old_type = (*_OLD_DEFAULT, "runtime_type")
    if config.version < (2, 0) and config.get("runtime", old_type, str):
        if not replace:
            cause = "the deprecated default_runtime table sets the default runtime"
            raise config.error("runtime", old_type, cause, REPLACE_DEFAULT)
        config.set("runtime", old_type, "")
        notes.append("nvidia replaces the deprecated default_runtime table as the default runtime.")
    current = config.get("runtime", _DEFAULT_NAME, str)
    if current not in ("", "runc", RUNTIME):
        if not replace:
            raise config.error("runtime", _DEFAULT_NAME, f"the default runtime is {current}", REPLACE_DEFAULT)
        notes.append(f"nvidia replaces {current} as the default runtime.")
    config.set("runtime", _DEFAULT_NAME, RUNTIME)
    return notes


def _add_mirrors(
    config: Configuration,
    mirrors: tuple[str, ...],
    files: Mapping[str, bytes],
    hosts: dict[str, TomlDocument],
) -> list[str]:
    """Add the mirrors inline or to hosts.toml, whichever the node uses.

    containerd refuses inline mirrors when config_path is set.
    """
    directories = config.get("images", ("registry", "config_path"), str)
    if (
        not directories
        and config.version >= (2, 0)
        and not config.get("images", ("registry", "mirrors"), dict)
    ):
        directories = DEFAULT_HOSTS_DIRECTORIES
    if not directories:
        keys = ("registry", "mirrors", "docker.io", "endpoint")
        present = config.get("images", keys, list)
        # An endpoint that is listed after Docker Hub itself would never be used.
        hub = next(
            (at for at, url in enumerate(present) if "//registry-1.docker.io" in str(url)), len(present)
        )
        config.set("images", keys, [*present[:hub], *missing_mirrors(mirrors, present), *present[hub:]])
        return []

    paths = [
        posixpath.join(directory, "docker.io/hosts.toml") for directory in directories.split(":") if directory
    ]
    path = next((path for path in paths if path in files), paths[0])
    document = hosts.setdefault(path, TomlDocument(path, files.get(path, b"")))
    if not document.data:
        document.set(("server",), "https://registry-1.docker.io")
    for mirror in missing_mirrors(mirrors, document.get(("host",), dict)):
        document.set(("host", mirror, "capabilities"), ["pull", "resolve"])
    if len(paths) > 1 and config.version == (2, 2):
        return [
            "Early containerd 2.2 releases ignore hosts.toml unless registry.config_path names one "
            f"directory. If the mirrors go unused, set it to {posixpath.dirname(posixpath.dirname(path))}."
        ]
    return []
