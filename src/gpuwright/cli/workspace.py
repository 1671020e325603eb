"""`workspace`: notebooks, SSH and VS Code on a GPU share."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gpuwright.cli import options, pod_options
from gpuwright.cli.pod_options import Call, Text, busy, option
from gpuwright.shared.errors import GpuwrightError, InputError

if TYPE_CHECKING:
    from gpuwright.cli.workspace_remote import Remote
    from gpuwright.controller.engines.pyinfra.runner import Runner
    from gpuwright.shared.workspaces.manager import Manager

app = typer.Typer(no_args_is_help=True, help="Notebooks, SSH and VS Code on a GPU share.")


def _checked_name(given: str) -> str:
    from gpuwright.cli import workspace_input

    return workspace_input.name(given)


Name = Annotated[str, typer.Argument(metavar="NAME", callback=_checked_name)]
KeyFiles = Annotated[list[Path] | None, option("--key", "FILE", "Public keys that may log in. Repeatable.")]
Wait = Annotated[bool, typer.Option("--wait/--no-wait", help="Wait until the workspace is running.")]
Kernels = Annotated[list[str] | None, option("--kernel", "NAME", "Only these kernels.")]
IdleTimeout = Annotated[Text, option("--idle-timeout", "SECONDS", "Stop after this idle time. 0: never.")]
Expose = Annotated[Text, option("--expose", "TYPE", "NodePort or LoadBalancer.")]
Root = Annotated[bool | None, typer.Option("--root/--no-root", help="Run as root, so that apt works.")]
HomeSize = Annotated[Text, option("--home-size", "SIZE", "The size of the home's volume claim.")]


def command(name: str) -> Callable[[options.Command], object]:
    return lambda function: app.command(name)(pod_options.with_call(function))


@contextmanager
def managing(call: Call, name: str) -> Iterator[tuple["Manager", "Runner"]]:
    if call.portal:
        raise InputError(
            "This command is for admins, and needs an inventory. Your own keys go to "
            f"{call.portal.url}/account."
        )
    with call.connect() as (directory, runner):
        yield directory.manager_of(name), runner


def _remote(call: Call, name: str) -> "Remote | None":
    if call.portal is None:
        return None
    from gpuwright.cli.workspace_remote import Remote

    return Remote(call, call.portal, name)


def report(call: Call, manager: "Manager", name: str, line: str) -> None:
    call.report(lambda: next(map(asdict, manager.statuses(name)), {"name": name, "state": "deleted"}), line)


@command("create")
def _create(
    call: Call,
    name: Name,
    kind: Annotated[Text, option("--kind", "KIND", "jupyter, ssh or code-server.")] = None,
    user: pod_options.User = None,
    team: pod_options.Team = None,
    key: KeyFiles = None,
    kernel: Kernels = None,
    idle_timeout: IdleTimeout = None,
    expose: Expose = None,
    root: Root = None,
    home_size: HomeSize = None,
    orion_mem: Annotated[Text, option("--orion-mem", "MB", "GPU memory from OrionX.")] = None,
    orion_ratio: Annotated[Text, option("--orion-ratio", "PERCENT", "Compute from OrionX.")] = None,
    orion_mode: Annotated[Text, option("--orion-mode", "MODE", "reserved or on-demand.")] = None,
    stopped: Annotated[bool | None, typer.Option("--stopped", help="Do not start it yet.")] = None,
    wait: Wait = True,
    **keys: Any,
) -> None:
    """Create a workspace and start it."""
    given = {**locals(), **keys}
    from gpuwright.cli import workspace_input

    if remote := _remote(call, name):
        remote.change("POST", "/workspaces", {"name": name, **workspace_input.keys_in(given)}, wait)
        return
    if not keys["profile"]:  # Bad input is refused before any host is reached.
        workspace_input.spec(given)
    with call.connect() as (directory, _):
        spec = workspace_input.spec(given, directory.settings.profiles)
        with busy(f"Creating {name}", f"{name} may be partly made. Run the same command again."):
            remarks = directory.create(name, spec, workspace_input.identities(key or ()), wait)
        for remark in remarks:
            print(remark, file=sys.stderr)
        idle = f"{name} is created, and stopped. To start it: gpuwright workspace start {name}"
        report(call, directory.manager_of(name), name, idle if spec.stopped else _started(name, wait))


def _started(name: str, waited: bool) -> str:
    return f"{name} is {'running' if waited else 'starting'}. To reach it: gpuwright workspace connect {name}"


@command("update")
def _update(
    call: Call,
    name: Name,
    kernel: Kernels = None,
    idle_timeout: IdleTimeout = None,
    expose: Expose = None,
    root: Root = None,
    home_size: HomeSize = None,
    wait: Wait = True,
    yes: options.Yes = False,
    **keys: Any,
) -> None:
    """Resize a workspace, or change its image or other options. A running one restarts."""
    given = {**locals(), **keys}
    from gpuwright.cli import workspace_input
    from gpuwright.cli.run import confirm

    if not workspace_input.keys_in(given):
        raise InputError("Give at least one option to change, such as --gpu-mem. Nothing was changed.")
    question = f"{name} is running. Restart it, and end its programs?"
    if remote := _remote(call, name):
        remote.update(
            workspace_input.keys_in(given), lambda: yes or confirm(question, "Nothing was changed."), wait
        )
        return
    with managing(call, name) as (manager, _):
        changed = workspace_input.spec(given, manager.settings.profiles, manager.find(name)[0].spec)
        may_restart = (
            yes or not manager.would_lose_work(name, changed) or confirm(question, "Nothing was changed.")
        )
        if not may_restart:
            raise GpuwrightError("Nothing was changed.")
        with busy(f"Updating {name}", f"{name} may be partly updated. Run the same command again."):
            restarts = manager.update(name, changed, wait)
        report(call, manager, name, _started(name, wait) if restarts else f"{name} is updated.")


@command("list")
def _list(call: Call, user: Annotated[Text, option("--user", "NAME", "Only this person's.")] = None) -> None:
    """Show every workspace, and the homes left by deleted workspaces."""
    if call.portal:
        from gpuwright.cli import workspace_remote

        found = workspace_remote.statuses(call.portal)
    else:
        with call.connect() as (directory, _):
            found = directory.statuses()
    from gpuwright.cli import output

    found = [one for one in found if user in (None, one.user)]
    if call.as_json:
        output.print_json({"workspaces": [asdict(one) for one in found]})
    elif not found:
        print("There is no workspace. `gpuwright workspace create` makes one.")
    else:
        rows = []
        for one in found:
            kernels, last_notice = f"{one.kernels} kernel(s)" * bool(one.kernels), one.notices[-1:]
            notes = ["declared" * one.declared, kernels, one.address, one.detail]
            notes += last_notice if one.state == "stopped" else ()
            cells = one.kind, one.state, one.gpu, one.node, "; ".join(filter(None, notes))
            rows.append((one.name, one.user, one.team, *cells))
        titles = ("Name", "Owner", "Team", "Kind", "State", "GPU", "Node", "Notes")
        output.print_table(titles, rows, hide_if_empty=("Owner", "Team"))


@command("connect")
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
    if remote := _remote(call, name):
        raise typer.Exit(remote.connect(command, identity, tty))
    with managing(call, name) as (manager, runner):
        from gpuwright.cli import workspace_connect

        connection = workspace_connect.Connection(manager, runner, name, port, identity)
        raise typer.Exit(connection.run(command, tty) if command else connection.hold_open(call.as_json))


@command("stop")
def _stop(
    call: Call, name: Name, reason: Annotated[str, option("--reason", "TEXT", "What its owner is told.")] = ""
) -> None:
    """Free a workspace's GPU. Its home and its host key stay."""
    if remote := _remote(call, name):
        remote.change("POST", "stop", {"reason": reason})
        return
    with managing(call, name) as (manager, _):
        with busy(f"Stopping {name}", f"{name} may still hold its GPU. Run the same command again."):
            manager.stop(name, reason or "an operator ran `workspace stop`.")
        report(call, manager, name, f"{name} is stopped, and holds no GPU.")


@command("start")
def _start(call: Call, name: Name, wait: Wait = True) -> None:
    """Start a stopped workspace, and apply any pending update."""
    if remote := _remote(call, name):
        remote.change("POST", "start", wait=wait)
        return
    with managing(call, name) as (manager, _):
        with busy(f"Starting {name}", f"{name} may not be started. Run the same command again."):
            manager.start(name, wait)
        report(call, manager, name, _started(name, wait))


@command("keys")
def _keys(call: Call, name: Name, key: KeyFiles = None) -> None:
    """Replace the keys of an SSH workspace, with no restart. Logins with any other key are ended."""
    from gpuwright.cli import workspace_input

    if not key:
        raise InputError(
            "Give --key for every key that may still log in. To block all logins, use `workspace stop`."
        )
    keys = workspace_input.keys(key)
    with managing(call, name) as (manager, _):
        with busy(f"Changing the keys of {name}", "An old key may still work. Run the same command again."):
            manager.set_keys(name, keys, workspace_input.identities(key))
        also = ", and its owner's" * bool(manager.find(name)[0].spec.user)
        report(call, manager, name, f"{name} now accepts only the {len(keys)} key(s) given{also}.")


@command("delete")
def _delete(
    call: Call,
    name: Name,
    data: Annotated[bool, typer.Option("--data", help="Also delete its home, permanently.")] = False,
    yes: options.Yes = False,
) -> None:
    """Delete a workspace. Its home stays, and a new workspace of that name gets it."""

    def require_consent() -> None:
        from gpuwright.cli.run import confirm

        unchanged = "Nothing was changed."
        if data and not (yes or confirm(f"Permanently delete every file in the home of {name}?", unchanged)):
            raise GpuwrightError(unchanged)

    if remote := _remote(call, name):
        require_consent()
        remote.change("DELETE", "", {"data": data})
        return
    with managing(call, name) as (manager, _):
        manager.require_deletable(name, data)
        require_consent()
        with busy(f"Deleting {name}", f"{name} may be partly deleted. Run the same command again."):
            manager.delete(name, data)
        kept = f"Its home stays; `gpuwright workspace delete {name} --data` deletes that."
        report(call, manager, name, f"{name} is deleted. {'So is its home.' if data else kept}")
