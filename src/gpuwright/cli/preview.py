"""``gpuwright preview``: print a file as ``apply`` would write it, without connecting to a host."""

import os
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer

from gpuwright.shared.errors import InputError

app = typer.Typer(
    no_args_is_help=True, help="Print a file as apply would write it, without connecting to a host."
)

File = Annotated[
    str, typer.Argument(metavar="FILE", show_default=False, help="The file to read. It is not changed.")
]


@app.command()
def docker(file: File) -> None:
    """Print Docker's daemon.json, with the nvidia runtime as the default."""
    from gpuwright.controller.formats.edits.docker import DockerWanted, edit_daemon_json

    edit = edit_daemon_json(file, _read(file), DockerWanted())
    _show(edit.content, edit.notes)


@app.command()
def containerd(
    file: File,
    containerd_version: Annotated[
        str | None,
        typer.Option(metavar="X.Y", help="By default 1.7, or 2.1 for a file of version 3 or later."),
    ] = None,
) -> None:
    """Print containerd's config.toml, with the nvidia runtime as the default. Imports are read from disk."""
    import difflib

    from gpuwright.controller.formats.edits.containerd import ContainerdWanted, edit_containerd

    path = os.path.abspath(file)
    files = {path: _read(file)}
    notes = _read_imports(files)
    edit = edit_containerd(path, files, ContainerdWanted(), _version(containerd_version))
    notes += edit.notes
    for other, content in edit.files.items():
        if other != path:
            old, new = (text.decode(errors="replace").splitlines() for text in (files[other], content))
            # No context lines: they could hold a registry's password.
            diff = difflib.unified_diff(old, new, other, other, n=0, lineterm="")
            notes.append("\n".join([f"The import {other} changes:", *diff]))
    _show(edit.files.get(path, files[path]), notes)


@app.command()
def scheduler(
    file: File,
    config_out: Annotated[
        Path | None, typer.Option(metavar="PATH", help="Write the configuration that goes with the manifest.")
    ] = None,
    config: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="A copy of the configuration that the manifest points at."),
    ] = None,
    kubernetes_version: Annotated[
        str | None, typer.Option(metavar="X.Y", help="By default the version in the image's tag.")
    ] = None,
    mixed: Annotated[bool, typer.Option("--mixed", help="For a cluster that has mixed nodes.")] = False,
) -> None:
    """Print the manifest of the kube-scheduler static pod, configured to use the extender."""
    from gpuwright.controller.formats.edits.scheduler import configuration_paths, edit_scheduler
    from gpuwright.controller.planning.service_objects import extender_entry
    from gpuwright.shared.pins import EXTENDER_PORT

    manifest = _read(file)
    paths = configuration_paths(file, manifest)
    if config and not paths:
        raise InputError(f"{file} does not refer to a configuration file. Run again without --config.")
    files = {paths[0]: _read(config)} if config else {}
    files |= {path: _read(path) for path in paths if path not in files and os.path.isfile(path)}
    entry = extender_entry(EXTENDER_PORT, mixed)
    edit = edit_scheduler(file, manifest, files, entry, _version(kubernetes_version))
    if config_out:
        try:
            if config_out.exists() and config_out.samefile(file):
                raise InputError(f"--config-out would overwrite {file}. Give another path.")
            config_out.write_bytes(edit.config)
        except OSError as error:
            raise InputError(f"{config_out}: cannot be written: {error.strerror}.") from None
    hint = "" if config_out else " Write it out with --config-out PATH."
    _show(edit.manifest, [*edit.notes, f"The configuration belongs at {edit.config_path} on the host.{hint}"])


def _read(path: str) -> bytes:
    from gpuwright.controller.formats.edits.source import MAX_BYTES

    try:
        with open(path, "rb") as stream:
            # One byte over the limit is enough for the editors to refuse it.
            return stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}.") from None


def _read_imports(files: dict[str, bytes]) -> list[str]:
    """Add every imported file to ``files``, and return a note for each import that is missing here."""
    import glob

    from gpuwright.controller.formats.edits.containerd_config import import_patterns
    from gpuwright.controller.formats.edits.toml_document import TomlDocument

    notes = []
    pending = list(files)
    for path in pending:
        for pattern in import_patterns(TomlDocument(path, files[path])):
            for name in glob.glob(pattern, include_hidden=True) if "*" in pattern else [pattern]:
                if name in files:
                    continue
                if os.path.isfile(name):
                    files[name] = _read(name)
                    pending.append(name)
                elif "*" not in pattern:
                    files[name] = b""
                    notes.append(f"The import {name} is not on this machine and is taken as empty.")
    return notes


def _version(text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    if not (found := re.match(r"v?(\d{1,3})\.(\d{1,3})(?!\d)", text)):
        raise InputError(f"{text!r} is not a version. Write it as MAJOR.MINOR.")
    return int(found[1]), int(found[2])


def _show(content: bytes, notes: Iterable[str]) -> None:
    sys.stdout.buffer.write(content)
    sys.stdout.buffer.flush()
    for note in notes:
        print(f"note: {note}", file=sys.stderr)
