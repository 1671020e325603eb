"""The commands that change nothing: `inventory`, `verify` and `render`."""

from typing import Any

import typer

from gpuwright.cli import options
from gpuwright.shared.errors import GpuwrightError, if_interrupted


@options.on_hosts(without=["ask_become"])
def inventory(hosts: options.Hosts, as_json: options.AsJson = False) -> None:
    """Show the hosts as gpuwright reads them from the inventory, without connecting."""
    from rich.table import Table
    from rich.text import Text

    from gpuwright.cli import output
    from gpuwright.controller.execute import parallel

    loaded = hosts.load()
    targets = loaded.inventory.targets
    logins = parallel.all_of(loaded.inventory.selected, lambda name: loaded.logins[name].resolved(name))
    rows: list[dict[str, Any]] = [
        {"name": name, **login, "roles": targets[name].roles, "gpu_by_survey": targets[name].gpu is None}
        for name, login in logins.items()
    ]
    groups = {
        name: loaded.inventory.node_groups[name].settings.node_selector
        for name in loaded.inventory.selected_groups
    }
    if as_json:
        node_groups = [{"name": name, "selector": selector} for name, selector in groups.items()]
        output.print_json({"hosts": rows, **({"node_groups": node_groups} if groups else {})})
        return
    table = Table("Host", "Address", "Port", "User", "Roles", box=None, pad_edge=False)
    for host in rows:
        roles = ", ".join(host["roles"] + ["gpu, if it has cards"] * host["gpu_by_survey"])
        cells = [host[key] or "" for key in ("name", "address", "port", "user")]
        table.add_row(*(Text(str(cell), overflow="fold") for cell in (*cells, roles)))
    for name, selector in groups.items():
        table.add_row(Text(name), Text(f"Nodes with {selector}", overflow="fold"), "", "", "gpu")
    output.out.print(table)


@options.on_hosts("skip_tensorflow")
def verify(hosts: options.Hosts, as_json: options.AsJson = False) -> None:
    """Test every layer with real workloads, from the driver to TensorFlow."""
    with hosts.connect() as runner:
        from gpuwright.cli import output
        from gpuwright.controller.verify import run as verification
        from gpuwright.controller.verify.model import Report

        with if_interrupted("The checks did not finish."), output.Activity() as activity:
            report = Report(watch=activity.check)
            verification.verify(runner.fleet, runner.fleet.inventory.selected_entries, report)
    if not report.checks:
        raise GpuwrightError("There was nothing to check: no selected host has a card.")
    if as_json:
        output.print_json({"checks": [check.as_json() for check in report.ordered()]})
    else:
        output.print_checks(report)
    if not report.ok:
        raise typer.Exit(GpuwrightError.exit_code)


@options.on_hosts(without=["ask_become"])
def render(hosts: options.Hosts, only: options.Only = None, as_json: options.AsJson = False) -> None:
    """Print the Kubernetes objects as YAML, without connecting. With no inventory, the defaults apply."""
    from gpuwright.cli import output
    from gpuwright.controller.config.inventory import reader
    from gpuwright.controller.config.settings import Settings
    from gpuwright.controller.planning.step import RenderInput
    from gpuwright.controller.steps import catalog
    from gpuwright.shared.kube import drift

    loaded = hosts.load().inventory if hosts.sources or reader.default_sources() else None
    given = RenderInput(loaded.settings if loaded else Settings(), loaded)
    catalog.check_patches(given)
    objects = []
    for step in catalog.select(only or ()):
        if note := step.render_note(given.settings):
            output.say(output.err, note)
        objects += step.render(given)
    if as_json:
        output.print_json({"apiVersion": "v1", "kind": "List", "items": objects})
    else:
        print("---\n".join(map(drift.as_yaml, objects)), end="")
