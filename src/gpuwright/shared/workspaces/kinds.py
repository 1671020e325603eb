"""The kinds of workspace. Other code asks a :class:`Kind` what it needs, and never compares its name."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from gpuwright.shared import guest

GATEWAY_PORT = 8889
_CODE_SERVER = "/.gpuwright/code-server"


@dataclass(frozen=True)
class ServerInput:
    """What a server's command may depend on."""

    port: int
    home: str
    pod_timeout: int
    # Empty unless the kind has kernels.
    default_kernel: str


@dataclass(frozen=True)
class Server:
    """The program that a workspace's main container runs."""

    command: Sequence[str]
    variables: Mapping[str, str] = field(default_factory=dict)
    # The variables that get the workspace's token.
    token_variables: Sequence[str] = ()


@dataclass(frozen=True)
class CopiedFolder:
    """A folder that is copied out of another image, so that the server can run in the user's image."""

    # The setting that names that image.
    image_setting: str
    source: str
    target: str


@dataclass(frozen=True)
class Kind:
    name: str
    # What people call it.
    title: str
    port: int
    server: Callable[[ServerInput], Server]
    # With "key" it is an SSH server. The others are web servers, which take the workspace's token.
    login: Literal["key", "token", "password"]
    # For a login by token: the address to open, where {token} stands for it.
    login_path: str = ""
    # Whether it has a gateway, whose kernels hold the GPU in its place. It then cannot run as root.
    has_kernels: bool = False
    # The setting that names its default image.
    image_setting: str = "workspace_image"
    copies: CopiedFolder | None = None

    @property
    def uses_ssh(self) -> bool:
        return self.login == "key"


def _jupyter(given: ServerInput) -> Server:
    variables = {
        "JUPYTER_GATEWAY_URL": f"http://127.0.0.1:{GATEWAY_PORT}",
        # Longer than the gateway's own timeout, so that the gateway's reason arrives first.
        "KERNEL_LAUNCH_TIMEOUT": str(given.pod_timeout + 10),
        "KERNEL_USERNAME": "user",
    }
    command = ["jupyter", "lab", "--no-browser", "--ip=0.0.0.0", f"--port={given.port}", "--port-retries=0"]
    # Without this, Jupyter offers python3 as the default until it has listed the gateway's kernels once.
    command.append(f"--MultiKernelManager.default_kernel_name={given.default_kernel}")
    return Server(command, variables, ["JUPYTER_TOKEN", "JUPYTER_GATEWAY_AUTH_TOKEN"])


def _ssh(given: ServerInput) -> Server:
    return Server(guest.command("sshd", f"--port={given.port}"))


def _code_server(given: ServerInput) -> Server:
    command = [f"{_CODE_SERVER}/bin/code-server", f"--bind-addr=0.0.0.0:{given.port}", "--auth=password"]
    command += ["--disable-telemetry", "--disable-update-check", given.home]
    return Server(command, token_variables=["PASSWORD"])


# code-server's official image has neither CUDA nor Python, but this folder runs on any recent glibc.
_CODE_SERVER_FOLDER = CopiedFolder("code_server_image", "/usr/lib/code-server", _CODE_SERVER)

KINDS = {
    kind.name: kind
    for kind in (
        Kind(
            "jupyter",
            "JupyterLab",
            8888,
            _jupyter,
            login="token",
            login_path="lab?token={token}",
            has_kernels=True,
            image_setting="jupyter_image",
        ),
        Kind("ssh", "SSH", 2222, _ssh, login="key"),
        Kind("code-server", "VS Code", 8080, _code_server, login="password", copies=_CODE_SERVER_FOLDER),
    )
}
