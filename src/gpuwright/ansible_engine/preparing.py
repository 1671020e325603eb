"""The tasks that come before any change."""

import codecs
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from ansible.errors import AnsibleError
from ansible.utils.display import Display

from gpuwright.ansible_engine.context import Context, Result
from gpuwright.ansible_engine.store import Shelf
from gpuwright.converge import require_consent
from gpuwright.errors import GpuwrightError, InputError
from gpuwright.fleet import Fleet
from gpuwright.inventory import installers, login, model, quoting, unread
from gpuwright.inventory.reader import plain
from gpuwright.plan import steps, text, undo
from gpuwright.plan.model import Plan
from gpuwright.remote import Remote
from gpuwright.settings import Settings
from gpuwright.survey import HOST_REQUEST
from gpuwright.verify import run as verification


def check_inventory(context: Context) -> Result:
    """Ansible passes over an inventory that it cannot parse, and a play with no hosts then succeeds."""
    for source in map(Path, context.task_vars["ansible_inventory_sources"]):
        if source.is_file() and source.suffix not in (".yml", ".yaml", ".json"):
            with source.open("rb") as file:
                if file.read(3).startswith((codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
                    raise InputError(f"{source} {model.BYTE_ORDER_MARK}")
    if not context.roles:
        raise InputError(f"{model.NO_HOSTS} Pass it with -i, and see any warning above.")
    return {}


def advise(context: Context) -> Result:
    """Warn before the survey, which is the first to fail for a missing jump host."""

    def login_of(name: str) -> login.Login:
        own, wanted = context.task_vars["hostvars"][name], login.variable_names()
        try:
            return login.from_variables(name, {key: plain(own[key]) for key in own if key in wanted})
        except AnsibleError as error:
            raise InputError(f"{name}: {error}") from None

    sources = plain(context.task_vars["ansible_inventory_sources"])
    for warning in (
        *unread.warnings(sources, context.groups, context.action._loader),
        *installers.advice(context.groups, context.written_variables, login_of),
    ):
        Display().warning(warning)
    return {}


def find_pools(context: Context) -> Result:
    inventory = context.whole_play()
    return {"found": bool(inventory), "delegate": context.delegate(inventory) if inventory else context.host}


def find_sleepers(context: Context) -> Result:
    """Ask the cluster which machines are off on purpose, before the survey would dial them."""
    if inventory := context.whole_play():
        fleet = Fleet(inventory, context.shell_for, ways_in=[context.delegate(inventory)])
        fleet.leave_sleepers()
        Shelf("run").put("asleep", fleet.inventory.asleep)
    return {}


def survey(context: Context) -> Result:
    variables = context.keep_variables()
    remote = Remote(context.host, context.shell_for(context.host), model.python_of(variables))
    timeout = {"gpuwright_smi_timeout": variables.get("gpuwright_smi_timeout")}
    request = {
        **HOST_REQUEST,
        "stock": bool(variables.get("gpuwright_bundle")),
        "smi_timeout": Settings.from_variables(context.host, timeout).smi_timeout,
    }
    Shelf("surveys").put(context.host, remote.call("survey", request))
    return {}


def read_inventory(context: Context) -> Result:
    context.read_inventory()
    checker = quoting.Checker(context.action._loader)
    for name, target in context.inventory.entries.items():
        for warning in checker.warnings(context.written_variables(name), target.settings):
            Display().warning(warning)
    return {"delegate": context.delegate(), "builds_cluster": context.inventory.builds_cluster}


def survey_delegate(context: Context) -> Result:
    """A host that joins is planned from a control plane's survey, even that of one outside --limit."""
    name = str(context.action._task.delegate_to)
    Shelf("surveys").put(name, context.cluster_fleet().machine(name).survey.model_dump(mode="json"))
    return {}


def preflight(context: Context, may_end: bool = False) -> Result:
    """Plan every step of the play, so that bad input stops it before anything is written.

    With ``may_end``, the play has only our roles. It is ``settled`` if they would all find nothing to do.
    """
    fleet, wanted = context.cluster_fleet(), context.steps_in_play()
    plan = _check_plan(context, fleet, wanted)
    settled = may_end and not (
        plan.changes
        or plan.later
        or steps.VERIFY in context.task_vars["ansible_run_tags"]
        or verification.scope_of(fleet, (), wanted).hosts
    )
    _warn(plan, of_steps=settled)
    return {"msg": text.summary_of(plan), "settled": settled}


def choose_undo(context: Context, everything: bool) -> Result:
    """Fix what is undone before the first step, since each step shortens the journals."""
    fleet = context.cluster_fleet()
    scope = fleet.undo_scope(everything)
    Shelf("run").put("undo", asdict(scope))
    wanted = undo.steps(scope)
    parts = [
        {"name": one.name, "hosts": bool(one.for_host), "cluster": bool(one.for_cluster)} for one in wanted
    ]
    plan = _check_plan(context, fleet, wanted)
    _warn(plan, of_steps=False)
    return {"msg": text.summary_of(plan), "steps": parts}


def _check_plan(context: Context, fleet: Fleet, wanted: Sequence[steps.Step]) -> Plan:
    try:
        fleet.require_budget()
        plan = fleet.plan(wanted)
        if not context.check_mode:
            require_consent(fleet, plan.changes)
    except GpuwrightError as error:
        raise type(error)(f"{error}\nNothing was changed.") from None
    return plan


def _warn(plan: Plan, of_steps: bool) -> None:
    """Where the steps' tasks run, they show their own notes."""
    for note in plan.notes:
        if not note.step:
            Display().warning(f"{note.host}: {note.text}" if note.host else note.text)
        elif of_steps:
            Display().warning(f"{note.host or 'cluster'}: {note.text}")
