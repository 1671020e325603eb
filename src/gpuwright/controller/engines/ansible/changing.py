"""The tasks of a step: plan on each host, change them wave by wave, and change the cluster."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import asdict

from ansible.utils.display import Display

from gpuwright.controller.engines.ansible.context import Context, Result
from gpuwright.controller.engines.ansible.store import RunCache
from gpuwright.controller.execute import rolling
from gpuwright.controller.execute.converge import Converger
from gpuwright.controller.planning.model import Plan
from gpuwright.controller.planning.short_diff import shorten
from gpuwright.controller.planning.waves import Wave
from gpuwright.controller.steps import catalog
from gpuwright.shared.changes import Change
from gpuwright.shared.errors import GpuwrightError

_LATER = {"skipped": True, "msg": "This is planned once the changes above are made."}


def plan_host(context: Context, step: str, undo: bool = False) -> Result:
    """Plan a step on the host, from a new survey. In check mode, report the changes."""
    if RunCache("stage").get("ended", step) != step:
        return _LATER
    converger = context.converger(context.host_fleet())
    fleet = converger.fleet
    plan = fleet.plan_host(catalog.RECOVER, context.host)
    if context.check_mode and plan.changes:
        return _report(context, plan.changes)
    converger.host(catalog.RECOVER, context.host)
    plan = fleet.plan_host(context.step(step, undo), context.host)
    if not context.check_mode and plan.has_changes_before_drain:
        with _unlocking_on_failure(converger):
            converger.prepare(context.step(step, undo), context.host)
        fleet.machine(context.host)
    context.keep_survey(fleet)
    context.keep_variables()
    RunCache("planned").put(context.host, step)
    _end_stage(context, step, plan)
    _warn(plan)
    return _report(context, plan.changes if context.check_mode else converger.done)


def plan_hosts(context: Context, step: str) -> Result:
    """Plan a step on all hosts at once, from the surveys that the run already has.

    Use this only in a play of our roles alone, since another role may change a host after its survey. If the
    result is not ``planned``, each host has more to do or to report, in a task of its own.
    """
    fleet, plan, wanted = context.cluster_fleet(), Plan(), context.step(step, False)
    hosts = [name for name in context.batch if name in fleet.inventory.targets]
    try:
        interrupted = any(fleet.plan_host(catalog.RECOVER, name).changes for name in hosts)
        for name in hosts:
            plan.extend(fleet.plan_host(wanted, name))
    except GpuwrightError:
        return {}
    reports = context.check_mode and (plan.changes or RunCache("stage").get("ended"))
    if interrupted or reports or plan.has_changes_before_drain or fleet.failed:
        return {}
    for name in hosts:
        RunCache("planned").put(name, step)
    _warn(plan)
    return {"planned": True, "idle": not plan.changes}


def waves(context: Context, step: str, undo: bool = False) -> Result:
    """Order the hosts that change into a canary and batches."""
    fleet = context.cluster_fleet()
    fleet.require_budget()
    hosts = [
        name for name in context.batch if RunCache("planned").get(name) == step and not context.check_mode
    ]
    planned = rolling.plan_waves(fleet, context.step(step, undo), hosts)
    return {"waves": [asdict(wave) for wave in planned]}


def open_wave(context: Context, step: str, wave: Result, undo: bool = False) -> Result:
    """Take the lock, run the command before the batch, and drain the Nodes that need it."""
    converger = context.converger(context.cluster_fleet())
    with _unlocking_on_failure(converger):
        failures = rolling.open_wave(converger, context.step(step, undo), Wave(**wave))
    context.keep_join_credentials(converger.fleet)
    for name in wave["hosts"]:
        RunCache("undrained").put(name, str(failures.get(name, "")))
    return {"changed": len(failures) < len(wave["drains"])}


def change_host(context: Context, step: str, undo: bool = False) -> Result:
    """Carry out a step on the host."""
    if refusal := RunCache("undrained").get(context.host):
        raise GpuwrightError(refusal)
    converger = context.converger(context.host_fleet())
    with _unlocking_on_failure(converger):
        converger.host(context.step(step, undo), context.host)
    context.keep_survey(converger.fleet)
    return _report(context, converger.done)


def close_wave(context: Context, step: str, wave: Result, undo: bool = False) -> Result:
    """Uncordon the Nodes, run the command after the batch, and stop if too many hosts failed."""
    converger = context.converger(context.cluster_fleet())
    failures = {name: error for name, error in converger.fleet.failed.items() if name in wave["hosts"]}
    try:
        rolling.close_wave(converger, context.step(step, undo), Wave(**wave), failures)
    except GpuwrightError:
        converger.unlock(None)
        raise
    finally:
        context.keep_join_credentials(converger.fleet)
    return {"changed": bool(set(wave["drains"]) - set(failures))}


def change_cluster(context: Context, step: str, undo: bool = False) -> Result:
    """Plan a step's part in the cluster, and carry it out."""
    if RunCache("stage").get("ended"):
        return _LATER
    converger, wanted = context.converger(context.cluster_fleet()), context.step(step, undo)
    converger.fleet.require_budget()
    plan = converger.fleet.plan_cluster(wanted)
    _end_stage(context, step, plan)
    _warn(plan)
    if not context.check_mode:
        with _unlocking_on_failure(converger):
            converger.cluster(wanted)
    return _report(context, plan.changes)


def unlock_host(context: Context) -> Result:
    """Release the host's lock."""
    if RunCache("touched").get(context.host) and not context.check_mode:
        context.converger(context.host_fleet()).unlock(context.host)
    return {}


def unlock_cluster(context: Context) -> Result:
    """Release the cluster's lock."""
    if not context.check_mode:
        context.converger(context.cluster_fleet()).unlock(None)
    return {}


def _end_stage(context: Context, step: str, plan: Plan) -> None:
    """In check mode, record that this step ends the stage, so that later steps are skipped.

    They depend on a change that check mode does not make.
    """
    if context.check_mode and plan.ends_stage:
        RunCache("stage").put("ended", step)


@contextlib.contextmanager
def _unlocking_on_failure(converger: Converger) -> Iterator[None]:
    """Release the locks if the block fails, because Ansible runs no handler on a failed host."""
    try:
        yield
    except GpuwrightError:
        converger.unlock_all()
        raise


def _warn(plan: Plan) -> None:
    for change in plan.changes:
        for caution in change.cautions:
            Display().warning(f"{change.host or 'cluster'}: {caution}")
    for note in plan.notes:
        Display().warning(f"{note.host or 'cluster'}: {note.text}")


def _report(context: Context, changes: Sequence[Change]) -> Result:
    if not changes:
        return {}
    touched = RunCache("touched")
    touched.put(context.host, [*touched.get(context.host, []), *(change.host for change in changes)])
    headlines = [f"{one.host or 'cluster'}: {one.summary} (disruption: {one.disruption})" for one in changes]
    result: Result = {"changed": True, "changes": headlines}
    if context.action._task.diff:
        result["diff"] = [
            {"prepared": f"{line}\n{one.diff}"} for line, one in zip(headlines, changes, strict=True)
        ]
    else:  # Ansible shows no content without --diff, so each thing is only named.
        for line, one in zip(headlines, changes, strict=True):
            Display().display("\n".join([line, *shorten(one.diff, content=False)]))
    return result
