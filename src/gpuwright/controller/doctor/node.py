"""Findings about what runs on a host, and what an earlier run left there."""

from gpuwright.controller.doctor.model import Container, Examination, Finding, Findings
from gpuwright.controller.planning.survey import Docker, Machine
from gpuwright.shared import names


def exposed_cards(machine: Machine, seen: Examination) -> Findings:
    """Report containers that can use a card without having booked a share.

    Hosts without Kubernetes are skipped: nothing is booked there, so any container may use the cards.
    """
    if not machine.is_gpu_node:
        return
    if seen.containers is None:
        yield Finding(
            "exposed_cards",
            machine.name,
            "warning",
            "The host's processes could not be read in time, so its containers were not checked.",
            "Look for a process that is stuck in the driver: `ps -eo pid,stat,comm | grep ' D'`.",
        )
    for container in seen.containers or ():
        if not (container.booked or container.granted or container.ours):
            yield Finding(
                "exposed_cards",
                machine.name,
                "warning",
                f"{describe(container, machine)} booked no {names.GPU_MEM}, yet can use a card.",
                f"Give it a limit of {names.GPU_MEM}, or set NVIDIA_VISIBLE_DEVICES=void in it."
                if container.pod_uid
                else "Run it as a pod with a share, or start it with NVIDIA_VISIBLE_DEVICES=void.",
            )


def describe(container: Container, machine: Machine) -> str:
    if container.pod_uid is None:
        return (
            f"The container {container.id or container.hostname or 'of unknown name'} (PID {container.pid})"
        )
    # A pod on the host's network has the host's name.
    if container.hostname.lower() in ("", machine.survey.hostname.lower()):
        return f"The pod with UID {container.pod_uid} (PID {container.pid})"
    return f"The pod {container.hostname} (UID {container.pod_uid}, PID {container.pid})"


def interrupted_change(machine: Machine) -> Findings:
    if machine.survey.unfinished:
        yield Finding(
            "interrupted_change",
            machine.name,
            "problem",
            f"The journal has a change that began and did not end: {'; '.join(machine.survey.unfinished)}.",
            "If no run is in progress, run `gpuwright apply`. It restores the original files and continues.",
        )


def unpinned_image(machine: Machine) -> Findings:
    runtime = machine.kubelet_runtime
    if isinstance(runtime, Docker) and runtime.images and not machine.settings.image_registry:
        yield Finding(
            "unpinned_image",
            machine.name,
            "warning",
            f"{runtime.images[0]} was loaded into Docker, which cannot pin it. The kubelet may delete it "
            "while no container uses it, and no registry has a copy.",
            "Set gpuwright_image_registry, or run `gpuwright apply` when a pod shows ErrImageNeverPull.",
        )
