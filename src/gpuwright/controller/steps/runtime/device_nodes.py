"""A unit that creates NVIDIA's device nodes at boot, before any container starts.

The driver creates /dev/nvidia-uvm only when a program on the host first uses CUDA. The toolkit gives a
container only the nodes that exist. Without this one, nvidia-smi works in a pod and CUDA does not start.
"""

from pathlib import PurePosixPath

from gpuwright.controller.planning import templates
from gpuwright.controller.planning.model import FileEdit, GuardedEdit, Record
from gpuwright.controller.planning.survey import DEVICE_NODES_UNIT, DEVICE_NODES_WANTS, Machine
from gpuwright.controller.planning.undo_files import numbers, reverted
from gpuwright.controller.planning.undo_scope import Scope
from gpuwright.shared.changes import Action, Change, Planned

UNIT = PurePosixPath(DEVICE_NODES_UNIT).name


def absent(machine: Machine) -> list[str]:
    """Return the device nodes that CUDA needs and the host lacks now."""
    return machine.survey.driver.absent_nodes if machine.survey.pci_cards else []


def plan(machine: Machine) -> Planned:
    """Plan the unit for a host with cards on its PCI bus. Jetson and WSL have other device nodes."""
    if not machine.survey.pci_cards:
        return
    units = ["containerd.service", "docker.service", "kubelet.service"]
    units += [machine.survey.rancher.unit] if machine.survey.rancher else []
    files = {
        DEVICE_NODES_UNIT: templates.render(machine, "nvidia-devices.service.j2", runtime_units=units),
        # `systemctl enable` would reload systemd, which can take the cards from running containers.
        DEVICE_NODES_WANTS: f"[Unit]\nWants={UNIT}\n".encode(),
    }
    edits = [FileEdit(path, machine.file(path), content) for path, content in files.items()]
    edits = [edit for edit in edits if edit.before != edit.after]
    if edits or absent(machine):
        yield Change(
            "create NVIDIA's device nodes at every boot"
            if edits
            else f"create {' and '.join(absent(machine))}",
            "".join(edit.diff for edit in edits),
            [GuardedEdit(edits, {"kind": "device_nodes", "unit": UNIT, "path": DEVICE_NODES_UNIT})],
        )


def undo(scope: Scope, machine: Machine) -> Planned:
    """Plan to remove the unit. The device nodes stay until the next boot, since programs may use them."""
    entries = [entry for entry in scope.on_host(machine, "runtime") if entry.daemon_kind == "device_nodes"]
    if not entries:
        return
    edits, warnings = reverted(machine, entries)
    undoes = numbers(entries)
    action: Action = GuardedEdit(edits, {"kind": "none"}, undoes) if edits else Record({"undoes": undoes})
    yield Change(
        "stop creating NVIDIA's device nodes at boot" if edits else "note that NVIDIA's device nodes stay",
        "".join(edit.diff for edit in edits),
        [action],
        warnings=warnings,
    )
