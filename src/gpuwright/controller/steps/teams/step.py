"""Gives each team its namespace, quota and data, and runs the queue."""

from collections.abc import Sequence

from gpuwright.controller.config.settings import Settings
from gpuwright.controller.planning import harm, own_image, single_service
from gpuwright.controller.planning.component import Component
from gpuwright.controller.planning.model import World
from gpuwright.controller.planning.step import RenderInput, StepDoc
from gpuwright.controller.planning.undo_scope import Scope
from gpuwright.controller.planning.workspace_defaults import defaults_of
from gpuwright.controller.steps.teams import queue_objects, storage
from gpuwright.shared import names
from gpuwright.shared.changes import Change, Disruption, Note, Planned
from gpuwright.shared.errors import InputError, some
from gpuwright.shared.kube import drift
from gpuwright.shared.kube.actions import DeleteObjects
from gpuwright.shared.kube.objects import KubeObject, metadata
from gpuwright.shared.kube.pod_facts import claims_of, labels_of, name_of
from gpuwright.shared.teams.jobs import is_finished
from gpuwright.shared.teams.ownership import namespace_of
from gpuwright.shared.workspaces import data, gateway
from gpuwright.shared.workspaces.defaults import WorkspaceDefaults
from gpuwright.shared.workspaces.planning import plan_namespace
from gpuwright.shared.workspaces.workspace_pod import LOGIN_PORT

# The first release in which a Job can tell an eviction from a failure.
_OLDEST_MINOR = 26


def _spaces(settings: Settings) -> list[WorkspaceDefaults]:
    """Return the settings for each namespace that has a team or a dataset."""
    defaults = defaults_of(settings)
    spaces = {*map(namespace_of, settings.teams), *([defaults.namespace] if data.mounts(defaults) else ())}
    return [defaults.in_namespace(space) for space in sorted(spaces)]


def _policy(namespace: str) -> KubeObject:
    """Shut people's pods, but for the port that asks for a login. Each workspace lets its owner in."""
    owned = {"matchExpressions": [{"key": names.USER, "operator": "Exists"}]}
    logins = {"ports": [{"port": LOGIN_PORT, "protocol": "TCP"}]}
    return {
        "apiVersion": "networking.k8s.io/v1",
        "kind": "NetworkPolicy",
        "metadata": metadata(names.TEAMS, namespace, component=queue_objects.STEP),
        "spec": {"podSelector": owned, "policyTypes": ["Ingress"], "ingress": [logins]},
    }


class Teams(Component):
    name = queue_objects.STEP
    title = "the teams and their queue"
    kinds = ("NetworkPolicy", "PersistentVolume", "PersistentVolumeClaim")

    def build(self, given: RenderInput) -> list[KubeObject]:
        objects = []
        for space in _spaces(given.settings):
            objects += data.folder_objects(space, self.name)
            if space.team:
                objects += [*queue_objects.rights_in(space.namespace), _policy(space.namespace)]
        if given.settings.teams:
            objects += queue_objects.queue_objects(defaults_of(given.settings))
        return objects

    def render(self, given: RenderInput) -> list[KubeObject]:
        return [
            *(gateway.namespace(one) for one in _spaces(given.settings) if one.team),
            *self.objects(given),
        ]

    def plan(self, world: World) -> Planned:
        settings = world.inventory.settings
        if not world.inventory.covers_cluster:
            return
        if settings.teams:
            _require_version(world)
            own_image.refuse_partial_upgrade(world, self.live(world).values(), list(world.inventory.targets))
            yield from single_service.plan_volume(world, names.QUEUE, "usage and job logs", "20Gi")
        members = {member for team in settings.teams.values() for member in team.members}
        if strangers := sorted(settings.people.keys() - members):
            yield Note(f"In gpuwright_people, but in no team, and so without access: {some(strangers)}.")
        for space in _spaces(settings):
            yield from plan_namespace(space, world.cluster.namespaces)
            yield from storage.plan_folders(world, space)
        yield from self.converge(world)

    def warnings(self, world: World, wanted: Sequence[KubeObject]) -> list[str]:
        settings, live = world.inventory.settings, self.live(world)
        new = [item for item in wanted if drift.title(item) not in live]
        gpu_nodes = sum(target.gpu is not False for target in world.inventory.entries.values())
        said = []
        if gpu_nodes > 1 and any(
            "/_team" in item.get("spec", {}).get("hostPath", {}).get("path", "") for item in new
        ):
            said.append(
                f"With no shared storage, each node has its own {data.TEAM_FOLDER}. To have one "
                "for all nodes, "
                "give the team a `folder`, or set gpuwright_home_shared."
            )
        if settings.image_pull_secrets and any(item["kind"] == "Role" for item in new):
            said.append(
                "Each team's namespace needs its own copy of the Secrets in gpuwright_image_pull_secrets."
            )
        return said

    def in_use(self, world: World, item: KubeObject) -> bool:
        claim = item["spec"].get("claimRef") if item["kind"] == "PersistentVolume" else item["metadata"]
        if not (claim and item["kind"].startswith("PersistentVolume")):
            return False
        users = [
            *world.pods(),
            *(job["spec"]["template"] | {"metadata": job["metadata"]} for job in _open(world)),
        ]
        return any(
            pod["metadata"]["namespace"] == claim["namespace"] and claim["name"] in claims_of(pod)
            for pod in users
        )

    def describe_deletion(self, workloads: Sequence[KubeObject]) -> tuple[str, list[str]]:
        return self.title, [
            "No waiting job starts any more. The homes, the teams' folders and the usage history stay."
        ]

    def restore(self, scope: Scope, world: World) -> Planned:
        """`remove` deletes the jobs too, since they need our image and our device plugin."""
        if scope.everything and self.live(world) and (jobs := world.jobs()):
            unfinished = [name_of(job) for job in _open(world)]
            yield Change(
                f"delete the queue's {len(jobs)} job(s)",
                "".join(f"--- {drift.title(job)}\n" for job in jobs),
                [DeleteObjects([drift.reference(job) for job in jobs])],
                Disruption.RESTART if unfinished else Disruption.NONE,
                [f"These have not finished: {harm.listed(unfinished)}."] if unfinished else [],
            )
        yield from super().restore(scope, world)


def _open(world: World) -> list[KubeObject]:
    return [job for job in world.jobs() if not is_finished(job)]


def _require_version(world: World) -> None:
    """A kubelet is never newer than the API server, and it is the kubelet that marks some evictions."""
    for node in (one for one in world.cluster.nodes if names.MODEL_LABEL in labels_of(one)):
        version = node["status"]["nodeInfo"].get("kubeletVersion", "")
        if version.startswith("v1.") and int(version.split(".")[1]) < _OLDEST_MINOR:
            raise InputError(
                f"gpuwright_teams needs Kubernetes 1.{_OLDEST_MINOR} or later, and "
                f"{name_of(node)} has {version}."
            )


TEAMS = Teams().step(
    StepDoc(
        "Set up the teams and their queue",
        touches=[
            "For each team, the namespace `team-NAME` with its NetworkPolicy and the volumes of its data",
            f"The ConfigMap `{names.TEAMS}` and the Deployment `{names.QUEUE}` in `kube-system`, with its "
            "account, roles and volume",
        ],
        disruption="An update restarts the queue. Running jobs go on, and no job starts meanwhile. A lower "
        "quota stops nothing that runs.",
        undo="The objects are restored or deleted, and `remove` deletes the jobs. Homes, teams' folders "
        "and the usage history stay, and so does a namespace that is not empty.",
    ),
    render_note=lambda settings: (
        f"The queue also needs the claim kube-system/{names.QUEUE}." * bool(settings.teams)
    ),
    checks=("queue",),
)
