"""The commands that change nothing: `inventory`, `verify`, `inspect` and `render`."""

from typing import Any

import typer

from gpuwright.cli import options
from gpuwright.errors import GpuwrightError


def inventory(
    sources: options.Sources = None,
    limit: options.Limit = None,
    as_json: options.AsJson = False,
    vault_files: options.VaultFiles = None,
    ask_vault: options.AskVault = False,
) -> None:
    """Show the hosts as understood, without connecting."""
    from rich.table import Table
    from rich.text import Text

    from gpuwright import parallel
    from gpuwright.cli import output

    loaded = options.Hosts(sources, limit, vault_files, ask_vault).load()
    targets = loaded.inventory.targets
    logins = parallel.all_of(loaded.inventory.selected, lambda name: loaded.logins[name].resolved(name))
    hosts: list[dict[str, Any]] = [
        {"name": name, **login, "roles": targets[name].roles, "gpu_by_survey": targets[name].gpu is None}
        for name, login in logins.items()
    ]
    if as_json:
        output.print_json({"hosts": hosts})
        return
    table = Table("Host", "Address", "Port", "User", "Roles", box=None, pad_edge=False)
    for host in hosts:
        roles = ", ".join(host["roles"] + ["gpu, if it has cards"] * host["gpu_by_survey"])
        cells = [host[key] or "" for key in ("name", "address", "port", "user")]
        table.add_row(*(Text(str(cell), overflow="fold") for cell in (*cells, roles)))
    output.out.print(table)


def verify(
    sources: options.Sources = None,
    limit: options.Limit = None,
    as_json: options.AsJson = False,
    vault_files: options.VaultFiles = None,
    ask_vault: options.AskVault = False,
    ask_become: options.AskBecome = False,
) -> None:
    """Try every layer with real workloads, from the driver to TensorFlow."""
    with options.Hosts(sources, limit, vault_files, ask_vault, ask_become).connect() as runner:
        from gpuwright.cli import output
        from gpuwright.verify import run as verification
        from gpuwright.verify.model import Report

        with output.Activity() as activity:
            report = Report(watch=activity.check)
            verification.verify(runner.fleet, runner.fleet.inventory.selected, report)
    if not report.checks:
        raise GpuwrightError("There was nothing to check: no selected host has a card.")
    if as_json:
        output.print_json({"checks": [check.as_json() for check in report.ordered()]})
    else:
        output.print_checks(report)
    if not report.ok:
        raise typer.Exit(GpuwrightError.exit_code)


def inspect(
    sources: options.Sources = None,
    limit: options.Limit = None,
    as_json: options.AsJson = False,
    vault_files: options.VaultFiles = None,
    ask_vault: options.AskVault = False,
    ask_become: options.AskBecome = False,
) -> None:
    """Show who holds each card. A share is a booking, not a hardware limit."""
    with options.Hosts(sources, limit, vault_files, ask_vault, ask_become).connect() as runner:
        from gpuwright.cli import output
        from gpuwright.cli.usage_table import usage_table
        from gpuwright.plan.nodes import name_of
        from gpuwright.sharing.usage import cluster_usage, usage_json

        fleet = runner.fleet
        nodes, pods = fleet.required_cluster().nodes_and_pods()
        usages = cluster_usage(nodes, pods)
        if fleet.inventory.limited:
            wanted = {name_of(machine, nodes) for machine in fleet.machines() if machine.is_gpu_node}
            usages = [usage for usage in usages if usage.name in wanted]
    if as_json:
        output.print_json(usage_json(usages))
    elif usages:
        output.out.print(usage_table(usages))
    else:
        output.say(output.out, "No node shares its cards. `gpuwright apply` sets that up.")


def render(
    sources: options.Sources = None,
    limit: options.Limit = None,
    only: options.Only = None,
    as_json: options.AsJson = False,
    vault_files: options.VaultFiles = None,
    ask_vault: options.AskVault = False,
) -> None:
    """Print the Kubernetes objects as YAML, without connecting. With no inventory, the defaults apply."""
    from gpuwright.cli import output
    from gpuwright.inventory import reader
    from gpuwright.objects import gateway
    from gpuwright.plan import drift, steps, workloads
    from gpuwright.settings import Settings

    hosts = options.Hosts(sources, limit, vault_files, ask_vault)
    settings = hosts.load().inventory.settings if sources or reader.default_sources() else Settings()
    objects = []
    for step in [step.name for step in steps.select(only or ()) if step.name in workloads.STEPS]:
        if step == "gateway" and settings.gateway:
            objects.append(gateway.namespace(settings))
            secret = f"{settings.namespace}/{gateway.NAME}"
            output.say(
                output.err,
                f"The gateway also needs the Secret {secret}, with the key '{gateway.TOKEN_KEY}'.",
            )
        objects += workloads.objects(step, settings)
    if as_json:
        output.print_json({"apiVersion": "v1", "kind": "List", "items": objects})
    else:
        print("---\n".join(map(drift.as_yaml, objects)), end="")
