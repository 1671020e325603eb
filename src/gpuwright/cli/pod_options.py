"""The options that workspaces and jobs have in common, and the plumbing of their commands."""

import inspect
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gpuwright.cli import options
from gpuwright.shared.errors import InputError

if TYPE_CHECKING:
    from gpuwright.controller.engines.pyinfra.runner import Runner
    from gpuwright.shared.jobs.manager import Jobs
    from gpuwright.shared.jobs.queue_client import QueueClient
    from gpuwright.shared.portal_client import PortalClient
    from gpuwright.shared.workspaces.directory import Directory

Text = str | None


def option(flag: str, metavar: str, text: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=text)


User = Annotated[Text, option("--user", "NAME", "The owner, a member of a team.")]
Team = Annotated[Text, option("--team", "TEAM", "Which team, if the owner is in several.")]
Profile = Annotated[Text, option("--profile", "NAME", "Take the other options from this profile.")]


def _pod_keys(
    gpu_mem: Annotated[Text, option("--gpu-mem", "GIB", "A share of a card's memory.")] = None,
    gpu_count: Annotated[Text, option("--gpu-count", "N", "Divide the share evenly over N cards.")] = None,
    gpu_percent: Annotated[
        Text, option("--gpu-percent", "PERCENT", "Its part of the compute while others are busy too.")
    ] = None,
    on_demand: Annotated[
        bool | None,
        typer.Option("--on-demand/--no-on-demand", help="Hold the share only while a program uses it."),
    ] = None,
    gpus: Annotated[Text, option("--gpus", "N", "Whole cards, instead of a share.")] = None,
    gpu_model: Annotated[Text, option("--gpu-model", "MODEL", "Only this card model.")] = None,
    image: Annotated[Text, option("--image", "IMAGE", "tensorflow, pytorch, or any image.")] = None,
    cpu: Annotated[Text, option("--cpu", "CORES", "The cores to request.")] = None,
    memory: Annotated[Text, option("--memory", "SIZE", "The main memory to request.")] = None,
    cpu_limit: Annotated[Text, option("--cpu-limit", "CORES", "The CPU limit, in cores.")] = None,
    memory_limit: Annotated[Text, option("--memory-limit", "SIZE", "The main memory limit.")] = None,
    env: Annotated[
        list[str] | None, option("--env", "NAME[=VALUE]", "An environment variable. Repeatable.")
    ] = None,
    node: Annotated[Text, option("--node", "NODE", "Only this Node.")] = None,
    entrypoint: Annotated[
        bool | None,
        typer.Option("--entrypoint/--no-entrypoint", help="Start through the image's entry point."),
    ] = None,
    profile: Profile = None,
) -> None:
    """Its parameters are the options that a command gets in place of its ``**keys``."""


@dataclass(frozen=True)
class Call:
    """The options that all these commands share."""

    hosts: options.Hosts
    as_json: bool

    @cached_property
    def portal(self) -> "PortalClient | None":
        """The portal that the person has signed in to, unless an inventory is named."""
        from gpuwright.cli import login

        return None if self.hosts.sources or os.environ.get("GPUWRIGHT_INVENTORY") else login.stored()

    @contextmanager
    def jobs_and_queue(self) -> Iterator[tuple["Jobs | PortalClient", "QueueClient | PortalClient"]]:
        if self.portal:
            yield self.portal, self.portal
            return
        with self.connect() as (directory, _):
            from gpuwright.shared.jobs.manager import Jobs
            from gpuwright.shared.jobs.queue_client import QueueClient

            yield Jobs(directory.cluster, directory.settings), QueueClient(directory.cluster)

    @contextmanager
    def connect(self) -> Iterator[tuple["Directory", "Runner"]]:
        with self.hosts.connect() as runner:
            from gpuwright.controller.planning.workspace_defaults import defaults_of
            from gpuwright.shared.workspaces.directory import Directory

            fleet = runner.fleet
            yield Directory(fleet.required_cluster(), defaults_of(fleet.inventory.settings)), runner

    def report(self, result: Callable[[], object], line: str) -> None:
        if self.as_json:
            from gpuwright.cli import output

            output.print_json(result())
        else:
            print(line)


def with_call(function: options.Command) -> options.Command:
    """Turn a function's first parameter, a :class:`Call`, into options, and its ``**keys`` into a pod's."""

    def command(hosts: options.Hosts, as_json: options.AsJson = False, **given: Any) -> None:
        function(Call(hosts, as_json), **given)

    own = list(inspect.signature(function).parameters.values())
    if own[-1].kind == inspect.Parameter.VAR_KEYWORD:
        own[-1:] = inspect.signature(_pod_keys).parameters.values()
    parameters = [*own, inspect.signature(command).parameters["as_json"]]
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__name__, command.__doc__ = function.__name__, function.__doc__
    return options.on_hosts()(command)


def seconds(flag: str, text: str) -> int:
    from gpuwright.shared.values import duration

    try:
        return duration(text)
    except ValueError as error:
        raise InputError(f"{flag}: {error}.") from None


def busy(description: str, if_interrupted: str) -> AbstractContextManager[None]:
    from gpuwright.cli import output

    return output.waiting(description, if_interrupted)
