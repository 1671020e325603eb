"""The paths and the command line of :mod:`gpuwright.services.guest` in a workspace's pod."""

import os

from gpuwright.shared.errors import InputError

# Where the pod has this program, the keys that may log in, the workspace's token, and the idle watch's notes.
RUNTIME = "/.gpuwright/runtime"
KEYS = "/.gpuwright/keys/authorized_keys"
TOKEN = "/.gpuwright/secret/token"
NOTES = "/.gpuwright/notes"
# Where an SSH workspace finds the key with which the portal logs in.
PORTAL_KEYS, PORTAL_KEY_FILE = "/.gpuwright/portal", "authorized_keys"
# With these, the command in a workspace proves to the portal where it runs.
NAME_VARIABLE, TOKEN_VARIABLE = "GPUWRIGHT_WORKSPACE", "GPUWRIGHT_WORKSPACE_TOKEN"
# Where a helper pod serves a home.
TRANSFER_PORT = 9430
# Messages for the workspace's owner, one in each file.
NOTICES = "/.gpuwright/notices"
# The last words of the container that stops an idle workspace.
IDLE_STOP = "The workspace was stopped, because nobody was connected and no program used its GPU"


def command(*arguments: str, runtime: str = RUNTIME) -> list[str]:
    """Return the command that runs the installed copy.

    It uses its own loader, and ignores the image's library and Python paths.
    """
    python = [f"{runtime}/python/bin/python3", "-I", "-S", "-B", "-X", "utf8"]
    return [f"{runtime}/ld.so", "--library-path", f"{runtime}/lib", *python, f"{runtime}/app", *arguments]


def variable(given: str) -> tuple[str, str]:
    """Parse NAME=VALUE. A bare NAME takes this shell's value, which keeps a secret off the command line."""
    name, has_value, value = given.partition("=")
    if not has_value and name not in os.environ:
        raise InputError(f"--env: there is no '=' in {name[:40]!r}, and this shell has no such variable.")
    return name, value if has_value else os.environ[name]


ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"
