"""Recognises gpuwright's own pods among a host's containers, by the start of their names."""

from collections.abc import Iterable

from gpuwright.controller.config.settings import Settings
from gpuwright.controller.planning.undo_scope import Scope
from gpuwright.controller.steps.device_plugin import nvidia_plugin
from gpuwright.shared import names
from gpuwright.shared.jobs.status import PREFIX as JOB_PREFIX
from gpuwright.shared.teams.ownership import namespace_of
from gpuwright.shared.workspaces import blueprint, gateway

# They see every card, and book none.
WITH_CARDS = (f"{names.DEVICE_PLUGIN}-", f"{names.NODE_AGENT}-", nvidia_plugin.PREFIX)


def prefixes(starts: Iterable[str], namespace: str = "kube-system") -> tuple[str, ...]:
    # Docker does not record a pod's namespace.
    return tuple(f"{place}/{start}" for start in starts for place in (namespace, "pod"))


def deleted_first(scope: Scope, settings: Settings) -> tuple[str, ...]:
    """Return the prefixes of the pods that an undo deletes before it reaches the hosts."""
    system, users = [*WITH_CARDS, f"{names.EXTENDER}-"], []
    if not scope.limited:
        system.append(f"{names.SECOND_SCHEDULER}-")
        users += [f"{gateway.NAME}-", "kernel-"]
        # `remove` deletes every workspace, and `rollback` only declared ones.
        spaces = [""] if scope.everything else [f"{name}-" for name in settings.workspaces]
        users += map(blueprint.object_name, spaces)
        system += [f"{names.QUEUE}-", f"{names.PORTAL}-"]
        users += [JOB_PREFIX] * scope.everything
    namespaces = [settings.namespace, *map(namespace_of, settings.teams)]
    return (*prefixes(system), *(one for space in namespaces for one in prefixes(users, space)))
