"""Merge the nvidia runtime, mirrors and log options into Docker's daemon.json."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from gpuwright.controller.formats.edits.docker_reload import RELOADED, needs_restart, spell_out_defaults
from gpuwright.controller.formats.edits.dockerd_flags import Flag, parse_flags
from gpuwright.controller.formats.edits.document import Document
from gpuwright.controller.formats.edits.nvidia import BINARY, REPLACE_DEFAULT, RUNTIME, missing_mirrors
from gpuwright.controller.formats.edits.source import decode
from gpuwright.shared.errors import InputError

__all__ = ["DockerEdit", "DockerWanted", "edit_daemon_json", "needs_restart", "spell_out_defaults"]

_STOCK_RUNTIMES = ("", "runc", "io.containerd.runc.v2")
# dockerd merges these with their flags. It fails to start if any other option is given both ways.
_MERGED = {"runtimes", "features"}
_FIND_FLAG = "`systemctl cat docker` shows the unit or drop-in that sets it."


@dataclass(frozen=True)
class DockerWanted:
    default_runtime: bool = True
    registry_mirrors: tuple[str, ...] = ()
    log_driver: str | None = None
    log_options: Mapping[str, str] = field(default_factory=dict)
    replace_default_runtime: bool = False


@dataclass(frozen=True)
class DockerEdit:
    content: bytes
    needs_restart: bool
    live_restore: bool
    notes: tuple[str, ...]


def edit_daemon_json(
    path: str, original: bytes | None, wanted: DockerWanted, argv: Sequence[str] = ()
) -> DockerEdit:
    """Return daemon.json with the wanted settings merged in, and whether Docker must restart.

    ``argv`` is the running dockerd's command line. The content is ``b""`` if there is no file and none is
    needed.
    """
    document = Document.json(path, original or b"")
    flags = parse_flags(argv)
    _refuse_clashes(document, flags)
    before = Document.json(path, original or b"").data

    notes = _add_runtime(document, flags)
    if wanted.default_runtime:
        notes += _make_default(document, flags, wanted.replace_default_runtime)
    _add_mirrors(document, flags, wanted.registry_mirrors)
    notes += _set_logging(document, flags, wanted)

    changed = {key for key in before | document.data if before.get(key) != document.data.get(key)}
    restart = not changed <= RELOADED.keys()
    if changed and "runtimes" in flags and "runtimes" in document.data:
        restart = True
        notes.append("A reload would drop the runtimes that --add-runtime gives, so Docker must restart.")
    if changed and original is not None and not decode(path, original).text.strip():
        notes.append(f"{path} was empty, which may be the trace of a failed write; it is read as {{}}.")

    if "live-restore" in flags:
        live_restore = flags["live-restore"].values[-1].lower() in ("true", "t", "1")
    else:
        live_restore = document.get(["live-restore"], bool)
    return DockerEdit(document.render(), restart, live_restore, (*notes, *document.notes()))


def _refuse_clashes(document: Document, flags: Mapping[str, Flag]) -> None:
    for key in document.data:
        if key in flags and key not in _MERGED:
            raise document.error(
                [key],
                f'"{key}" is also given by dockerd\'s {flags[key].spelling} flag, '
                "and Docker neither starts nor reloads with both",
                f"Remove one of the two; {_FIND_FLAG}",
            )


def _flag_conflict(document: Document, key: str, flag: Flag) -> InputError:
    return InputError(
        f'{document.source.path}: cannot set "{key}", because dockerd\'s {flag.spelling} flag gives another '
        f"value and Docker does not start with both. Change or remove the flag; {_FIND_FLAG}"
    )


def _add_runtime(document: Document, flags: Mapping[str, Flag]) -> list[str]:
    if "runtimes" in flags and RUNTIME in flags["runtimes"].pairs():
        return ["dockerd's --add-runtime flag already gives the nvidia runtime."]
    keys = ["runtimes", RUNTIME]
    binary = document.get([*keys, "path"], str)
    if not binary and not document.get([*keys, "runtimeType"], str):
        document.set([*keys, "path"], BINARY)
    elif binary and binary not in (BINARY, "nvidia-container-runtime"):
        return [f"The nvidia runtime keeps its own path, {binary}."]
    return []


def _make_default(document: Document, flags: Mapping[str, Flag], replace: bool) -> list[str]:
    key = "default-runtime"
    if key in flags:
        if flags[key].values[-1] != RUNTIME:
            raise _flag_conflict(document, key, flags[key])
        return ["dockerd's --default-runtime flag already makes nvidia the default."]
    current = document.get([key], str)
    document.set([key], RUNTIME)
    if current in (RUNTIME, *_STOCK_RUNTIMES):
        return []
    if not replace:
        raise document.error([key], f"the default runtime is {current}", REPLACE_DEFAULT)
    return [f"nvidia replaces {current} as the default runtime."]


def _add_mirrors(document: Document, flags: Mapping[str, Flag], mirrors: Sequence[str]) -> None:
    key = "registry-mirrors"
    for mirror in missing_mirrors(mirrors, flags[key].values if key in flags else document.get([key], list)):
        if key in flags:
            raise _flag_conflict(document, key, flags[key])
        document.append([key], mirror)


def _set_logging(document: Document, flags: Mapping[str, Flag], wanted: DockerWanted) -> list[str]:
    notes = []
    key = "log-driver"
    current = flags[key].values[-1] if key in flags else document.get([key], str) or "json-file"
    if wanted.log_driver and wanted.log_driver != current:
        if key in flags:
            raise _flag_conflict(document, key, flags[key])
        document.set([key], wanted.log_driver)
        if old := sorted(document.get(["log-opts"], dict).keys() - wanted.log_options.keys()):
            notes.append(f"The log options {', '.join(old)} stay; {wanted.log_driver} must accept them.")
    key = "log-opts"
    for name, value in wanted.log_options.items():
        if key not in flags:
            document.set([key, name], value)
        elif flags[key].pairs().get(name) != value:
            raise _flag_conflict(document, key, flags[key])
    return notes
