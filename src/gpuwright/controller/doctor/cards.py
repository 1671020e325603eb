"""Findings about cards that pods cannot use, and about Nodes that serve no GPU."""

from gpuwright.controller.doctor.model import Examination, Finding, Findings, Severity
from gpuwright.controller.planning import modes, nodes, offers, service_objects
from gpuwright.controller.planning.model import World
from gpuwright.controller.planning.survey import Machine
from gpuwright.controller.steps.device_plugin import nvidia_plugin
from gpuwright.shared import names
from gpuwright.shared.errors import InputError
from gpuwright.shared.gpu.amounts import allocatable
from gpuwright.shared.gpu.offer import Cause
from gpuwright.shared.kube import pods
from gpuwright.shared.kube.matching import has_taint

_ON_PURPOSE = (Cause.DISPLAY, Cause.EXCLUDED)
_WHOLE = "To give it to pods whole, set gpuwright_mode to exclusive or time_slicing for this host."


def unusable(machine: Machine) -> Findings:
    """Report each card that pods cannot use. It is a problem if the card is broken, or no card is usable."""
    for card, obstacle in offers.obstacles(machine).items():
        severity: Severity = "warning"
        fix = obstacle.fix or _WHOLE
        if obstacle.cause in _ON_PURPOSE:
            severity, fix = "note", "None is needed."
        elif obstacle.cause is Cause.NEEDS_RESET or (machine.is_gpu_node and not offers.usable(machine)):
            severity = "problem"
        evidence = offers.describe(machine, card, obstacle)
        yield Finding(obstacle.cause.value, machine.name, severity, evidence, fix)


def persistence(machine: Machine, seen: Examination) -> Findings:
    if seen.without_persistence:
        yield Finding(
            "persistence_mode",
            machine.name,
            "note",
            f"Persistence mode is off on card {', '.join(map(str, seen.without_persistence))}. The driver "
            "initialises an idle card for each program, so nvidia-smi and new pods can be slow.",
            "Run `nvidia-smi -pm 1`. To keep it after a reboot, enable nvidia-persistenced.",
        )


def idle_nodes(world: World) -> Findings:
    """Report the GPU nodes on which no pod can get a card, once gpuwright has set the cluster up."""
    for one in _gpu_nodes(world):
        # These have findings of their own.
        if one.machine and (one.machine.reading.fault or not offers.usable(one.machine)):
            continue
        if (modes.plugins(world) or names.MODE_LABEL in one.labels) and (found := _why_idle(one)):
            cause, fix = found
            evidence = f"The Node {one.name} serves no GPU: {cause}."
            yield Finding(
                "no_gpu_offered", one.machine.name if one.machine else None, "problem", evidence, fix
            )


def _gpu_nodes(world: World) -> list[nodes.GpuNode]:
    """List the selected GPU nodes, without the hosts that match no Node."""
    found = nodes.gpu_nodes(world.inventory, [], world.cluster.nodes)
    for machine in filter(lambda machine: machine.is_gpu_node, world.machines):
        try:
            found.append(nodes.GpuNode(nodes.node_of(machine, world.cluster.nodes), machine.target, machine))
        except InputError:
            continue
    return found


def _why_idle(one: nodes.GpuNode) -> tuple[str, str] | None:
    """Return why the node serves no GPU and how to fix that, or None if it serves one."""
    served = modes.offer(one.labels)
    if served is None:
        return "it lacks the labels that select a device plugin", "Run `gpuwright apply`."
    if not pods.is_ready(one.node):
        return (
            "it is not ready",
            f"Read `kubectl describe node {one.name}`, and `journalctl -u kubelet` there.",
        )
    shares = one.labels.get(names.SHARE_LABEL) == "true"
    resource = names.GPU_MEM if shares else names.WHOLE_GPU
    if not allocatable(one.node, resource):
        plugin = service_objects.DEVICE_PLUGIN if shares else f"{nvidia_plugin.PREFIX}*"
        return (
            f"it offers no {resource}",
            f"Read the log of its pod {plugin} in kube-system. If it has none, run `gpuwright apply`.",
        )
    if has_taint(one.node, names.UNVERIFIED_TAINT):
        return (
            f"it has the taint {names.UNVERIFIED_TAINT}, since it has not passed its checks",
            "`gpuwright verify` shows the check that fails. Once all pass, `gpuwright apply` removes it.",
        )
    return None
