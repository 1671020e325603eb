"""What a host needs before kubeadm: packages, containerd's configuration, and a suitable kernel."""

import re

from gpuwright import pins
from gpuwright.errors import InputError
from gpuwright.host.kubeadm import CONTAINERD_CONFIG
from gpuwright.host.survey import CONTAINERD_SOCKET
from gpuwright.images.route import canonical
from gpuwright.membership import (
    FSTAB,
    MODULES_FILE,
    SYSCTL_FILE,
)
from gpuwright.plan.bootstrap import configuration, packages
from gpuwright.plan.model import (
    Change,
    Disruption,
    FileEdit,
    GuardedEdit,
    Note,
    Planned,
    PrepareKernel,
    diff,
)
from gpuwright.settings import Settings
from gpuwright.survey import Machine

# containerd 2 still reads version 2, and 1.6 reads no later one.
_CONTAINERD = """\
version = 2

[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "{pause}"

[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
  runtime_type = "io.containerd.runc.v2"

[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc.options]
  SystemdCgroup = {systemd}

[plugins."io.containerd.grpc.v1.cri".registry]
  config_path = "/etc/containerd/certs.d"
"""
_SWAP_ENTRY = re.compile(rb"(?m)^(?=[ \t]*[^#\s]\S*[ \t]+\S+[ \t]+swap(?!\S))")


def plan(machine: Machine, version: str) -> Planned:
    """The repository goes first, since it is the likeliest to fail and is then taken back."""
    repository, installation = packages.plan(machine, version)
    yield from repository
    yield from _containerd(machine)
    yield from installation
    yield from _kernel(machine)


def _containerd_config(settings: Settings) -> bytes:
    systemd = str(configuration.cgroup_driver(settings) == "systemd").lower()
    own = _CONTAINERD.format(pause=f"{settings.kubernetes_image_repository}/{pins.PAUSE}", systemd=systemd)
    return (settings.containerd_config or own).encode()


def sandbox_images(machine: Machine) -> list[str]:
    """What the configuration that containerd will have names as its pause image, in either dialect."""
    before = machine.file(CONTAINERD_CONFIG)
    stays = before and not machine.survey.groundwork.stock_config
    text = (before or b"") if stays else _containerd_config(machine.settings.as_given)
    named = re.findall(r"""(?m)^\s*sandbox(?:_image)?\s*=\s*["']([^"']+)""", text.decode(errors="replace"))
    return [canonical(name) for name in named]


def _containerd(machine: Machine) -> Planned:
    """The file is written before the package comes, so that a new containerd starts with it."""
    found, before = machine.survey.groundwork, machine.file(CONTAINERD_CONFIG)
    edit = FileEdit(CONTAINERD_CONFIG, before, _containerd_config(machine.settings))
    if before == edit.after:
        return
    if before and not found.stock_config:
        _check_own_config(machine, before.decode(errors="replace"))
        yield Note(f"{CONTAINERD_CONFIG} is not its package's, so it is left as it is.")
    elif found.containerd is None:
        yield Change("configure containerd", edit.diff, [GuardedEdit([edit], {"kind": "none"})])
    else:
        daemon = {
            "kind": "containerd",
            "unit": "containerd.service",
            "program": found.containerd,
            "address": CONTAINERD_SOCKET,
            "config": CONTAINERD_CONFIG,
            "verb": "restart",
            "timeout": machine.settings.health_timeout,
            "default_runtime": None,
        }
        running = machine.survey.docker.running_containers if machine.survey.docker else 0
        harm = f"containerd restarts under Docker's {running} container(s)." if running else ""
        yield Change(
            "configure containerd", edit.diff, [GuardedEdit([edit], daemon)], Disruption.RESTART, harm=harm
        )


def _check_own_config(machine: Machine, text: str) -> None:
    text, driver = re.sub(r"(?m)#.*", "", text), configuration.cgroup_driver(machine.settings)
    remedy = "Mend it, or move it away and gpuwright writes its own."
    if re.search(r"""disabled_plugins\s*=\s*\[[^\]]*["'.]cri["']""", text):
        raise InputError(f"{CONTAINERD_CONFIG} disables the CRI plugin, which the kubelet needs. {remedy}")
    if bool(re.search(r"SystemdCgroup\s*=\s*true", text)) != (driver == "systemd"):
        raise InputError(
            f"SystemdCgroup in {CONTAINERD_CONFIG} does not match the kubelet's cgroup driver, {driver}, "
            f"so pods would keep restarting. {remedy}"
        )


def _kernel(machine: Machine) -> Planned:
    settings, swap, fstab = machine.settings, machine.survey.groundwork.swap, machine.file(FSTAB)
    wanted = {
        MODULES_FILE: "".join(f"{name}\n" for name in settings.kernel_modules).encode(),
        SYSCTL_FILE: "".join(f"{name} = {value}\n" for name, value in settings.sysctls.items()).encode(),
        FSTAB: _SWAP_ENTRY.sub(b"# ", fstab) if fstab and settings.disable_swap else b"",
    }
    edits = [FileEdit(path, machine.file(path), text) for path, text in wanted.items() if text]
    edits = [edit for edit in edits if edit.before != edit.after]
    swap_off = settings.disable_swap and bool(swap)
    if edits or swap_off or settings.kernel_modules or settings.sysctls:
        yield Change(
            "prepare the kernel for Kubernetes",
            "".join(edit.diff for edit in edits) + diff("swap in use", "\n".join(swap), "") * swap_off,
            [
                *([GuardedEdit(edits, {"kind": "none"})] if edits else []),
                PrepareKernel(settings.kernel_modules, settings.sysctls, swap_off),
            ],
            warnings=["What is swapped out must fit into memory. swap.target is masked."] * swap_off,
        )
