"""Makes nvidia the default runtime. The service finds the runtime by itself, each time that it starts."""

from collections.abc import Sequence

from gpuwright.controller.distributions.rancher import options
from gpuwright.controller.formats.edits.nvidia import REPLACE_DEFAULT
from gpuwright.controller.planning import harm
from gpuwright.controller.planning.model import FileEdit, GuardedEdit
from gpuwright.controller.planning.runtimes import NVIDIA, daemon, exposure
from gpuwright.controller.planning.survey import Containerd, Machine
from gpuwright.controller.planning.undo_files import diffs_of
from gpuwright.host.rancher_survey import OPERATOR_RUNTIME
from gpuwright.shared.changes import Change, Disruption, Note, Planned
from gpuwright.shared.errors import InputError

_OPTION = "default-runtime"


def plan(machine: Machine, containerd: Containerd) -> Planned:
    service = options.service_of(machine)
    if service.operator_runtime:
        raise InputError(
            f"{service.name} would use {OPERATOR_RUNTIME}, which is from NVIDIA's GPU Operator, and not the "
            "toolkit's package. Uninstall the operator, and delete that folder."
        )
    if machine.settings.registry_mirrors:
        yield Note(
            f"gpuwright_registry_mirrors does not reach {service.name}. "
            f"Put mirrors into /etc/rancher/{service.name}/registries.yaml."
        )
    edits = [] if needs_nvidia(machine, ()) else [_drop_in(machine)]
    if not edits and containerd.default_runtime == NVIDIA:
        return
    lagging = f"restart {service.unit}, which has not read its files"
    change = Change(
        f"make nvidia the default runtime of {service.name}" if edits else lagging,
        diffs_of(edits),
        [GuardedEdit(edits, daemon(machine, containerd, "restart", default_runtime=NVIDIA))],
        Disruption.RESTART,
        exposure(machine) * (containerd.default_runtime != NVIDIA),
    )
    yield harm.of_restart(machine, containerd, change)


def _drop_in(machine: Machine) -> FileEdit:
    service, edit = options.service_of(machine), options.drop_in(machine, "runtime", {_OPTION: NVIDIA})
    if service.template and not service.template.follows_option:
        raise InputError(
            f"{service.template.path} ignores the option {_OPTION}. Delete it, or let it start with "
            '{{ template "base" . }} and keep only your own additions.'
        )
    before, after = options.last(machine, _OPTION), options.last(machine, _OPTION, [edit])
    if after is None or after.text != NVIDIA:
        source = after.source if after else f"a later file in {service.config}.d"
        raise InputError(f"{source} sets {_OPTION}, and wins over {edit.path}. Take it out there.")
    if before and not machine.settings.replace_default_runtime:
        raise InputError(f"{before.source} makes {before.text} the default runtime. {REPLACE_DEFAULT}")
    return edit


def needs_nvidia(machine: Machine, edits: Sequence[FileEdit]) -> str | None:
    """Return the file or unit that makes nvidia the default once ``edits`` are made, if there is one."""
    template = machine.survey.rancher and machine.survey.rancher.template
    if template and not template.follows_option:
        return template.path if template.default_runtime == NVIDIA else None
    value = machine.survey.rancher and options.last(machine, _OPTION, edits)
    return value.source if value and value.text == NVIDIA else None


def faults(machine: Machine, containerd: Containerd) -> list[str]:
    """Say where nvidia is not the default runtime: in the options, or in the running daemon."""
    if not needs_nvidia(machine, ()):
        return [f"the options of {containerd.unit} do not make nvidia the default runtime"]
    if containerd.default_runtime != NVIDIA:
        return [f"the running containerd has {containerd.default_runtime} as its default runtime"]
    return []
