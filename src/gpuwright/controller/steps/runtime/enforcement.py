"""What a host's runtime needs for gpuwright_require_booking and gpuwright_enforcement."""

from collections.abc import Iterator

from gpuwright.controller.planning import harm, toolkit_switches
from gpuwright.controller.planning.model import DeleteLimits
from gpuwright.controller.planning.survey import Machine
from gpuwright.controller.planning.toolkit_switches import ACCEPT_MOUNTS, ACCEPT_VARIABLE
from gpuwright.controller.planning.undo_scope import Scope
from gpuwright.controller.steps import own_pods
from gpuwright.controller.steps.runtime import toolkit_config
from gpuwright.controller.steps.toolkit import plan as toolkit
from gpuwright.shared.changes import Change, Note, Planned
from gpuwright.shared.errors import InputError
from gpuwright.shared.gpu.limits import HOST_FOLDER

_FIRST_DRIVER = 615
_FIRST_TOOLKIT = "1.20.1"


def plan(machine: Machine) -> Planned:
    """Plan what must be in place before the device plugin changes how it grants cards."""
    settings = machine.settings
    wants_drivers_limit = settings.enforcement == "driver" and settings.shares and machine.is_gpu_node
    if wants_drivers_limit and (lacking := list(_lacking_for_drivers_limit(machine))):
        raise InputError(
            f"gpuwright_enforcement: driver needs {'; '.join(lacking)}. "
            "Set it to library or off for this host."
        )
    if toolkit_switches.is_wanted(machine):
        if not toolkit_switches.is_on(machine, ACCEPT_MOUNTS):
            yield toolkit_switches.turn(
                machine, ACCEPT_MOUNTS, True, "let device plugins grant cards by mounts"
            )
    elif not settings.require_booking:
        # The mounts stay accepted, since running pods may have got their cards that way.
        entries = [entry for entry in machine.survey.journal if entry.step == "booking"]
        summary = "give cards without a booking again"
        yield from toolkit_switches.turn_back(machine, ACCEPT_VARIABLE, entries, summary)


def _lacking_for_drivers_limit(machine: Machine) -> Iterator[str]:
    """Yield what the toolkit's hook apply-cuda-memory-limits needs, and the host lacks."""
    for card in machine.reading.cards[:1]:
        if int(card.driver_version.partition(".")[0]) < _FIRST_DRIVER:
            yield f"driver {_FIRST_DRIVER} or later, and the host has {card.driver_version}"
    if toolkit.order(machine.settings.toolkit_version) < toolkit.order(_FIRST_TOOLKIT):
        yield f"gpuwright_toolkit_version {_FIRST_TOOLKIT} or later"
    if toolkit_config.mode(machine) in ("legacy", "csv"):
        yield f"the toolkit's CDI hooks, and its mode is {toolkit_config.mode(machine)}"
    if not machine.survey.cgroup_v2:
        yield "cgroup v2"
    if machine.survey.kubelet and machine.survey.kubelet.cgroup_driver != "systemd":
        yield "a kubelet with the cgroup driver systemd"


def undo(scope: Scope, machine: Machine) -> Planned:
    entries = toolkit_switches.own_entries(scope.on_host(machine, "runtime"))
    yield from toolkit_switches.turn_back(machine, ACCEPT_MOUNTS, entries, "stop granting cards by mounts")
    if not (scope.everything and machine.survey.has_limits):
        return
    going = own_pods.deleted_first(scope, machine.settings)
    if users := [
        one.name for one in machine.survey.containers if one.limited and not one.name.startswith(going)
    ]:
        yield Note(
            f"{HOST_FOLDER} stays, because these pods load the limit library from it: {harm.listed(users)}. "
            "Run this again when they have ended."
        )
    else:
        yield Change("delete the limit library", f"--- {HOST_FOLDER}\n", [DeleteLimits()])
