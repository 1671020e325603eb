"""`portal`: invite people, and end their access."""

import sys
from typing import Annotated

import typer

from gpuwright.cli.pod_options import Call, option, seconds, with_call

app = typer.Typer(no_args_is_help=True, help="Invite people to the portal, and end their access.")

Name = Annotated[str, typer.Argument(metavar="NAME")]


@app.command()
@with_call
def invite(
    call: Call,
    name: Name,
    valid: Annotated[str, option("--valid", "TIME", "How long the link works.")] = "7d",
) -> None:
    """Print a link that signs a person in. It works once."""
    print_invitation(call, name, seconds("--valid", valid))


def print_invitation(call: Call, name: str, lifetime: int) -> None:
    with call.connect() as (directory, runner):
        from gpuwright.controller.clients import portal

        answer = portal.ask(directory.cluster, "/invite", user=name.strip(), seconds=lifetime)
        address = portal.url(directory.cluster, runner.fleet.inventory.settings)
    link = f"{address}/invitations/{answer.pop('secret')}"
    if (fingerprint := answer["certificate_sha256"]) and not call.as_json:
        print(
            f"Browsers warn about the self-signed certificate. Its SHA-256 is {fingerprint}.", file=sys.stderr
        )
    call.report(lambda: {"user": name, "url": link, **answer}, link)


@app.command()
@with_call
def revoke(call: Call, name: Name) -> None:
    """End a person's sessions, tokens, invitations and connections, and delete the keys that they added."""
    with call.connect() as (directory, _):
        from gpuwright.controller.clients import portal

        answer = portal.ask(directory.cluster, "/revoke", user=name.strip())
    still = " They are still in the inventory, so their keys there work, and they can sign in anew."
    call.report(
        lambda: {"user": name, **answer}, f"{name} is signed out everywhere.{still * answer['is_declared']}"
    )
