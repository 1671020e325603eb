"""The inventory and the fleet as one Ansible task sees them."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from functools import cached_property
from typing import Any

from ansible.errors import AnsibleError
from ansible.utils.display import Display

from gpuwright.controller.clients.remote import Shell
from gpuwright.controller.config.inventory import model
from gpuwright.controller.config.inventory.faults import template_advice
from gpuwright.controller.config.inventory.templating import plain
from gpuwright.controller.config.settings import PREFIX, is_setting
from gpuwright.controller.engines.ansible.shell import AnsibleShell
from gpuwright.controller.engines.ansible.store import RunCache
from gpuwright.controller.execute.converge import Converger
from gpuwright.controller.execute.fleet import Fleet
from gpuwright.controller.planning import parking, text
from gpuwright.controller.planning.membership import JoinCredentials
from gpuwright.controller.planning.step import Step
from gpuwright.controller.planning.survey import HostSurvey
from gpuwright.controller.planning.undo_scope import Scope
from gpuwright.controller.steps import catalog
from gpuwright.shared import progress
from gpuwright.shared.errors import InputError, UnreachableError, listed
from gpuwright.shared.kube.lease import new_run_id

Result = dict[str, Any]

_INTERPRETER = "ansible_python_interpreter"
_KUBECONFIG_SETTINGS = (f"{PREFIX}kubeconfig", f"{PREFIX}kube_context")


class Context:
    def __init__(self, action: Any, task_vars: dict[str, Any]) -> None:
        self.action, self.task_vars = action, task_vars
        self.host = str(task_vars["inventory_hostname"])
        self.check_mode = bool(action._task.check_mode)
        self.groups: dict[str, list[str]] = plain(task_vars["groups"])
        self.roles = model.roles(self.groups)
        in_play, alive = plain(task_vars["ansible_play_hosts_all"]), set(task_vars["ansible_play_hosts"])
        self.failed = [name for name in in_play if name in self.roles and name not in alive]
        # A host that a `when` has kept out of our roles has no survey, and is not part of the run.
        surveyed = (alive & self.roles.keys() & RunCache("surveys").keys()) | (
            {self.host} & self.roles.keys()
        )
        self.asleep: dict[str, model.Sleep] = RunCache("run").get("asleep", {})
        playing = [name for name in plain(task_vars["ansible_play_batch"]) if name in self.roles]
        self.batch = [name for name in playing if name in surveyed and name not in self.asleep]
        self.skipped = [name for name in playing if name in self.asleep]

    def own_variables(self) -> dict[str, Any]:
        """Return the host's settings, with those of the play and the role, which hostvars does not show."""
        found, faults = {}, []
        for name in [name for name in self.task_vars if is_setting(name)]:
            try:
                found[str(name)] = plain(self.action._templar.template(self.task_vars[name]))
            except AnsibleError as error:
                faults.append(f"{self.host}: {name}: {error}{template_advice(str(error))}")
        if faults:
            raise InputError(listed(faults))
        return found

    def inventory_variables(self, host: str, settings: bool = True) -> dict[str, Any]:
        variables: Mapping[str, Any] = self.task_vars["hostvars"][host]
        names = [name for name in variables if name == _INTERPRETER or (settings and is_setting(name))]
        return {str(name): plain(variables[name]) for name in names}

    def written_variables(self, host: str) -> Mapping[str, Any]:
        """Return a host's variables before templating. The task's own host also has those of the play."""
        return self.task_vars if host == self.host else dict(self.task_vars["hostvars"].raw_get(host))

    def keep_variables(self) -> dict[str, Any]:
        """Save and return this host's variables. A run-once task sees only those of its own host."""
        variables = self.inventory_variables(self.host, settings=False) | self.own_variables()
        RunCache("variables").put(self.host, variables)
        return variables

    def is_node_group(self) -> bool:
        return bool(self.own_variables().get(f"{PREFIX}node_selector"))

    def add_without_survey(self) -> None:
        """Add this node group to the run. It has no survey, because nothing logs in to its Nodes."""
        self.keep_variables()
        RunCache("surveys").put(self.host, None)

    def read_inventory(self) -> None:
        """Save every host's variables, and the run's id, for later tasks."""
        own = RunCache("variables")
        RunCache("run").put(
            "variables", {name: own.get(name) or self.inventory_variables(name) for name in self.roles}
        )
        RunCache("run").put("id", RunCache("run").get("id") or new_run_id())

    @cached_property
    def inventory(self) -> model.Inventory:
        variables, own = RunCache("run").get("variables"), RunCache("variables")
        if self.action._task.run_once:
            variables |= {name: kept for name in self.batch if (kept := own.get(name))}
        if self.host in self.roles:
            variables[self.host] |= self.own_variables()
        inventory = model.build(
            self.groups, variables, self.batch + self.failed + self.skipped, role_defaults=True
        )
        return parking.without(inventory, self.asleep)

    def whole_play(self) -> model.Inventory | None:
        """Return the inventory of the play's hosts before any survey, or None if it has no pool."""
        if not any(f"{PREFIX}pool" in self.task_vars["hostvars"][name] for name in self.roles):
            return None
        play = {
            name: value
            for name, value in self.own_variables().items()
            if name in _KUBECONFIG_SETTINGS and value
        }
        variables = {name: self.inventory_variables(name) | play for name in self.roles}
        return model.build(self.groups, variables, plain(self.task_vars["ansible_play_hosts_all"]))

    def delegate(self, inventory: model.Inventory | None = None) -> str:
        """Return the host that runs the cluster's tasks: a control plane, even one outside --limit.

        If they need no control plane, they need no connection, and the task's own host is used. localhost is
        not used, because the inventory's templates may not resolve there.
        """
        inventory = inventory or self.inventory
        if not inventory.kubectl_hosts or (inventory.settings.kubeconfig and not inventory.builds_cluster):
            return self.host
        surveys = self._surveys(inventory.control_planes if inventory.builds_cluster else ())
        outsiders = [name for name, survey in surveys.items() if not survey.membership.leads]
        return min(inventory.kubectl_hosts, key=lambda name: (name in self.failed, name in outsiders))

    def _surveys(self, names: Iterable[str]) -> dict[str, HostSurvey]:
        cache = RunCache("surveys")
        return {name: HostSurvey.model_validate(kept) for name in names if (kept := cache.get(name))}

    def _fleet(self, surveyed: Iterable[str], kubectl_hosts: Sequence[str] | None = None) -> Fleet:
        run = RunCache("run")
        fleet = Fleet(self.inventory, self.shell_for, self._surveys(surveyed), run.get("id"), kubectl_hosts)
        fleet.join_credentials = JoinCredentials(**kept) if (kept := run.get("join_credentials")) else None
        return fleet

    def keep_join_credentials(self, fleet: Fleet) -> None:
        RunCache("run").put("join_credentials", fleet.join_credentials and asdict(fleet.join_credentials))

    def shell_for(self, name: str) -> Shell:
        if name != (self.action._task.delegate_to or self.host):
            raise UnreachableError(f"{name}: it has not been surveyed in this play.")
        return AnsibleShell(name, self.action, self.task_vars)

    def host_fleet(self) -> Fleet:
        """Return a fleet that surveys this host again, since other roles may have changed it."""
        others = set(self.inventory.control_planes) - {self.host}
        return self._fleet(others if self.inventory.builds_cluster else ())

    def cluster_fleet(self) -> Fleet:
        """Return a fleet that has the hosts' latest surveys, and runs kubectl on the delegate."""
        delegate = str(self.action._task.delegate_to or self.delegate())
        fleet = self._fleet({*self.batch, *self.inventory.control_planes}, [delegate])
        for name in self.failed:
            fleet.drop(name)
        return fleet

    def keep_survey(self, fleet: Fleet) -> None:
        survey = fleet.surveys.get(self.host)
        RunCache("surveys").put(self.host, survey and survey.model_dump(mode="json"))

    def converger(self, fleet: Fleet) -> Converger:
        # This process is a worker for one task. Its parent lasts for the whole run, so it holds the locks.
        return Converger(
            fleet,
            lambda change: progress.logged(text.label(change), Display().display),
            pid=os.getppid(),
            tell=lambda note: Display().warning(f"{note.host or 'cluster'}: {note.text}"),
        )

    def step(self, name: str, undoing: bool) -> Step:
        table = catalog.undo_steps(Scope(**RunCache("run").get("undo"))) if undoing else catalog.select()
        return catalog.named(name, table)

    def steps_in_play(self) -> list[Step]:
        roles = {
            name.rpartition(".")[2].rpartition("/")[2] for name in self.task_vars["ansible_play_role_names"]
        }
        tags, skipped = set(self.task_vars["ansible_run_tags"]), set(self.task_vars["ansible_skip_tags"])
        return [
            step
            for step in catalog.select()
            if step.name in (roles if "all" in tags else roles & tags) - skipped
        ]
