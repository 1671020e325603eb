"""``gpuwright lab``: the embedded cluster."""

import os
import time
from enum import StrEnum
from typing import Annotated

import typer

app = typer.Typer(no_args_is_help=True, help="A real cluster on this machine, with simulated cards.")

_PASS_THROUGH = {"allow_extra_args": True, "allow_interspersed_args": False, "ignore_unknown_options": True}


class Power(StrEnum):
    ON = "on"
    OFF = "off"


@app.command()
def up(
    fresh: Annotated[bool, typer.Option("--fresh", help="Replace a lab that is already up.")] = False,
    host: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME:ROLE[:CARDS]",
            help="A host to use instead of cp1, gpu1 and gpu2. Repeatable. ROLE is control-plane, worker "
            "or standalone. CARDS is a number of Tesla T4s, or MODEL=MIB,MODEL=MIB.",
        ),
    ] = None,
    kubernetes: Annotated[
        str | None, typer.Option(metavar="VERSION", help="A Kubernetes version that conda-forge has.")
    ] = None,
    bare: Annotated[
        bool, typer.Option("--bare", help="Give the hosts only an OS, and let apply make the cluster.")
    ] = False,
    distribution: Annotated[
        str, typer.Option(metavar="NAME", help="kubeadm, or a stand-in for k3s or rke2.")
    ] = "kubeadm",
) -> None:
    """Start the lab, and leave it unprovisioned."""
    from gpuwright.cli import output
    from gpuwright.lab import HostSpec, Lab, LabSpec

    default = LabSpec()
    hosts = tuple(map(HostSpec.parse, host)) if host else default.hosts
    version = kubernetes.removeprefix("v") if kubernetes else default.kubernetes_version
    spec = LabSpec(hosts, version, bare, distribution.lower())  # type: ignore[arg-type]
    started = time.monotonic()

    def progress(message: str) -> None:
        output.say(output.err, f"[{time.monotonic() - started:4.0f} s] {message}")

    lab = Lab()
    with output.waiting("Starting the lab", "The lab was not started. Its finished builds are kept."):
        is_new = lab.up(spec, fresh, progress)
    if is_new:
        progress(f"The lab is up. Its inventory is {lab.inventory}")


@app.command()
def down() -> None:
    """Remove the lab. Cached builds stay."""
    from gpuwright.lab import Lab

    Lab().down()


@app.command()
def inventory() -> None:
    """Print the path of the lab's inventory."""
    from gpuwright.lab import Lab

    print(Lab().inventory)


@app.command()
def portal(
    user: Annotated[str, typer.Option("--user", metavar="NAME", help="Who the link signs in.")] = "admin",
) -> None:
    """Print a link that opens the lab's portal, once."""
    from gpuwright.cli import options
    from gpuwright.cli.pod_options import Call
    from gpuwright.cli.portal import print_invitation
    from gpuwright.lab import Lab

    print_invitation(Call(options.Hosts([str(Lab().inventory)]), False), user, 86400)


@app.command()
def power(state: Annotated[Power, typer.Argument(case_sensitive=False)], host: str) -> None:
    """Boot HOST, or cut its power. Its disk stays."""
    from gpuwright.lab import Lab

    (Lab().power_on if state is Power.ON else Lab().power_off)(host)


@app.command(context_settings=_PASS_THROUGH)
def ssh(context: typer.Context, host: str) -> None:
    """Run a command on HOST, or open a shell there."""
    from gpuwright.lab import Lab

    words = context.args[1:] if context.args[:1] == ["--"] else context.args
    command = Lab().ssh_command(host, *words)
    os.execvp(command[0], command)


@app.command(context_settings=_PASS_THROUGH, add_help_option=False)
def kubectl(context: typer.Context) -> None:
    """Run kubectl on the lab's cluster."""
    from gpuwright.lab import Lab

    command = Lab().kubectl_command(*context.args)
    os.execvp(command[0], command)
