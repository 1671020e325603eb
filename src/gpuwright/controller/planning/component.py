"""A component is a set of objects that one step keeps in the cluster, such as a DaemonSet and its RBAC."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from gpuwright.controller.config.settings import Settings
from gpuwright.controller.planning import modes, own_image, parking
from gpuwright.controller.planning.model import AwaitPods, ReleaseNamespace, World
from gpuwright.controller.planning.step import RenderInput, Step, StepDoc
from gpuwright.controller.planning.undo_scope import Scope, delete_entries, found_before
from gpuwright.shared import names
from gpuwright.shared.changes import Action, Change, Disruption, Note, Planned, diff
from gpuwright.shared.kube import drift, patches, tokens
from gpuwright.shared.kube.actions import ApplyObjects, AwaitNoPods, DeleteObjects, PatchObject
from gpuwright.shared.kube.objects import COMPONENT_LABEL, KubeObject

# The kinds that are always surveyed, each with the name that kubectl lists it by.
USUAL_KINDS = {
    "ServiceAccount": "serviceaccounts",
    "ClusterRole": "clusterroles",
    "ClusterRoleBinding": "clusterrolebindings",
    "Role": "roles",
    "RoleBinding": "rolebindings",
    "DaemonSet": "daemonsets",
    "Deployment": "deployments",
    "Service": "services",
    "ConfigMap": "configmaps",
    "Secret": "secrets",
    "PriorityClass": "priorityclasses",
    "Namespace": "namespaces",
}
WORKLOAD_KINDS = ("DaemonSet", "Deployment")


class Component(ABC):
    """A subclass gives ``name``, ``title`` and :meth:`build`. It is then planned, pruned and undone."""

    # The step's name, which is also its objects' component label.
    name: str
    # What plans call it, such as "the device plugin".
    title: str
    # The kinds of its objects that are not among USUAL_KINDS.
    kinds: tuple[str, ...] = ()

    @abstractmethod
    def build(self, given: RenderInput) -> list[KubeObject]:
        """Return the objects in the order in which they are applied. Return none to have them deleted."""

    def plan(self, world: World) -> Planned:
        """Plan the step. The default leaves the component alone when --limit leaves out the cluster."""
        if world.inventory.covers_cluster:
            yield from self.converge(world)

    def undo(self, scope: Scope, world: World) -> Planned:
        """Plan `rollback` or `remove`."""
        if not scope.limited:
            yield from self.restore(scope, world)
            yield from delete_entries(scope.in_cluster(world, self.name))

    def render(self, given: RenderInput) -> list[KubeObject]:
        return self.objects(given)

    def also_kept(self, settings: Settings) -> list[KubeObject]:
        """Return objects that the step makes in another way, so that they are not deleted as stale."""
        return []

    def warnings(self, world: World, wanted: Sequence[KubeObject]) -> list[str]:
        """Return warnings about applying these objects, or raise InputError to refuse them."""
        return []

    def restart_harm(self, world: World) -> str:
        """Say how a restart of its pods would disturb running work. If it would, the update needs consent."""
        return ""

    def in_use(self, world: World, item: KubeObject) -> bool:
        """Tell whether pods still need an object that is no longer wanted. A later run deletes it."""
        return False

    def describe_deletion(self, workloads: Sequence[KubeObject]) -> tuple[str, list[str]]:
        """Return what to call these workloads when they are deleted, and warnings about that."""
        return self.title, []

    def step(self, doc: StepDoc, **more: Any) -> Step:
        """Return the step that keeps this component. ``more`` are further fields of :class:`Step`."""
        return Step(
            self.name,
            plan_cluster=self.plan,
            undo_cluster=self.undo,
            render=self.render,
            kinds=self.kinds,
            doc=doc,
            **more,
        )

    def objects(self, given: RenderInput) -> list[KubeObject]:
        """Return the objects as they are applied: with pull secrets, the operator's patches and a digest."""
        finished = []
        for item in self.build(given):
            self._require_surveyed(item)
            if item["kind"] in WORKLOAD_KINDS:
                item["spec"]["template"]["spec"] |= given.settings.pull_secrets()
            item = patches.patched(parking.off_parked_nodes(item), given.settings.patches)
            finished.append(drift.stamped(item))
        return finished

    def _require_surveyed(self, item: KubeObject) -> None:
        """Raise TypeError for an object that the survey would not find, so `remove` would leave it."""
        if item["kind"] not in (*USUAL_KINDS, *self.kinds):
            raise TypeError(f"Add {item['kind']} to {type(self).__name__}.kinds.")
        if item["metadata"].get("labels", {}).get(COMPONENT_LABEL) != self.name:
            raise TypeError(f"Make {drift.title(item)} with metadata(..., component={self.name!r}).")

    def live(self, world: World) -> dict[str, KubeObject]:
        """Return its objects in the cluster, by title."""
        return drift.owned_by(self.name, world.cluster.objects)

    def converge(self, world: World, on_nodes: Sequence[str] | None = None) -> Planned:
        """Apply what differs and delete what is stale. Wait for a pod on each of ``on_nodes``, or for any."""
        settings = world.inventory.settings
        wanted = self.objects(RenderInput(settings, world.inventory, world.cluster.version))
        planned = list(self._apply(world, wanted, on_nodes, journalled=True))
        harms = [one.consent_reason for one in planned if isinstance(one, Change) and one.consent_reason]
        if harms and not world.may_disrupt:
            yield Note(
                f"An update of {self.title} is waiting. {harms[0]} "
                "Run apply again when they have ended, or give --allow-disruption."
            )
            return
        yield from planned
        live, kept = self.live(world), map(drift.title, [*wanted, *self.also_kept(settings)])
        stale = [live[title] for title in sorted(live.keys() - set(kept))]
        # A namespace may hold users' data by now.
        stale = [item for item in stale if item["kind"] != "Namespace" and not self.in_use(world, item)]
        yield from self._delete(stale, journalled=True)

    def restore(self, scope: Scope, world: World) -> Planned:
        """Put the objects back as they were before the run in ``scope``. For `remove`, delete them all."""
        live, entries = self.live(world), scope.in_cluster(world, self.name)
        found = dict.fromkeys(live) if scope.everything else found_before(entries, "objects")
        before = {title: was for title, was in found.items() if not title.startswith("Namespace/")}
        for title, was in before.items():
            if was and was["kind"] == "Secret" and title not in live:
                secret = {key: value for key, value in was.items() if key != "data"}
                yield Change(f"generate the {self.name}'s token anew", "", [tokens.ensure_token(secret)])
        wanted = [was for was in before.values() if was and was["kind"] != "Secret"]
        yield from self._apply(world, wanted, None, journalled=False)
        created = [live[title] for title, was in before.items() if not was and title in live]
        unused = [item for item in created if scope.everything or not self.in_use(world, item)]
        yield from self._delete(unused, journalled=False)
        for title, item in live.items():
            if item["kind"] == "Namespace" and title in found:
                yield Change(
                    f"delete the namespace {item['metadata']['name']} if it is empty, or else "
                    "just unlabel it",
                    diff(title, drift.as_yaml(drift.reference(item)), None),
                    [ReleaseNamespace(item)],
                )

    def _apply(
        self, world: World, items: Sequence[KubeObject], on_nodes: Sequence[str] | None, journalled: bool
    ) -> Planned:
        warnings = self.warnings(world, items)
        wanted, live = {drift.title(item): item for item in items}, self.live(world)
        diffs = {title: drift.object_diff(item, live.get(title)) for title, item in wanted.items()}
        diffs = {title: text for title, text in diffs.items() if text}
        for title in sorted(wanted.keys() - diffs.keys()):
            status = live[title].get("status", {})
            if missing := status.get("numberUnavailable") or status.get("unavailableReplicas"):
                yield Note(
                    f"{title} is as wanted, but {missing} of its pods are not ready. "
                    "`gpuwright verify` says why."
                )
        if not diffs:
            return
        workloads = {title: wanted[title] for title in diffs if wanted[title]["kind"] in WORKLOAD_KINDS}
        restarts = any(drift.pods_differ(workloads[title], live[title]) for title in workloads.keys() & live)
        own_image.require_local_images(world, list(workloads.values()))
        actions: list[Action] = [ApplyObjects([wanted[title] for title in diffs])]
        actions += [AwaitPods(item, _nodes_for(world, item, on_nodes)) for item in workloads.values()]
        found = {title: drift.restorable(live.get(title)) for title in diffs}
        yield Change(
            f"{'update' if live.keys() & wanted.keys() else 'roll out'} {self.title}",
            "".join(diffs.values()),
            actions,
            Disruption.RESTART if restarts else Disruption.NONE,
            warnings,
            consent_reason=self.restart_harm(world) if restarts else "",
            previous_state={"objects": found} if journalled else {},
        )

    def _delete(self, items: Sequence[KubeObject], journalled: bool) -> Planned:
        if not items:
            return
        workloads = [item for item in items if item["kind"] in WORKLOAD_KINDS]
        kept = [item for item in items if tokens.is_operators_secret(item)]
        deleted = [drift.reference(item) for item in items if item not in kept]
        unlabel = {"metadata": {"labels": dict.fromkeys((names.OWNER_LABEL, COMPONENT_LABEL))}}
        actions: list[Action] = [DeleteObjects(deleted)] if deleted else []
        actions += [PatchObject(drift.reference(item), unlabel) for item in kept]
        subject, warnings = (
            self.describe_deletion(workloads) if workloads else (f"what {self.title} no longer needs", [])
        )
        unlabelled = [
            f"{drift.title(one)} is not gpuwright's own, so it only loses our labels." for one in kept
        ]
        found = {drift.title(item): drift.restorable(item) for item in items}
        yield Change(
            f"delete {subject}",
            "".join(f"--- {drift.title(item)}\n" for item in deleted),
            actions + [AwaitNoPods(item) for item in workloads],
            warnings=[*unlabelled, *warnings],
            previous_state={"objects": found} if journalled else {},
        )


def _nodes_for(world: World, workload: KubeObject, among: Sequence[str] | None) -> list[str] | None:
    """Return the Nodes on which a workload must come up. None means that one pod anywhere is enough."""
    labels = {node["metadata"]["name"]: node["metadata"].get("labels", {}) for node in world.cluster.nodes}
    if among is None:
        # In a rollback, the labels that a DaemonSet selects may come back only in a later step.
        has_place = workload["kind"] != "DaemonSet" or any(
            modes.selects(workload, own) for own in labels.values()
        )
        return None if has_place else []
    return [name for name in among if modes.selects(workload, labels[name])]
