"""Makes NVIDIA's runtime ignore NVIDIA_VISIBLE_DEVICES, so that only a booking gives a card.

This comes after the device plugin, which by then also grants cards by mounts. The `runtime` step has made
the runtime accept those.
"""

from dataclasses import replace

from gpuwright.controller.planning import harm, toolkit_switches
from gpuwright.controller.planning.model import RequireMountGrants
from gpuwright.controller.planning.step import Step, StepDoc
from gpuwright.controller.planning.survey import Machine
from gpuwright.controller.planning.toolkit_switches import ACCEPT_VARIABLE
from gpuwright.controller.planning.undo_scope import Scope
from gpuwright.controller.steps import own_pods
from gpuwright.shared.changes import Note, Planned
from gpuwright.shared.gpu.limits import DEVICE_REQUESTS

_FOR_DOCKER = (
    "`docker run --gpus` then needs --privileged. Without that, ask for a card with "
    f"--runtime nvidia -v /dev/null:{DEVICE_REQUESTS}/UUID."
)


def plan(machine: Machine) -> Planned:
    if not (toolkit_switches.is_wanted(machine) and toolkit_switches.is_on(machine, ACCEPT_VARIABLE)):
        return
    # The step before this one replaces the pods of the device plugins.
    plugins = own_pods.prefixes(own_pods.WITH_CARDS)
    containers = machine.survey.containers
    users = sorted(
        {one.name for one in containers if one.needs_variable and not one.name.startswith(plugins)}
    )
    loss = f"These would lose their cards when a container of theirs restarts: {harm.listed(users)}."
    if users and not machine.settings.allow_disruption:
        yield Note(
            f"gpuwright_require_booking is waiting, so any CUDA image still sees every card. {loss} "
            "Run apply again when they have ended or been recreated, or give --allow-disruption."
        )
        return
    change = toolkit_switches.turn(machine, ACCEPT_VARIABLE, False, "give no card without a booking")
    yield replace(
        change,
        actions=[RequireMountGrants(plugins, not machine.settings.allow_disruption), *change.actions],
        warnings=[loss] * bool(users) + [_FOR_DOCKER] * machine.survey.docker_installed,
    )


def undo(scope: Scope, machine: Machine) -> Planned:
    entries = scope.on_host(machine, "booking")
    return toolkit_switches.turn_back(machine, ACCEPT_VARIABLE, entries, "give cards without a booking again")


BOOKING = Step(
    "booking",
    plan_host=plan,
    undo_host=undo,
    checks=("docker", "shared_pod", "gpu_pod", "ordinary_pod"),
    findings=("toolkit_config",),
    doc=StepDoc(
        "Give no card without a booking",
        touches=["One key in `/etc/nvidia-container-runtime/config.toml`, with `gpuwright_require_booking`"],
        disruption="None. It waits while containers run that would lose their cards at a restart.",
        undo="The key gets its earlier value back.",
    ),
)
