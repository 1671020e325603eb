"""A unit that creates NVIDIA's device nodes at boot, before any container starts.

The driver creates /dev/nvidia-uvm only when a program on the host first uses CUDA. The toolkit gives a
container only the nodes that exist. Without this one, nvidia-smi works in a pod and CUDA does not start.
"""

from pathlib import PurePosixPath

from gpuwright.plan.model import Change, FileEdit, GuardedEdit, Planned
from gpuwright.survey import DEVICE_NODES_UNIT, DEVICE_NODES_WANTS, Machine

UNIT = PurePosixPath(DEVICE_NODES_UNIT).name
_FILES = {
    # Loading the modules fails where nvidia-modeset is not installed, though nvidia-uvm is loaded by then.
    DEVICE_NODES_UNIT: """\
[Unit]
Description=Create the NVIDIA device nodes that CUDA needs
Before=containerd.service docker.service kubelet.service nvidia-cdi-refresh.service

[Service]
Type=oneshot
TimeoutStartSec=180
ExecStart=-nvidia-smi -L
ExecStart=-nvidia-ctk system create-device-nodes --control-devices --load-kernel-modules
ExecStart=-nvidia-ctk system create-device-nodes --control-devices
""",
    # `systemctl enable` would reload systemd, which can take the cards from running containers.
    DEVICE_NODES_WANTS: f"[Unit]\nWants={UNIT}\n",
}


def absent(machine: Machine) -> list[str]:
    """Return the device nodes that CUDA needs and the host lacks now."""
    return machine.survey.driver.absent_nodes if machine.survey.pci_cards else []


def plan(machine: Machine) -> Planned:
    """Plan the unit for a host with cards on its PCI bus. Jetson and WSL have other device nodes."""
    if not machine.survey.pci_cards:
        return
    edits = [FileEdit(path, machine.file(path), text.encode()) for path, text in _FILES.items()]
    edits = [edit for edit in edits if edit.before != edit.after]
    if edits or absent(machine):
        yield Change(
            "create NVIDIA's device nodes at every boot"
            if edits
            else f"create {' and '.join(absent(machine))}",
            "".join(edit.diff for edit in edits),
            [GuardedEdit(edits, {"kind": "device_nodes", "unit": UNIT, "path": DEVICE_NODES_UNIT})],
        )
