"""Registry logins, from where ``docker login`` keeps them."""

import base64
import json
import os
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

from gpuwright.controller.formats.oci.reference import HUB, HUB_ALIASES
from gpuwright.shared.errors import GpuwrightError

# The user name that marks the secret as an OAuth refresh token.
TOKEN_USER = "<token>"
_HUB_KEY = "https://index.docker.io/v1/"


@dataclass(frozen=True)
class Login:
    username: str
    secret: str = field(repr=False)

    def basic(self) -> str:
        return "Basic " + base64.b64encode(f"{self.username}:{self.secret}".encode()).decode()


def config_path() -> Path:
    return Path(os.environ.get("DOCKER_CONFIG") or Path.home() / ".docker") / "config.json"


def find_login(registry: str) -> Login | None:
    path = config_path()
    try:
        config = json.loads(path.read_bytes().strip() or b"{}")
        helpers, auths = (
            {_host(key): value for key, value in (config.get(name) or {}).items()}
            for name in ("credHelpers", "auths")
        )
        helper = helpers.get(registry, config.get("credsStore"))
        if helper and (login := _ask_helper(helper, _HUB_KEY if registry == HUB else registry)):
            return login
        entry = auths.get(registry) or {}
        if entry.get("identitytoken"):
            return Login(TOKEN_USER, entry["identitytoken"])
        if entry.get("auth"):
            return Login(*base64.b64decode(entry["auth"]).decode().split(":", 1))
        return Login(entry["username"], entry["password"]) if entry.get("password") else None
    except FileNotFoundError:
        return None
    except OSError as error:
        raise GpuwrightError(f"{path}: cannot be read: {error.strerror}.") from None
    except (AttributeError, KeyError, TypeError, ValueError):
        raise GpuwrightError(
            f"{path}: not a valid Docker configuration. Repair it, or run `docker login {registry}` again."
        ) from None


def _host(key: str) -> str:
    host = key.split("://")[-1].partition("/")[0]
    return HUB if host in HUB_ALIASES else host


def _ask_helper(helper: str, server: str) -> Login | None:
    """Return the login that a Docker credential helper has for the server.

    Return None if the helper is missing, is locked or has no entry, so that public images still work.
    """
    try:
        done = subprocess.run(
            [f"docker-credential-{helper}", "get"], input=server.encode(), capture_output=True, timeout=60
        )
        reply = json.loads(done.stdout)
        return Login(reply["Username"], reply["Secret"]) if reply["Secret"] else None
    except (OSError, subprocess.TimeoutExpired, KeyError, TypeError, ValueError):
        return None
