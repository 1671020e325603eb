"""What a host needs before kubeadm: packages, containerd's configuration, and a suitable kernel."""

import re

from gpuwright.controller.distributions.kubeadm.bootstrap import containerd, packages
from gpuwright.controller.planning.membership import FSTAB, MODULES_FILE, SYSCTL_FILE
from gpuwright.controller.planning.model import FileEdit, GuardedEdit, PrepareKernel
from gpuwright.controller.planning.survey import Machine
from gpuwright.shared.changes import Change, Planned, diff

_SWAP_ENTRY = re.compile(rb"(?m)^(?=[ \t]*[^#\s]\S*[ \t]+\S+[ \t]+swap(?!\S))")


def plan(machine: Machine, version: str) -> Planned:
    """Plan what kubeadm needs. The repository is first: it fails most often, and is then reverted."""
    repository, installation = packages.plan(machine, version)
    yield from repository
    yield from containerd.plan(machine, version)
    yield from installation
    yield from _kernel(machine)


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
