"""The hosts and the cluster of one run, with the surveys taken so far."""

import contextlib
import dataclasses
import threading
from collections.abc import Callable, Mapping, Sequence
from functools import cache, cached_property

from gpuwright.controller.clients import images
from gpuwright.controller.clients.cluster import Cluster
from gpuwright.controller.clients.remote import Remote, Shell
from gpuwright.controller.config.inventory.model import Inventory
from gpuwright.controller.distributions.kubeadm.bootstrap.nodes import lacks_network
from gpuwright.controller.execute import batch_commands, deliver, measured_use, parallel, pod_network
from gpuwright.controller.planning import own_image as image_plan
from gpuwright.controller.planning import parking, waves
from gpuwright.controller.planning.membership import ControlPlanes, JoinCredentials, Membership
from gpuwright.controller.planning.model import Plan, World
from gpuwright.controller.planning.nodes import selected_names
from gpuwright.controller.planning.step import RenderInput, Step
from gpuwright.controller.planning.survey import ClusterSurvey, HostSurvey, Machine, host_request
from gpuwright.controller.planning.undo_scope import Scope, last_run
from gpuwright.controller.steps import catalog
from gpuwright.shared.changes import Note
from gpuwright.shared.errors import GpuwrightError, InputError, UnreachableError
from gpuwright.shared.gpu.usage import NodeUsage, cluster_usage
from gpuwright.shared.kube.lease import new_run_id
from gpuwright.shared.names import JOB_LABEL

NO_CLUSTER = (
    "No cluster access is configured. "
    "Add a control_plane group, or set gpuwright_kubeconfig and gpuwright_kube_context."
)


class Fleet:
    """A run's hosts and cluster. Each is surveyed once, and again only after a change to it."""

    def __init__(
        self,
        inventory: Inventory,
        shell_for: Callable[[str], Shell],
        surveys: Mapping[str, HostSurvey] | None = None,
        run: str | None = None,
        kubectl_hosts: Sequence[str] | None = None,
    ) -> None:
        self.inventory = inventory
        self.surveys = dict(surveys or {})
        self.run = run or new_run_id()
        # The hosts that have failed. The run continues without them.
        self.failed: dict[str, GpuwrightError] = {}
        # The credentials that the hosts of the current wave join with.
        self.join_credentials: JoinCredentials | None = None
        self._unreachable: set[str] = set()
        self._kubectl_hosts = kubectl_hosts or inventory.kubectl_hosts
        self._shell_for = shell_for
        self._cluster_survey: ClusterSurvey | None = None
        self._cluster_lock = threading.Lock()

    def remote(self, name: str) -> Remote:
        target = self.inventory.targets[name]
        return Remote(name, self._shell_for(name), target.python, target.settings.package_proxy)

    def machine(self, name: str) -> Machine:
        if name not in self.surveys:
            settings = self.inventory.targets[name].settings
            request = host_request(settings, stock=bool(settings.bundle))
            self.surveys[name] = HostSurvey.model_validate(self.remote(name).call("survey", request))
        return Machine(self.inventory.targets[name], self.surveys[name])

    def skip_parked_hosts(self) -> None:
        """Leave out the pool machines that are off on purpose. Call this before connecting to any host."""
        if parking.members(self.inventory) and (self.cluster is not None or self.inventory.builds_cluster):
            nodes = None
            with contextlib.suppress(GpuwrightError):  # Later code that needs the cluster reports it.
                nodes = self.required_cluster().get("nodes", "--request-timeout=30s")
            self.inventory = parking.without(
                self.inventory, parking.hosts_that_are_off(self.inventory, nodes)
            )

    def machines(self) -> list[Machine]:
        """Return the selected hosts, surveyed. Unreachable hosts count against the failure budget."""
        missing = [name for name in self.inventory.selected if name not in self.surveys]
        errors = {
            name: one
            for name, one in parallel.each(missing, self.machine).items()
            if isinstance(one, GpuwrightError)
        }
        if any(isinstance(error, InputError) for error in errors.values()):
            parallel.raise_together(list(errors.values()))
        for name, error in errors.items():
            self.drop(name, error)
        if errors:
            self.require_budget()
        return [self.machine(name) for name in self.inventory.selected]

    def drop(self, name: str, error: GpuwrightError | None = None) -> None:
        """Record that a host has failed, and leave it out of the rest of the run."""
        self.failed[name] = error or GpuwrightError(f"{name}: it failed earlier in this run.")
        selected = tuple(other for other in self.inventory.selected if other != name)
        self.inventory = dataclasses.replace(self.inventory, selected=selected)

    def require_budget(self, canary: bool = False) -> None:
        """Raise GpuwrightError if the failures so far must stop the run."""
        if self.failed and (reason := waves.reason_to_stop(self.inventory, self.failed, canary)):
            raise GpuwrightError(
                "\n".join([*map(str, self.failed.values()), f"The run stops, because {reason}."])
            )

    def require_no_failure(self) -> None:
        """Raise GpuwrightError if any host has failed, even within the failure budget."""
        if self.failed:
            raise GpuwrightError(
                "\n".join([*map(str, self.failed.values()), f"Left out: {', '.join(self.failed)}."])
            )

    def forget(self, name: str | None) -> None:
        """Discard the survey of a host, or of the cluster if ``name`` is None."""
        if name is None:
            self._cluster_survey = None
        else:
            self.surveys.pop(name, None)
            if self.inventory.targets[name].control_plane and vars(self).get("cluster") is None:
                vars(self).pop("cluster", None)  # The change may have created the cluster.

    def control_planes(self) -> ControlPlanes:
        """Return each control plane's cluster membership.

        Those not yet surveyed, such as hosts outside --limit, are surveyed only until one is found to have
        the cluster.
        """
        inventory = self.inventory
        found: dict[str, Membership | None] = dict.fromkeys(inventory.control_planes)
        for name in inventory.kubectl_hosts:
            if name in self._unreachable or (name not in self.surveys and ControlPlanes(found).leader):
                continue
            try:
                found[name] = self.machine(name).survey.membership
            except UnreachableError:
                self._unreachable.add(name)
        return ControlPlanes(
            found,
            [name for name in found if name not in inventory.selected],
            [name for name in found if not inventory.targets[name].settings.cluster],
        )

    @property
    def kubectl_hosts(self) -> list[str]:
        """The control planes to run kubectl on, starting with one that has joined."""
        leader = self.control_planes().leader if self.inventory.builds_cluster else None
        return (
            sorted(self._kubectl_hosts, key=lambda name: name != leader)
            if leader
            else list(self._kubectl_hosts)
        )

    @cached_property
    def cluster(self) -> Cluster | None:
        """The cluster's client. It is None for Docker hosts, and before the cluster is created."""
        settings = self.inventory.settings
        if settings.kubeconfig and settings.kube_context:
            return Cluster.through_kubeconfig(settings.kubeconfig, settings.kube_context)
        if not self.inventory.control_planes:
            return None
        if self.inventory.builds_cluster and self.control_planes().clusterless:
            return None
        return Cluster.through_hosts([self.remote(name) for name in self.kubectl_hosts])

    def required_cluster(self) -> Cluster:
        if self.cluster is None:
            not_created = self.inventory.builds_cluster and self.inventory.control_planes
            raise InputError(
                "There is no cluster yet. `gpuwright apply` makes it." if not_created else NO_CLUSTER
            )
        return self.cluster

    def cluster_survey(self) -> ClusterSurvey:
        with self._cluster_lock:
            if self._cluster_survey is None:
                survey, settings = (
                    self.required_cluster().survey(catalog.owned_kinds()),
                    self.inventory.settings,
                )
                parking.confirm(self.inventory, survey.nodes)
                if settings.image_registry:
                    reference, architectures = (
                        image_plan.reference(settings),
                        image_plan.architectures(survey.nodes),
                    )
                    survey = survey.model_copy(
                        update={
                            "image_pushed": images.image_exists(
                                reference, architectures, settings.registry_proxy
                            )
                        }
                    )
                if settings.second_scheduler:
                    survey = survey.model_copy(update={"version": self.required_cluster().version()})
                if settings.bundle and settings.image_registry:
                    survey = survey.model_copy(update={"unpushed": deliver.unpushed(self.inventory, survey)})
                if self.inventory.builds_cluster and lacks_network(survey):
                    survey = survey.model_copy(update={"pod_network": pod_network.load(settings)})
                self._cluster_survey = survey
            return self._cluster_survey

    def world(self, machines: Sequence[Machine]) -> World:
        pods = cache(lambda: self.required_cluster().nodes_and_pods()[1])
        kinds = "namespaces,persistentvolumeclaims,persistentvolumes,storageclasses"
        storage = cache(lambda: self.required_cluster().find(kinds))
        jobs = cache(lambda: self.required_cluster().find("jobs", labels=JOB_LABEL))
        return World(self.inventory, machines, self.cluster_survey(), pods, storage, jobs)

    def usage(self) -> list[NodeUsage]:
        """Return who holds each card now, and how much they use, on the selected nodes."""
        nodes, pods = self.required_cluster().nodes_and_pods()
        usages = cluster_usage(nodes, pods, self.inventory.settings.tolerations)
        if self.inventory.limited:
            wanted = selected_names(self.inventory, self.machines(), nodes)
            usages = [usage for usage in usages if usage.name in wanted]
        return measured_use.add(self.required_cluster(), usages, pods)

    def machine_with_control_planes(self, name: str) -> Machine:
        """Return a host, with the facts about the control planes that the cluster step needs."""
        machine = self.machine(name)
        if machine.settings.cluster:
            return dataclasses.replace(machine, control_planes=self.control_planes())
        return machine

    def plan_host(self, step: Step, name: str) -> Plan:
        return catalog.plan_host(step, self.machine_with_control_planes(name))

    def plan_cluster(self, step: Step) -> Plan:
        idle = step.only_with_cluster_setting and not self.inventory.builds_cluster
        if step.plan_cluster is None or idle or self.cluster is None:
            return Plan()
        return catalog.plan_cluster(step, self.world(self.machines()))

    def plan(self, wanted: Sequence[Step]) -> Plan:
        """Return the plan up to the end of a stage, or raise one error that lists all that blocks it."""
        machines, plan, errors = self.machines(), Plan(), list[GpuwrightError]()
        if any(machine.survey.unfinished for machine in machines):
            wanted = [catalog.RECOVER]
        changes_hosts = False
        for position, step in enumerate(wanted):
            on_hosts = Plan()
            for machine in machines:
                try:
                    on_hosts.extend(self.plan_host(step, machine.name))
                except GpuwrightError as error:
                    errors.append(error)
            changes_hosts |= bool(on_hosts.changes)
            if errors and step.on_bare_hosts and self.inventory.builds_cluster:
                break  # Later steps would only add that these hosts lack a kubelet.
            # The cluster's part relies on the checks in the hosts' parts.
            in_cluster = Plan() if errors or on_hosts.ends_stage else self.plan_cluster(step)
            for part in (in_cluster, on_hosts) if step.backwards else (on_hosts, in_cluster):
                plan.extend(part)
            if plan.ends_stage:
                unplanned = on_hosts.ends_stage and step.plan_cluster is not None
                plan.later = [one.name for one in wanted[position if unplanned else position + 1 :]]
                break
        parallel.raise_together(errors)
        settings = self.inventory.settings
        if settings.patches and self.cluster and not any(step.backwards for step in wanted):
            catalog.check_patches(RenderInput(settings, self.inventory, self.cluster_survey().version))
        plan.notes += batch_commands.notes(settings, on_hosts=changes_hosts)
        if settings.bundle:
            deliver.check(
                self.inventory, [self.machine_with_control_planes(one.name) for one in machines], plan
            )
        if self.cluster is None and any(machine.is_gpu_node for machine in machines):
            plan.notes.append(Note(f"{NO_CLUSTER} Only the hosts themselves are set up."))
            drained = [change.host for change in plan.changes if change.drains]
            if drained:
                raise InputError(f"{drained[0]} would have to be drained. {NO_CLUSTER}")
        plan.notes += parking.notes(self.inventory)
        if not (self.inventory.limited or self.inventory.skipped or self.inventory.node_groups) and not any(
            machine.is_gpu for machine in machines
        ):
            raise InputError("No GPU host: the gpu group is empty, or no host has an NVIDIA card.")
        return plan

    def undo_scope(self, everything: bool) -> Scope:
        """Return the scope of `remove` if ``everything`` is set, and otherwise that of `rollback`.

        If there is nothing to roll back, the scope names no real run.
        """
        machines = self.machines()
        if everything:
            parking.refuse_removal(self.inventory)
            return Scope(None, self.inventory.limited)
        last = last_run(machines, self.cluster_survey() if self.cluster else None)
        return Scope(last or "", self.inventory.limited)
