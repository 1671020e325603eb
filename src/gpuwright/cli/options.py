"""The options that the commands share, and the loading of the inventory that they name."""

import atexit
import gc
import getpass
import inspect
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from gpuwright.controller.config.inventory.reader import Loaded
    from gpuwright.controller.engines.pyinfra.runner import Runner


def _step_names(incomplete: str) -> list[str]:
    from gpuwright.controller.steps import catalog

    before, comma, _ = incomplete.rpartition(",")
    return [before + comma + name for name in catalog.all_names()]


Sources = Annotated[
    list[str] | None,
    typer.Option(
        "--inventory", "-i", metavar="PATH", help="An Ansible inventory. Default: $GPUWRIGHT_INVENTORY."
    ),
]
Limit = Annotated[
    str | None, typer.Option("--limit", "-l", metavar="PATTERN", help="Only these hosts or groups.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Whole = Annotated[bool, typer.Option("--diff", help="Show everything: whole diffs, and new objects in full.")]
Only = Annotated[
    list[str] | None,
    typer.Option("--only", metavar="STEP", help="Only these steps.", autocompletion=_step_names),
]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask before changing anything.")]
AllowDisruption = Annotated[
    bool,
    typer.Option(
        "--allow-disruption",
        help="Allow drains, and restarts that stop containers, workspaces or kernels.",
    ),
]
SkipTensorflow = Annotated[
    bool, typer.Option("--skip-tensorflow", help="Skip the TensorFlow check, and the pull of its image.")
]
Bundle = Annotated[
    str | None,
    typer.Option("--bundle", metavar="DIR", help="Take packages and images only from this folder."),
]
VaultFiles = Annotated[
    list[Path] | None,
    typer.Option("--vault-password-file", help="A file or script with the vault's password."),
]
AskVault = Annotated[bool, typer.Option("--ask-vault-pass", help="Ask for the vault's password.")]
AskBecome = Annotated[bool, typer.Option("--ask-become-pass", "-K", help="Ask for sudo's password.")]


@contextmanager
def _starting_quickly() -> Iterator[None]:
    """Shorten startup by pausing the garbage collector and skipping gevent's plugin search."""
    # Imports create objects that are never freed, and the collector would scan them again and again.
    gc.disable()
    try:
        from gevent import events

        # For each module that it patches, gevent would search every installed package for plugins.
        events.notify_and_call_entry_points = events.notify
        yield
    finally:
        gc.freeze()
        gc.set_threshold(200_000)
        gc.enable()
        atexit.register(gc.freeze)


@dataclass(frozen=True)
class Hosts:
    """The options that select a command's hosts and supply their passwords."""

    sources: Sources = None
    limit: Limit = None
    vault_files: VaultFiles = None
    ask_vault: AskVault = False
    ask_become: AskBecome = False
    allow_disruption: AllowDisruption = False
    # Overrides gpuwright_bundle. An empty string turns the bundle off.
    bundle: Bundle = None
    skip_tensorflow: SkipTensorflow = False

    def load(self) -> "Loaded":
        from gpuwright.controller.config.inventory import reader

        secrets = reader.Secrets(
            self.vault_files or (),
            getpass.getpass("Vault password: ") if self.ask_vault else None,
            getpass.getpass("sudo password: ") if self.ask_become else None,
        )
        loaded = reader.load(self.sources or (), self.limit, secrets)
        if self.bundle is not None:
            loaded = replace(loaded, inventory=loaded.inventory.with_settings(bundle=self.bundle or None))
        if self.skip_tensorflow:
            loaded = replace(loaded, inventory=loaded.inventory.with_settings(tensorflow_check=False))
        if self.allow_disruption:
            return replace(loaded, inventory=loaded.inventory.with_settings(allow_disruption=True))
        return loaded

    @contextmanager
    def connect(self, *, include_parked: bool = False) -> Iterator["Runner"]:
        """Load the inventory and yield a Runner. Skip parked pool machines, unless ``include_parked``."""
        with _starting_quickly():
            from gevent import monkey

            # pyinfra needs gevent's patches, before anything imports ssl. ssh resolves host names itself.
            monkey.patch_all(dns=False)
            loaded = self.load()

            from gpuwright.controller.engines.pyinfra.runner import Runner

        with Runner(loaded) as runner:
            if not include_parked:
                runner.fleet.skip_parked_hosts()
            yield runner


Command = Callable[..., None]
_COMMON_FIELDS = ("sources", "limit", "vault_files", "ask_vault", "ask_become")


def on_hosts(*more: str, without: Collection[str] = ()) -> Callable[[Command], Command]:
    """Turn a command's first parameter, a :class:`Hosts`, into options: the common fields and ``more``."""
    fields = inspect.signature(Hosts).parameters
    shared = [fields[name] for name in (*_COMMON_FIELDS, *more) if name not in without]

    def decorate(function: Command) -> Command:
        def command(**given: Any) -> None:
            function(Hosts(**{one.name: given.pop(one.name, one.default) for one in shared}), **given)

        parameters = [*list(inspect.signature(function).parameters.values())[1:], *shared]
        command.__name__, command.__doc__ = function.__name__, function.__doc__
        command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        command.__annotations__ = {one.name: one.annotation for one in parameters}
        return command

    return decorate
