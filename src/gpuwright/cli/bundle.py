"""`bundle`: collect packages and images for a closed network."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gpuwright.cli import options
from gpuwright.shared.errors import InputError

if TYPE_CHECKING:
    from gpuwright.controller.bundle.collect import Item


@options.on_hosts()
def bundle(
    hosts: options.Hosts,
    folder: Annotated[Path | None, typer.Argument(metavar="[DIR]", help="The folder to fill.")] = None,
    only_list: Annotated[bool, typer.Option("--list", help="List the items, and collect nothing.")] = False,
    save_needs: Annotated[
        Path | None,
        typer.Option(
            "--save-needs", metavar="FILE", help="Only write what the hosts need. Downloads nothing."
        ),
    ] = None,
    from_needs: Annotated[
        Path | None,
        typer.Option(
            "--needs", metavar="FILE", help="Read a --save-needs file instead of connecting to the hosts."
        ),
    ] = None,
    as_json: options.AsJson = False,
) -> None:
    """Collect the packages and images that a closed network needs, for apply --bundle."""
    if sum(map(bool, (folder, only_list, save_needs))) != 1 or (from_needs and (save_needs or hosts.limit)):
        raise InputError(
            "Give exactly one of DIR, --list and --save-needs. "
            "--needs cannot be used with --save-needs or --limit."
        )
    hosts = replace(hosts, bundle="")
    if from_needs:
        from gpuwright.controller.bundle import needs
        from gpuwright.controller.formats import manifest

        wanted = manifest.read_document(from_needs, needs.Needs, "Write it with --save-needs.")
        inventory = hosts.load().inventory
    else:
        with hosts.connect() as runner:
            from gpuwright.controller.bundle import needs

            wanted, inventory = needs.survey(runner.fleet), runner.fleet.inventory
            runner.fleet.require_no_failure()

    from gpuwright import __version__
    from gpuwright.cli import output
    from gpuwright.controller.bundle import collect

    if wanted.gpuwright != __version__:
        raise InputError(
            f"{from_needs} is from gpuwright {wanted.gpuwright}. Use the same version on both machines."
        )
    with output.Activity() as activity:
        if folder:
            items = collect.bundled_items(
                collect.collect(wanted, inventory, folder.expanduser(), activity.busy)
            )
        elif save_needs:
            _write(save_needs, wanted.model_dump_json(indent=1))
            items = collect.wanted_items(wanted, inventory)
        else:
            items = collect.resolved_items(wanted, inventory)
        listed = list(dict.fromkeys(items))
    if as_json:
        output.print_json({"items": [asdict(one) for one in listed], "uncovered": wanted.uncovered})
    else:
        _print(listed)
    if wanted.uncovered:
        raise InputError("\n".join([*wanted.uncovered, "`apply --bundle` will refuse these hosts."]))


def _write(path: Path, text: str) -> None:
    try:
        path.expanduser().write_text(f"{text}\n", "utf-8")
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}.") from None


def _print(items: list["Item"]) -> None:
    from rich.filesize import decimal
    from rich.table import Table
    from rich.text import Text

    from gpuwright.cli import output

    table = Table("Kind", "Name", "For", "Size", box=None, pad_edge=False)
    for one in items:
        cells = (one.kind, one.name, one.target, decimal(one.size) if one.size else "")
        table.add_row(*(Text(cell, overflow="fold") for cell in cells))
    output.out.print(table)
