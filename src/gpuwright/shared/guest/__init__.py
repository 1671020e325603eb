"""The paths and the command line of :mod:`gpuwright.services.guest` in a workspace's pod."""

# Where the pod has this program, the keys that may log in, the workspace's token, and the idle watch's notes.
RUNTIME = "/.gpuwright/runtime"
KEYS = "/.gpuwright/keys/authorized_keys"
TOKEN = "/.gpuwright/secret/token"
NOTES = "/.gpuwright/notes"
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


ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"
