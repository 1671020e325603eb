"""Advice for an inventory that was written for another Kubernetes installer.

These are only warnings. Acting on a guess would change what an existing inventory does to a running cluster.
"""

import contextlib
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

from gpuwright.controller.config.inventory import model
from gpuwright.controller.config.inventory.login import Login
from gpuwright.shared.errors import InputError, some

Groups = Mapping[str, Sequence[str]]
Variables = Callable[[str], Mapping[str, Any]]

_CLUSTER = r"((k8s|k3s|rke2|kube|kubernetes)[-_]?)?"
_CONTROL_PLANES = re.compile(rf"{_CLUSTER}(master|server|control[-_]?plane)s?([-_]nodes?)?")
_WORKERS = re.compile(rf"{_CLUSTER}(worker|agent|node)s?([-_]nodes?)?")
_GPU_HOSTS = re.compile(rf"{_CLUSTER}gpus?([-_](node|worker|host|server)s?)?")
# kubeasz's sample inventories have all of these groups, with or without hosts.
_KUBEASZ = {"harbor", "ex_lb", "chrony"}
_BASTION = "bastion"


def advice(groups: Groups, variables: Variables, login_of: Callable[[str], Login]) -> Iterator[str]:
    """Yield a warning for each part of the inventory that only another installer understands."""
    roles = model.roles(groups)
    yield from _bastion(groups, [name for name in roles if name != _BASTION], variables, login_of)
    yield from _control_planes(groups, roles, variables)
    yield from _gpu_hosts(groups, roles)


def _named_like(groups: Groups, pattern: re.Pattern[str]) -> list[str]:
    return [name for name, hosts in groups.items() if hosts and pattern.fullmatch(name.lower())]


def _include(group: str, children: Sequence[str]) -> str:
    return f"list {' and '.join(children)} under [{group}:children]"


def _bastion(
    groups: Groups, hosts: Sequence[str], variables: Variables, login_of: Callable[[str], Login]
) -> Iterator[str]:
    """Warn if the inventory has a bastion that ssh will not use.

    kubespray jumps through a host named bastion, unless the inventory sets ansible_ssh_common_args.
    """
    bastions = [_BASTION] if _BASTION in groups["all"] else groups.get(_BASTION, ())
    if not bastions:
        return
    direct = [name for name in hosts if "ansible_ssh_common_args" not in variables(name)]
    with contextlib.suppress(InputError):  # The code that uses the login reports this error.
        if direct and (login := login_of(direct[0])).ssh and not login.has_jump_host(direct[0]):
            yield (
                f"The inventory has a bastion, but ssh reaches {some(direct)} directly. To use the bastion, "
                f"set ansible_ssh_common_args: -o ProxyJump={_destination(bastions[0], variables)}. "
                "If direct is right, set it to -o ProxyJump=none."
            )


def _destination(name: str, variables: Variables) -> str:
    own = variables(name)
    user, address, port = (
        own.get(f"ansible_{key}") or own.get(f"ansible_ssh_{key}") for key in ("user", "host", "port")
    )
    address = f"[{address}]" if ":" in str(address) else address or name
    return f"{f'{user}@' * bool(user)}{address}{f':{port}' * bool(port)}"


def _control_planes(groups: Groups, roles: Collection[str], variables: Variables) -> Iterator[str]:
    if any(variables(name).get("gpuwright_kubeconfig") for name in roles):
        return
    if {name.replace("-", "_") for name in groups} >= _KUBEASZ:
        yield (
            "This looks like an inventory of kubeasz, whose scheduler is not a static pod that gpuwright can "
            "patch. Set gpuwright_kubeconfig (kubeasz writes clusters/NAME/kubectl.kubeconfig), "
            "gpuwright_kube_context and gpuwright_second_scheduler=true."
        )
    elif not model.control_planes_in(groups):
        like = _named_like(groups, _CONTROL_PLANES)
        # Alone, a group such as "servers" could also be plain Docker hosts.
        if like and (_named_like(groups, _WORKERS) or like not in (["server"], ["servers"])):
            yield (
                f"The inventory has no control plane by a name that gpuwright knows. If {like[0]} holds it, "
                f"{_include('control_plane', like[:1])}."
            )


def _gpu_hosts(groups: Groups, roles: Collection[str]) -> Iterator[str]:
    like = [name for name in _named_like(groups, _GPU_HOSTS) if not set(groups[name]) <= set(roles)]
    if like:
        left_out = sorted(model.members(groups, like) - set(roles))
        yield f"gpuwright leaves out {some(left_out)}. To include them, {_include(model.GPU_GROUP, like)}."
    if model.GPU_GROUP in groups or model.members(groups, model.WORKER_GROUPS):
        return
    workers = [*_named_like(groups, _WORKERS), *_named_like(groups, _GPU_HOSTS)]
    cluster = model.members(groups, [*workers, *_named_like(groups, _CONTROL_PLANES)])
    if workers and (others := [name for name in roles if name not in cluster]):
        yield (
            f"The inventory has no group gpu, so gpuwright also logs in to {some(others)}, and sets up any "
            f"that has a card. To use only the cluster's hosts, {_include(model.WORKER_GROUPS[0], workers)}."
        )
