"""`login` and `logout`: use the portal as yourself, with no inventory."""

import contextlib
import getpass
import json
import os
import re
import socket
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gpuwright.shared.errors import GpuwrightError, InputError

if TYPE_CHECKING:
    from gpuwright.shared.portal_client import PortalClient

_FORMAT = 1
_LINK = re.compile(
    r"(?:https://)?([\w.-]+|\[[\da-fA-F:]+\])(:\d{1,5})?(?:/invitations/([\w-]+))?/?", re.ASCII
)


def folder() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "gpuwright")


def stored() -> "PortalClient | None":
    """Return the login that `gpuwright login` has stored, if any."""
    if not (path := folder() / "login.json").exists():
        return None
    from gpuwright.controller.formats import textfile
    from gpuwright.shared.portal_client import PortalClient

    with contextlib.suppress(ValueError, RecursionError):
        match json.loads(textfile.read(path, 1 << 16)):
            case {"format": int(number)} if number > _FORMAT:
                raise InputError(f"{path} was written by a newer gpuwright. Upgrade gpuwright.")
            case {"format": int(), "url": str(url), "token": str(token), "fingerprint": str(fingerprint)}:
                return PortalClient(url, token, fingerprint)
    raise InputError(f"{path} is damaged. Run `gpuwright login` again.")


def _trusted(url: str, fingerprint: str) -> "PortalClient":
    from gpuwright.cli.run import confirm
    from gpuwright.shared.portal_client import PortalClient, UntrustedError

    client = PortalClient(url, fingerprint=fingerprint.replace(":", "").strip().lower())
    try:
        client.call("GET", "/openapi.json")
    except UntrustedError as error:
        if fingerprint:
            raise InputError(f"The certificate of {url} does not have that fingerprint.") from None
        print(f"{error}\nIts SHA-256 is {error.fingerprint}. Your admin can confirm that.", file=sys.stderr)
        if not (sys.stdin.isatty() and confirm("Trust it from now on?", "")):
            raise InputError("Not signed in. To trust it, give that value as --fingerprint.") from None
        return PortalClient(url, fingerprint=error.fingerprint)
    return client


def login(
    url: Annotated[str, typer.Argument(metavar="URL", help="The portal's address, or an invitation's link.")],
    fingerprint: Annotated[
        str, typer.Option("--fingerprint", metavar="SHA256", help="Trust this self-signed certificate.")
    ] = "",
) -> None:
    """Sign in to a portal. `workspace`, `job`, `queue` and `usage` then need no inventory."""
    from dataclasses import asdict, replace

    if not (found := _LINK.fullmatch(url.strip())) or int((found[2] or ":0")[1:]) > 65535:
        raise InputError("Give the portal's https address, or the link of an invitation.")
    client = _trusted(f"https://{found[1]}{found[2] or ''}", fingerprint)
    if found[3]:
        token = client.call("POST", "/invitations", {"invitation": found[3], "label": socket.gethostname()})[
            "token"
        ]
    else:
        prompt = f"Make a token at {client.url}/account, and paste it here: "
        token = (getpass.getpass(prompt) if sys.stdin.isatty() else sys.stdin.readline(200)).strip()
    if not re.fullmatch(r"[\w-]+", token, re.ASCII):
        raise InputError("That is not a token. One starts with gpw_.")
    client = replace(client, token=token)
    name = client.call("GET", "/me")["name"]
    try:
        folder().mkdir(0o700, parents=True, exist_ok=True)
        (draft := folder() / "login.new").touch(0o600)
        draft.write_text(json.dumps({"format": _FORMAT, **asdict(client)}))
        draft.replace(folder() / "login.json")
    except OSError as error:
        raise GpuwrightError(f"Cannot store the login in {folder()}: {error.strerror}.") from None
    print(f"You are signed in to {client.url} as {name}.")


def logout() -> None:
    """Revoke the stored login's token, and forget it."""
    outcome = "Its token could not be revoked. Do that on your account page."
    with contextlib.suppress(GpuwrightError):
        if (client := stored()) is None:
            print("You were not signed in.")
            return
        client.call("DELETE", "/tokens/current")
        outcome = "Its token is revoked."
    (folder() / "login.json").unlink()
    print(f"You are signed out. {outcome}")
