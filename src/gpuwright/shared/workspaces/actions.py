"""Actions on workspaces, and carrying them out with any client."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from gpuwright.shared.changes import Action
from gpuwright.shared.kube import actions as kube_actions
from gpuwright.shared.kube.client import KubeClient
from gpuwright.shared.workspaces import homes, waiting
from gpuwright.shared.workspaces.blueprint import Blueprint


@dataclass(frozen=True)
class EnsureHome(Action):
    """Give the workspace a volume claim, unless it has one."""

    workspace: Blueprint


@dataclass(frozen=True)
class AwaitWorkspaces(Action):
    """Wait until each workspace runs, or is queued for room."""

    workspaces: Sequence[Blueprint]


@dataclass(frozen=True)
class AwaitKeys(Action):
    """Wait until the workspace's running server has its keys, and no others."""

    workspace: Blueprint


def carry_out(
    cluster: KubeClient, action: Action, timeout: float, tell: Callable[[str], object] = lambda text: None
) -> None:
    """Carry out an action on a workspace or on objects. ``tell`` gets a note for each one that waits."""
    match action:
        case EnsureHome():
            homes.ensure(cluster, action.workspace)
        case AwaitWorkspaces():
            for text in waiting.until_running_or_in_line(cluster, action.workspaces):
                tell(text)
        case AwaitKeys():
            waiting.until_keys_arrive(cluster, action.workspace)
        case _:
            kube_actions.carry_out(cluster, action, timeout)
