"""`workspace`: notebooks, SSH and VS Code on a GPU share."""

import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gpuwright.cli import options
from gpuwright.shared.errors import GpuwrightError, InputError

if TYPE_CHECKING:
    from gpuwright.controller.engines.pyinfra.runner import Runner
    from gpuwright.shared.workspaces.manager import Manager

app = typer.Typer(no_args_is_help=True, help="Notebooks, SSH and VS Code on a GPU share.")


def _option(flag: str, metavar: str, text: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=text)


Name = Annotated[str, typer.Argument(metavar="NAME")]
Text = str | None
KeyFiles = Annotated[list[Path] | None, _option("--key", "FILE", "Public keys that may log in. Repeatable.")]
Wait = Annotated[bool, typer.Option("--wait/--no-wait", help="Wait until the workspace is running.")]


@dataclass(frozen=True)
class Call:
    """The options that all workspace commands share."""

    hosts: options.Hosts
    as_json: bool

    @contextmanager
    def connect(self) -> Iterator[tuple["Manager", "Runner"]]:
        with self.hosts.connect() as runner:
            from gpuwright.controller.planning.workspace_defaults import defaults_of
            from gpuwright.shared.workspaces.manager import Manager

            fleet = runner.fleet
            yield Manager(fleet.required_cluster(), defaults_of(fleet.inventory.settings)), runner

    def report(self, manager: "Manager", name: str, line: str) -> None:
        if self.as_json:
            from gpuwright.cli import output

            found = manager.statuses(name)
            output.print_json(asdict(found[0]) if found else {"name": name, "state": "deleted"})
        else:
            print(line)


def _command(name: str) -> Callable[[options.Command], None]:
    """Register a function whose first parameter is a :class:`Call`."""

    def register(function: options.Command) -> None:
        def command(hosts: options.Hosts, as_json: options.AsJson = False, **given: Any) -> None:
            if "name" in given:
                from gpuwright.cli import workspace_input

                given["name"] = workspace_input.name(given["name"])
            function(Call(hosts, as_json), **given)

        own = inspect.signature(function).parameters.values()
        parameters = [*own, inspect.signature(command).parameters["as_json"]]
        command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        app.command(name, help=function.__doc__)(options.on_hosts()(command))

    return register


def _busy(description: str, if_interrupted: str) -> AbstractContextManager[None]:
    from gpuwright.cli import output

    return output.waiting(description, if_interrupted)


@_command("create")
def _create(
    call: Call,
    name: Name,
    kind: Annotated[str, _option("--kind", "KIND", "jupyter, ssh or code-server.")],
    key: KeyFiles = None,
    gpu_mem: Annotated[Text, _option("--gpu-mem", "GIB", "A share of a card's memory.")] = None,
    gpu_count: Annotated[Text, _option("--gpu-count", "N", "Divide the share evenly over N cards.")] = None,
    gpu_percent: Annotated[
        Text, _option("--gpu-percent", "PERCENT", "Its part of the compute while others are busy too.")
    ] = None,
    on_demand: Annotated[
        bool | None, typer.Option("--on-demand", help="Hold the share only while a program uses it.")
    ] = None,
    gpus: Annotated[Text, _option("--gpus", "N", "Whole cards, instead of a share.")] = None,
    gpu_model: Annotated[Text, _option("--gpu-model", "MODEL", "Only this card model.")] = None,
    image: Annotated[Text, _option("--image", "IMAGE", "tensorflow, pytorch, or any image.")] = None,
    cpu: Annotated[Text, _option("--cpu", "CORES", "The cores to request.")] = None,
    memory: Annotated[Text, _option("--memory", "SIZE", "The main memory to request.")] = None,
    cpu_limit: Annotated[Text, _option("--cpu-limit", "CORES", "The CPU limit, in cores.")] = None,
    memory_limit: Annotated[Text, _option("--memory-limit", "SIZE", "The main memory limit.")] = None,
    env: Annotated[
        list[str] | None, _option("--env", "NAME[=VALUE]", "An environment variable. Repeatable.")
    ] = None,
    kernel: Annotated[list[str] | None, _option("--kernel", "NAME", "Only these kernels.")] = None,
    idle_timeout: Annotated[
        Text, _option("--idle-timeout", "SECONDS", "Stop after this idle time. 0: never.")
    ] = None,
    expose: Annotated[Text, _option("--expose", "TYPE", "NodePort or LoadBalancer.")] = None,
    root: Annotated[bool | None, typer.Option("--root", help="Run as root, so that apt works.")] = None,
    node: Annotated[Text, _option("--node", "NODE", "Only this Node.")] = None,
    home_size: Annotated[Text, _option("--home-size", "SIZE", "The size of the home's volume claim.")] = None,
    orion_mem: Annotated[Text, _option("--orion-mem", "MB", "GPU memory from OrionX.")] = None,
    orion_ratio: Annotated[Text, _option("--orion-ratio", "PERCENT", "Compute from OrionX.")] = None,
    orion_mode: Annotated[Text, _option("--orion-mode", "MODE", "reserved or on-demand.")] = None,
    entrypoint: Annotated[
        bool | None,
        typer.Option("--entrypoint/--no-entrypoint", help="Start through the image's entry point."),
    ] = None,
    stopped: Annotated[bool | None, typer.Option("--stopped", help="Do not start it yet.")] = None,
    wait: Wait = True,
) -> None:
    """Create a workspace and start it."""
    given = dict(locals())
    from gpuwright.cli import workspace_input

    spec = workspace_input.spec(given)
    with call.connect() as (manager, _):
        with _busy(f"Creating {name}", f"{name} may be partly made. Run the same command again."):
            remarks = manager.create(name, spec, workspace_input.identities(key or ()), wait)
        for remark in remarks:
            print(remark, file=sys.stderr)
        idle = f"{name} is created, and stopped. To start it: gpuwright workspace start {name}"
        call.report(manager, name, idle if spec.stopped else _started(name, wait))


def _started(name: str, waited: bool) -> str:
    return f"{name} is {'running' if waited else 'starting'}. To reach it: gpuwright workspace connect {name}"


@_command("list")
def _list(call: Call) -> None:
    """Show every workspace, and the homes left by deleted workspaces."""
    with call.connect() as (manager, _):
        from rich.table import Table
        from rich.text import Text

        from gpuwright.cli import output

        found = manager.statuses()
    if call.as_json:
        output.print_json({"workspaces": [asdict(one) for one in found]})
        return
    if not found:
        print("There is no workspace. `gpuwright workspace create` makes one.")
        return
    table = Table("Name", "Kind", "State", "GPU", "Node", "Notes", box=None, pad_edge=False)
    for one in found:
        notes = [
            "declared" * one.declared,
            f"{one.kernels} kernel(s)" * bool(one.kernels),
            one.address,
            one.detail,
        ]
        cells = one.name, one.kind, one.state, one.gpu, one.node, "; ".join(filter(None, notes))
        table.add_row(*(Text(cell or "", overflow="fold") for cell in cells))
    output.out.print(table)


@_command("connect")
def _connect(
    call: Call,
    name: Name,
    command: Annotated[list[str] | None, typer.Argument(metavar="[-- CMD...]")] = None,
    port: Annotated[int, typer.Option("--port", min=0, max=65535, help="The local port. 0: any.")] = 0,
    identity: Annotated[
        Path | None, typer.Option("--identity", exists=True, dir_okay=False, help="A private key.")
    ] = None,
    tty: Annotated[bool, typer.Option("--tty", "-t", help="Give the command a terminal.")] = False,
) -> None:
    """Open a tunnel and print the URL or the SSH configuration, or run one command over SSH."""
    with call.connect() as (manager, runner):
        from gpuwright.cli import workspace_connect

        connection = workspace_connect.Connection(manager, runner, name, port, identity)
        raise typer.Exit(connection.run(command, tty) if command else connection.hold_open(call.as_json))


@_command("stop")
def _stop(call: Call, name: Name) -> None:
    """Free a workspace's GPU. Its home and its host key stay."""
    with call.connect() as (manager, _):
        with _busy(f"Stopping {name}", f"{name} may still hold its GPU. Run the same command again."):
            manager.stop(name)
        call.report(manager, name, f"{name} is stopped, and holds no GPU.")


@_command("start")
def _start(call: Call, name: Name, wait: Wait = True) -> None:
    """Start a stopped workspace, and apply any pending update."""
    with call.connect() as (manager, _):
        with _busy(f"Starting {name}", f"{name} may not be started. Run the same command again."):
            manager.start(name, wait)
        call.report(manager, name, _started(name, wait))


@_command("keys")
def _keys(call: Call, name: Name, key: KeyFiles = None) -> None:
    """Replace the keys of an SSH workspace, with no restart. Logins with any other key are ended."""
    from gpuwright.cli import workspace_input

    if not key:
        raise InputError(
            "Give --key for every key that may still log in. To block all logins, use `workspace stop`."
        )
    keys = workspace_input.keys(key)
    with call.connect() as (manager, _):
        with _busy(f"Changing the keys of {name}", "An old key may still work. Run the same command again."):
            manager.set_keys(name, keys, workspace_input.identities(key))
        call.report(manager, name, f"{name} now accepts only the {len(keys)} key(s) given.")


@_command("delete")
def _delete(
    call: Call,
    name: Name,
    data: Annotated[bool, typer.Option("--data", help="Also delete its home, permanently.")] = False,
    yes: options.Yes = False,
) -> None:
    """Delete a workspace. Its home stays, and a new workspace of that name gets it."""
    with call.connect() as (manager, _):
        manager.require_deletable(name, data)
        if data and not yes:
            from gpuwright.cli.run import confirm

            unchanged = "Nothing was changed."
            if not confirm(f"Permanently delete every file in the home of {name}?", unchanged):
                raise GpuwrightError(unchanged)
        with _busy(f"Deleting {name}", f"{name} may be partly deleted. Run the same command again."):
            manager.delete(name, data)
        kept = f"Its home stays; `gpuwright workspace delete {name} --data` deletes that."
        call.report(manager, name, f"{name} is deleted. {'So is its home.' if data else kept}")
