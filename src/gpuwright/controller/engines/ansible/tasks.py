"""Runs one of the tasks that the roles are made of. Each takes its arguments and returns its result."""

from collections.abc import Callable
from typing import Any

from gpuwright.controller.engines.ansible import changing, checking, preparing
from gpuwright.controller.engines.ansible.context import Context, Result
from gpuwright.shared.errors import GpuwrightError, UnreachableError

# By the value of `do`: tasks for each host, and tasks that run once for the play.
_FOR_EACH_HOST: dict[str, Callable[..., Result]] = {
    "survey": preparing.survey,
    "plan_host": changing.plan_host,
    "change_host": changing.change_host,
    "unlock_host": changing.unlock_host,
    "verify_host": checking.verify_host,
    "examine_host": checking.examine_host,
}
_ONCE: dict[str, Callable[..., Result]] = {
    "check_inventory": preparing.check_inventory,
    "advise": preparing.advise,
    "find_pools": preparing.find_pools,
    "find_parked_hosts": preparing.find_parked_hosts,
    "read_inventory": preparing.read_inventory,
    "survey_delegate": preparing.survey_delegate,
    "preflight": preparing.preflight,
    "choose_undo": preparing.choose_undo,
    "plan_hosts": changing.plan_hosts,
    "waves": changing.waves,
    "open_wave": changing.open_wave,
    "close_wave": changing.close_wave,
    "change_cluster": changing.change_cluster,
    "unlock_cluster": changing.unlock_cluster,
    "choose_checks": checking.choose_checks,
    "verify_cluster": checking.verify_cluster,
    "examine_cluster": checking.examine_cluster,
}
ALL = _FOR_EACH_HOST | _ONCE


def run(action: Any, task_vars: dict[str, Any]) -> Result:
    arguments = dict(action._task.args)
    name = arguments.pop("do")
    try:
        context = Context(action, task_vars)
        if name in _FOR_EACH_HOST and context.host not in context.roles:
            return {"changed": False, "skipped": True, "msg": "Neither a GPU host nor a control plane."}
        if name in _FOR_EACH_HOST and context.host in context.asleep:
            return {"changed": False, "skipped": True, "msg": "A pool machine that is powered off."}
        if name in _FOR_EACH_HOST and context.is_node_group():
            context.add_without_survey()
            return {
                "changed": False,
                "skipped": True,
                "msg": "This entry is a group of Nodes. gpuwright does not log in to them.",
            }
        return {"changed": False, **ALL[name](context, **arguments)}
    except UnreachableError as error:
        return {"changed": False, "unreachable": True, "msg": str(error)}
    except GpuwrightError as error:
        return {"changed": False, "failed": True, "msg": str(error)}
