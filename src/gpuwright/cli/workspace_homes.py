"""`workspace backup`, `restore` and `move`."""

from pathlib import Path
from typing import Annotated

import typer

from gpuwright.cli.pod_options import Call, busy, option
from gpuwright.cli.workspace import Name, app, command, managing, report

__all__ = ["app"]

File = Annotated[Path, typer.Argument(metavar="FILE", help="A tar.gz file on this machine.")]


def _contents(files: int, size: int) -> str:
    return f"{files:,} file(s) with {size / 2**20:,.1f} MiB"


@command("backup")
def _backup(call: Call, name: Name, file: File) -> None:
    """Copy a workspace's home into a new file, and check that file."""
    with managing(call, name) as (manager, runner):
        from gpuwright.controller.tunnel import backups

        with busy(f"Backing up the home of {name}", "No backup was written."):
            files, size = backups.back_up(runner, manager, name, file)
    result = {"name": name, "file": str(file), "files": files, "bytes": size}
    call.report(lambda: result, f"{file} has the home of {name}: {_contents(files, size)}.")


@command("restore")
def _restore(call: Call, name: Name, file: File) -> None:
    """Put a backup's files into a stopped workspace's home. What they replace is kept in a folder there."""
    with managing(call, name) as (manager, runner):
        from gpuwright.controller.tunnel import backups

        with busy(f"Restoring the home of {name}", "No file was lost. Run the same command again."):
            files, size = backups.check_file(file)
            aside = backups.restore(runner, manager, name, file)
    result = {"name": name, "files": files, "bytes": size, "replaced_files_in": aside or None}
    kept = f" What they replaced is in ~/{aside}." * bool(aside)
    call.report(lambda: result, f"The home of {name} has the backup's {_contents(files, size)}.{kept}")


@command("move")
def _move(
    call: Call, name: Name, node: Annotated[str, option("--node", "NODE", "The Node to move to.")]
) -> None:
    """Move a stopped workspace's home to another node. The old files go only when the copy is exact."""
    with managing(call, name) as (manager, _):
        with busy(f"Moving the home of {name}", "No file was lost. Run the same command again."):
            manager.move(name, node.strip())
        report(call, manager, name, f"The home of {name} is on {node.strip()} now.")
