"""The tasks that the roles are made of. Each takes the task's arguments and returns its result."""

import codecs
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from ansible.utils.display import Display

from gpuwright.ansible_engine.context import Context
from gpuwright.ansible_engine.store import Shelf
from gpuwright.converge import Converger
from gpuwright.errors import GpuwrightError, InputError, UnreachableError
from gpuwright.inventory import model
from gpuwright.plan import steps, text
from gpuwright.plan.model import Change, Plan
from gpuwright.remote import Remote
from gpuwright.survey import HOST_REQUEST
from gpuwright.verify import run as verification
from gpuwright.verify.hosts import verify_host
from gpuwright.verify.model import Check, Report

Result = dict[str, Any]


def run(action: Any, task_vars: dict[str, Any]) -> Result:
    arguments = dict(action._task.args)
    work, for_each_host = _TASKS[arguments.pop("do")]
    try:
        context = Context(action, task_vars)
        if for_each_host and context.host not in context.roles:
            return {"changed": False, "skipped": True, "msg": "Neither a GPU host nor a control plane."}
        return {"changed": False, **work(context, **arguments)}
    except UnreachableError as error:
        return {"changed": False, "unreachable": True, "msg": str(error)}
    except GpuwrightError as error:
        return {"changed": False, "failed": True, "msg": str(error)}


def _check_inventory(context: Context) -> Result:
    """Ansible passes over an inventory that it cannot parse, and a play with no hosts then succeeds."""
    for source in map(Path, context.task_vars["ansible_inventory_sources"]):
        if source.is_file() and source.suffix not in (".yml", ".yaml", ".json"):
            with source.open("rb") as file:
                if file.read(3).startswith((codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
                    raise InputError(f"{source} {model.BYTE_ORDER_MARK}")
    if not context.roles:
        raise InputError(f"{model.NO_HOSTS} Pass it with -i, and see any warning above.")
    return {}


def _survey(context: Context) -> Result:
    variables = context.inventory_variables(context.host, settings=False) | context.own_variables()
    Shelf("variables").put(context.host, variables)
    remote = Remote(context.host, context.shell_for(context.host), model.python_of(variables))
    Shelf("surveys").put(context.host, remote.call("survey", HOST_REQUEST))
    return {}


def _read_inventory(context: Context) -> Result:
    context.read_inventory()
    return {"delegate": context.delegate()}


def _steps_in_play(context: Context) -> list[steps.Step]:
    variables = context.task_vars
    roles = {name.rpartition(".")[2].rpartition("/")[2] for name in variables["ansible_play_role_names"]}
    tagged = roles if "all" in variables["ansible_run_tags"] else set(variables["ansible_run_tags"])
    return [
        step for step in steps.select() if step.name in (roles & tagged) - set(variables["ansible_skip_tags"])
    ]


def _preflight(context: Context) -> Result:
    """Plan every step of the play, so that bad input stops it before anything is written."""
    try:
        plan = context.cluster_fleet().plan(_steps_in_play(context))
    except GpuwrightError as error:
        raise type(error)(f"{error}\nNothing was changed.") from None
    for note in plan.notes:
        if not note.step:  # The steps' own are shown by their tasks.
            Display().warning(note.text)
    return {"msg": text.summary_of(plan)}


def _on_host(context: Context, step: str) -> Result:
    fleet, wanted, failures = context.host_fleet(), steps.STEPS[step], Shelf("failures")
    task_id = context.action._task._uuid
    if failed := failures.get(task_id):
        raise GpuwrightError(f"{context.host}: not started, because {failed} failed.")
    try:
        recovery = fleet.plan_host(steps.RECOVER, context.host)
        if recovery.changes and context.check_mode:
            return _result(context, recovery)
        Converger(fleet).host(steps.RECOVER, context.host)
        plan = fleet.plan_host(wanted, context.host)
        if not context.check_mode:
            Converger(fleet).host(wanted, context.host)
    except GpuwrightError:
        failures.put(task_id, context.host)
        raise
    Shelf("surveys").put(context.host, fleet.machine(context.host).survey.model_dump(mode="json"))
    recovery.extend(plan)
    return _result(context, recovery)


def _on_cluster(context: Context, step: str) -> Result:
    fleet = context.cluster_fleet()
    plan = fleet.plan_cluster(steps.STEPS[step])
    if not context.check_mode:
        Converger(fleet).cluster(steps.STEPS[step])
    return _result(context, plan)


def _result(context: Context, plan: Plan) -> Result:
    for change in plan.changes:
        for warning in change.warnings:
            Display().warning(f"{change.host or 'cluster'}: {warning}")
    for note in plan.notes:
        Display().warning(f"{note.host or 'cluster'}: {note.text}")
    if not plan.changes:
        return {}
    touched = Shelf("touched")
    touched.put(context.host, [*touched.get(context.host, []), *(change.host for change in plan.changes)])
    result = {"changed": True, "changes": [_headline(change) for change in plan.changes]}
    if context.action._task.diff:
        result["diff"] = [{"prepared": f"{_headline(change)}\n{change.diff}"} for change in plan.changes]
    return result


def _headline(change: Change) -> str:
    return f"{change.host or 'cluster'}: {change.summary} (disruption: {change.disruption})"


def _scope(context: Context, only_changes: bool) -> Result:
    """Which hosts and checks are due."""
    scope = verification.Scope(context.batch)
    if context.check_mode:
        scope = verification.Scope([], ())
    elif only_changes and steps.VERIFY not in context.task_vars["ansible_run_tags"]:
        touched = {host for hosts in Shelf("touched").values() for host in hosts}
        scope = verification.scope_of(context.cluster_fleet(), touched, _steps_in_play(context))
    Shelf("run").put("scope", [scope.hosts, scope.checks])
    return {"due": bool(scope.hosts)}


def _verify_host(context: Context) -> Result:
    hosts, checks = Shelf("run").get("scope")
    report, fleet = Report(tuple(checks)), context.host_fleet()
    if context.host in hosts:
        verify_host(fleet, context.host, report)
        survey = fleet.surveys.get(context.host)
        Shelf("surveys").put(context.host, survey and survey.model_dump(mode="json"))
    Shelf("checks").put(context.host, [check.as_json() for check in report.checks])
    return {}


def _verify_cluster(context: Context) -> Result:
    """The verdict comes here and not host by host, so that one failure does not hide the other checks."""
    hosts, checks = Shelf("run").get("scope")
    report = Report(tuple(checks))
    report.checks += [Check(**check) for host in hosts for check in Shelf("checks").get(host, [])]
    verification.verify_cluster(context.cluster_fleet(), hosts, report)
    Display().display("\n".join(map(str, report.ordered())))
    failed: Sequence[Check] = [check for check in report.ordered() if check.status == "failed"]
    outcome = {"failed": True, "msg": "\n".join(map(str, failed))} if failed else {}
    return {"checks": [check.as_json() for check in report.ordered()], **outcome}


# By the value of `do`: the work, and whether it is for each host and not once for the play.
_TASKS: dict[str, tuple[Callable[..., Result], bool]] = {
    "check_inventory": (_check_inventory, False),
    "survey": (_survey, True),
    "read_inventory": (_read_inventory, False),
    "preflight": (_preflight, False),
    "host": (_on_host, True),
    "cluster": (_on_cluster, False),
    "scope": (_scope, False),
    "verify_host": (_verify_host, True),
    "verify_cluster": (_verify_cluster, False),
}
