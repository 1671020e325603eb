"""`migrate`: convert the manifests of elastic-jupyter-operator and OrionX to settings."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from gpuwright.cli import options


def migrate(
    files: Annotated[
        list[Path], typer.Argument(metavar="FILE...", help="YAML or JSON; - for standard input.")
    ],
    as_json: options.AsJson = False,
) -> None:
    """Convert elastic-jupyter-operator's and OrionX's manifests to settings, and warn of each difference."""
    from gpuwright.cli import output
    from gpuwright.controller.migration import documents, translate

    settings, warnings = translate.translate([one for path in files for one in documents.read(path)])
    if as_json:
        output.print_json({"settings": settings, "warnings": warnings})
        return
    for warning in warnings:
        print(f"warning: {warning}", file=sys.stderr)
    print(documents.as_inventory_yaml(settings), end="")
