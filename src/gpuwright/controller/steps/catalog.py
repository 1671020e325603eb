"""The steps in their order, and all that is derived from that list."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial

from gpuwright.controller.planning import undo_scope
from gpuwright.controller.planning.component import USUAL_KINDS
from gpuwright.controller.planning.model import Plan, Recover, World
from gpuwright.controller.planning.step import RenderInput, Step
from gpuwright.controller.planning.survey import Machine
from gpuwright.controller.planning.undo_scope import Scope
from gpuwright.controller.steps import support, without_downloads
from gpuwright.controller.steps.booking.step import BOOKING
from gpuwright.controller.steps.cluster.step import CLUSTER
from gpuwright.controller.steps.device_plugin.step import DEVICE_PLUGIN
from gpuwright.controller.steps.driver.step import DRIVER
from gpuwright.controller.steps.extender.step import EXTENDER
from gpuwright.controller.steps.gateway.step import GATEWAY
from gpuwright.controller.steps.images.step import IMAGES
from gpuwright.controller.steps.labels.step import LABELS
from gpuwright.controller.steps.portal.step import PORTAL
from gpuwright.controller.steps.runtime.step import RUNTIME
from gpuwright.controller.steps.scheduler.step import SCHEDULER
from gpuwright.controller.steps.teams.step import TEAMS
from gpuwright.controller.steps.toolkit.step import TOOLKIT
from gpuwright.controller.steps.whole_cards.step import WHOLE_CARDS
from gpuwright.controller.steps.workspaces.step import WORKSPACES
from gpuwright.shared.changes import Change, Disruption, Note, Planned
from gpuwright.shared.errors import GpuwrightError, InputError
from gpuwright.shared.workspaces.planning import may_select_any_workspace

STEPS = [
    DRIVER,
    CLUSTER,
    TOOLKIT,
    RUNTIME,
    IMAGES,
    LABELS,
    DEVICE_PLUGIN,
    BOOKING,
    EXTENDER,
    SCHEDULER,
    WHOLE_CARDS,
    GATEWAY,
    TEAMS,
    PORTAL,
    WORKSPACES,
]
# Accepted as a step's name, but it plans nothing.
VERIFY = "verify"


def _plan_recovery(machine: Machine) -> Planned:
    """Plan to restore the files of a change that was interrupted before its daemon was checked."""
    if machine.survey.unfinished:
        summary = f"restore the files of an interrupted change ({'; '.join(machine.survey.unfinished)})"
        yield Change(summary, "", [Recover()], Disruption.RESTART, ["The rest is planned once this is done."])


RECOVER = Step("recover", _plan_recovery, backwards=True, needs_cluster=False)


def all_names() -> list[str]:
    return [*(step.name for step in STEPS), VERIFY]


def names(only: Sequence[str]) -> set[str]:
    """Return the names in ``only``, whose items may be lists with commas. An unknown name is an error."""
    found = {name.strip().replace("-", "_") for given in only for name in given.split(",")}
    for name in sorted(found - set(all_names())):
        raise InputError(f"There is no step '{name}'. The steps are: {', '.join(all_names())}.")
    return found


def select(only: Sequence[str] = ()) -> list[Step]:
    """Return the steps named in ``only``, in their own order. With no name, return all."""
    return [step for step in STEPS if not only or step.name in names(only)]


def named(name: str, among: Sequence[Step] | None = None) -> Step:
    steps = {step.name: step for step in among or STEPS}
    if name not in steps:
        raise InputError(f"There is no step '{name}'. The steps are: {', '.join(steps)}.")
    return steps[name]


def undo_steps(scope: Scope) -> list[Step]:
    """Return the steps of `rollback` or `remove`: the undo of each step, last first."""
    steps = [step.undoing(scope) for step in reversed(STEPS)]
    steps.sort(key=lambda step: step.undo_last)
    if scope.limited:
        steps.insert(0, Step("limit", plan_cluster=partial(_check_limit, scope), backwards=True))
    return steps


def _check_limit(scope: Scope, world: World) -> Planned:
    undo_scope.refuse_limit(scope, world)
    return iter(())


def owned_kinds() -> list[str]:
    """Return the kinds of object that the survey must list, in order to find all of gpuwright's."""
    return [*USUAL_KINDS.values(), *sorted({kind for step in STEPS for kind in step.kinds})]


def check_patches(given: RenderInput) -> None:
    """Raise InputError for a patch that selects no object, which is most likely a typing mistake."""
    if not given.settings.patches:
        return
    objects = [item for step in STEPS for item in step.render(given) if item["kind"] != "Namespace"]
    for patch in given.settings.patches:
        if not (any(map(patch.selects, objects)) or may_select_any_workspace(patch)):
            same = [
                item["metadata"]["name"] for item in objects if item["kind"].lower() == patch.kind.lower()
            ]
            there = (
                f"Those of that kind are: {', '.join(same)}." if same else "`gpuwright render` shows them."
            )
            raise InputError(
                f"gpuwright_patches: no object of gpuwright's is a {patch.kind} {patch.name}. {there}"
            )


def plan_host(step: Step, machine: Machine) -> Plan:
    try:
        if not step.backwards:
            (support.check_bare if step.on_bare_hosts else support.check)(machine)
        planned = step.plan_host(machine) if step.plan_host else iter(())
        if machine.settings.bundle:
            planned = without_downloads.from_bundle(machine, planned)
        return _gather(planned, step.name, machine.name)
    except GpuwrightError as error:
        raise type(error)(f"{machine.name}: {error}") from None


def plan_cluster(step: Step, world: World) -> Plan:
    return _gather(step.plan_cluster(world) if step.plan_cluster else (), step.name, None)


def _gather(planned: Iterable[Change | Note], step: str, host: str | None) -> Plan:
    plan = Plan()
    for item in planned:
        if isinstance(item, Change):
            plan.changes.append(replace(item, step=step, host=item.host or host))
        else:
            plan.notes.append(replace(item, step=step, host=item.host or host))
    return plan
