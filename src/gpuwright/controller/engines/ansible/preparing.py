"""The tasks that come before any change."""

import codecs
from dataclasses import asdict
from pathlib import Path

from ansible.errors import AnsibleError
from ansible.utils.display import Display

from gpuwright.controller.clients.remote import Remote
from gpuwright.controller.config.inventory import installers, login, model, quoting, unread
from gpuwright.controller.config.inventory.templating import plain
from gpuwright.controller.config.settings import Settings
from gpuwright.controller.engines.ansible.context import Context, Result
from gpuwright.controller.engines.ansible.store import RunCache
from gpuwright.controller.execute.fleet import Fleet
from gpuwright.controller.planning import text
from gpuwright.controller.planning.model import Plan
from gpuwright.controller.planning.survey import host_request
from gpuwright.controller.run import decisions
from gpuwright.controller.steps import catalog
from gpuwright.shared.errors import InputError


def check_inventory(context: Context) -> Result:
    """Fail if the inventory could not be read. Ansible would only warn, and succeed with no hosts."""
    for source in map(Path, context.task_vars["ansible_inventory_sources"]):
        if source.is_file() and source.suffix not in (".yml", ".yaml", ".json"):
            with source.open("rb") as file:
                if file.read(3).startswith((codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
                    raise InputError(f"{source} {model.BYTE_ORDER_MARK}")
    if not context.roles:
        raise InputError(f"{model.NO_HOSTS} Pass it with -i, and see any warning above.")
    return {}


def advise(context: Context) -> Result:
    """Warn about parts of the inventory that gpuwright or Ansible would ignore."""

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
    """Tell whether the inventory has a pool."""
    inventory = context.whole_play()
    return {"found": bool(inventory), "delegate": context.delegate(inventory) if inventory else context.host}


def find_parked_hosts(context: Context) -> Result:
    """Ask the cluster which machines are parked, so that the survey skips them."""
    if inventory := context.whole_play():
        fleet = Fleet(inventory, context.shell_for, kubectl_hosts=[context.delegate(inventory)])
        fleet.skip_parked_hosts()
        RunCache("run").put("asleep", fleet.inventory.asleep)
    return {}


def survey(context: Context) -> Result:
    """Read the host's state."""
    variables = context.keep_variables()
    remote = Remote(context.host, context.shell_for(context.host), model.python_of(variables))
    needed = {name: variables.get(name) for name in ("gpuwright_smi_timeout", "gpuwright_cluster")}
    stock = bool(variables.get("gpuwright_bundle"))
    request = host_request(Settings.from_variables(context.host, needed), stock)
    RunCache("surveys").put(context.host, remote.call("survey", request))
    return {}


def read_inventory(context: Context) -> Result:
    """Read and check the settings of every host."""
    context.read_inventory()
    checker = quoting.Checker(context.action._loader)
    for name, target in context.inventory.entries.items():
        for warning in checker.warnings(context.written_variables(name), target.settings):
            Display().warning(warning)
    return {"delegate": context.delegate(), "builds_cluster": context.inventory.builds_cluster}


def survey_delegate(context: Context) -> Result:
    """Survey the control plane that hosts join through, even if it is outside the limit."""
    name = str(context.action._task.delegate_to)
    RunCache("surveys").put(name, context.cluster_fleet().machine(name).survey.model_dump(mode="json"))
    return {}


def preflight(context: Context, may_end: bool = False) -> Result:
    """Plan every step of the play, so that bad input stops it before anything is written.

    ``may_end`` says that the play has only our roles. The result is then ``settled`` if none has work to do.
    """
    fleet, wanted = context.cluster_fleet(), context.steps_in_play()
    plan = decisions.prepare(fleet, wanted, dry_run=context.check_mode)
    settled = may_end and not (
        plan.changes
        or plan.later
        or catalog.VERIFY in context.task_vars["ansible_run_tags"]
        or decisions.checks_due(fleet, (), wanted).hosts
    )
    _warn(plan, of_steps=settled)
    return {"msg": text.summary_of(plan), "settled": settled}


def choose_undo(context: Context, everything: bool) -> Result:
    """Decide what to undo, and plan it.

    This must come first, because each undo shortens the journals.
    """
    fleet = context.cluster_fleet()
    scope = fleet.undo_scope(everything)
    RunCache("run").put("undo", asdict(scope))
    wanted = catalog.undo_steps(scope)
    parts = [
        {"name": one.name, "hosts": bool(one.plan_host), "cluster": bool(one.plan_cluster)} for one in wanted
    ]
    plan = decisions.prepare(fleet, wanted, dry_run=context.check_mode)
    _warn(plan, of_steps=False)
    return {"msg": text.summary_of(plan), "steps": parts}


def _warn(plan: Plan, of_steps: bool) -> None:
    """Show the plan's notes as warnings. Include those of steps only if ``of_steps`` is set.

    If the steps' tasks run, they show their own notes.
    """
    for note in plan.notes:
        if not note.step:
            Display().warning(f"{note.host}: {note.text}" if note.host else note.text)
        elif of_steps:
            Display().warning(f"{note.host or 'cluster'}: {note.text}")
