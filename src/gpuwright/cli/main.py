"""The entry point: gathers the commands and turns errors into messages and exit codes."""

import sys
from typing import Annotated

import typer

from gpuwright import __version__
from gpuwright.cli import (
    autoscale,
    bundle,
    changing,
    dashboard,
    doctor,
    inspect,
    interrupts,
    job,
    lab,
    login,
    migrate,
    node,
    portal,
    preview,
    queue,
    reading,
    simulate,
    starting,
    usage,
    why,
    workspace_homes,
)
from gpuwright.shared.errors import GpuwrightError

app = typer.Typer(
    cls=interrupts.Group,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for _command in (
    starting.init,
    reading.inventory,
    changing.plan,
    changing.apply,
    reading.verify,
    changing.rollback,
    changing.remove,
    bundle.bundle,
    doctor.doctor,
    inspect.inspect,
    why.why,
    queue.queue,
    usage.usage,
    login.login,
    login.logout,
    autoscale.autoscale,
    reading.render,
    dashboard.dashboard,
    simulate.simulate,
    migrate.migrate,
    starting.where,
    starting.demo,
):
    app.command()(_command)
app.add_typer(workspace_homes.app, name="workspace")
app.add_typer(job.app, name="job")
app.add_typer(portal.app, name="portal")
app.add_typer(node.app, name="node")
app.add_typer(preview.app, name="preview")
app.add_typer(lab.app, name="lab")


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"gpuwright {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Turn the GPU machines of a Kubernetes cluster into a shared GPU platform, over SSH."""


def main() -> None:
    """Run the command line."""
    interrupts.install()
    try:
        app(prog_name="gpuwright")
    except GpuwrightError as error:
        print(error, file=sys.stderr)
        sys.exit(error.exit_code)
