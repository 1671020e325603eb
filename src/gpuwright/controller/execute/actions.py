"""Carries out one action of a plan, on a host or in the cluster."""

import dataclasses
import json
import re
from collections.abc import Callable
from pathlib import Path

from gpuwright.controller.clients import images
from gpuwright.controller.clients.cluster import Cluster
from gpuwright.controller.clients.remote import Json, Remote
from gpuwright.controller.config.settings import Settings
from gpuwright.controller.execute import deliver, driver_actions, joining, rollout, signing_keys
from gpuwright.controller.execute.fleet import Fleet
from gpuwright.controller.planning import bundle_actions, harm, model, modes
from gpuwright.controller.planning.model import FileEdit, SigningKey
from gpuwright.controller.planning.packages import pins
from gpuwright.controller.planning.survey import Machine
from gpuwright.controller.steps.driver.order import DriverAction
from gpuwright.host import files
from gpuwright.shared import names
from gpuwright.shared.changes import Action, Change
from gpuwright.shared.errors import GpuwrightError
from gpuwright.shared.kube import drift
from gpuwright.shared.kube.objects import COMPONENT_LABEL, KubeObject
from gpuwright.shared.polling import poll
from gpuwright.shared.workspaces import actions as shared_actions

# What Kubernetes itself puts into every namespace.
_DEFAULT_OBJECTS = re.compile(
    r"serviceaccount/default|configmap/kube-root-ca\.crt|secret/default-token-\w+|event(\.events\.k8s\.io)?/.*"
)


def on_host(fleet: Fleet, name: str, change: Change, action: Action) -> None:
    remote = fleet.remote(name)
    settings = fleet.inventory.targets[name].settings
    about = {"run": fleet.run, "step": change.step, "summary": change.summary}
    match action:
        case model.GuardedEdit():
            edits = [_file(remote, edit) for edit in action.files]
            remote.call("change", {**about, "files": edits, "daemon": action.daemon, "undoes": action.undoes})
        case model.Record():
            remote.call("record", {**about, **action.fields})
        case model.Recover():
            remote.call("recover", {})
        case model.ForgetJournal():
            remote.call("forget", {})
        case model.RequireMountGrants():
            fleet.forget(name)
            _require_mount_grants(fleet.machine(name), action)
        case model.DeleteLimits():
            remote.call("delete_limits", {})
        case model.RefreshSource():
            remote.call("refresh", {"source": action.source, "packages": action.packages})
        case model.InstallPackages():
            manager = fleet.machine(name).manager
            remote.install(pins(action.packages, manager), manager)
        case model.PurgePackages():
            remote.call("check_purge", {"packages": action.names, "runtime": action.includes_runtime})
            remote.shell.purge(action.names, fleet.machine(name).manager)
        case model.LoadImage():
            archive = images.write_archive(build(settings, action.architecture), action.reference)
            path = remote.call("inbox", {})["path"]
            remote.shell.upload(archive, path)
            remote.call(
                "load_image", {"path": path, "reference": action.reference, "runtime": action.runtime}
            )
        case model.UnloadImages():
            remote.call("unload_images", dataclasses.asdict(action))
        case bundle_actions.InstallBundled():
            deliver.install(remote, fleet.machine(name), action)
        case bundle_actions.LoadBundled():
            deliver.load(remote, settings, action)
        case model.RefreshSources():
            joining.refresh_sources(remote, action)
        case model.PrepareKernel():
            remote.call("prepare_kernel", dataclasses.asdict(action))
        case model.EnterCluster():
            joining.enter(fleet, name, action)
        case _ if isinstance(action, DriverAction):
            driver_actions.carry_out(fleet, name, action)
        case _:
            raise TypeError(f"{action} is not for a host")


def on_cluster(fleet: Fleet, action: Action, tell: Callable[[str], object] = lambda text: None) -> None:
    """Carry out one action in the cluster. ``tell`` receives notes for the operator that are not errors."""
    settings = fleet.inventory.settings
    cluster, timeout = fleet.required_cluster(), settings.pod_timeout
    match action:
        case model.PushImage():
            built = [build(settings, one) for one in action.architectures]
            images.push_image(built, action.reference, settings.registry_proxy)
        case bundle_actions.PushBundled():
            deliver.push(settings, action)
        case model.AwaitPods():
            rollout.wait(cluster, action, timeout)
        case model.AwaitNodes():
            joining.await_nodes(cluster, action, timeout)
        case model.DropCapacity():
            _drop_capacity(cluster, action)
        case model.RequireIdle():
            _require_idle(cluster, action)
        case model.ReleaseNamespace():
            _release_namespace(cluster, action.namespace)
        case _:
            shared_actions.carry_out(cluster, action, timeout, tell)


def build(settings: Settings, architecture: str) -> images.BuiltImage:
    wheelhouse = Path(settings.wheelhouse).expanduser() if settings.wheelhouse else None
    return images.build_image(settings.base_image, architecture, wheelhouse=wheelhouse, route=settings.route)


def _file(remote: Remote, edit: FileEdit) -> Json:
    content = signing_keys.for_host(remote, edit.after) if isinstance(edit.after, SigningKey) else edit.after
    return {
        "path": edit.path,
        "expect": files.digest(edit.before),
        "content": files.encode(content),
        "mode": edit.mode,
        "prune": edit.prune,
    }


def _require_mount_grants(machine: Machine, action: model.RequireMountGrants) -> None:
    """Look again, because the plan assumed a device plugin that was not rolled out yet."""
    found = {
        one.name
        for one in machine.survey.containers
        if one.needs_variable
        and (one.name.startswith(tuple(action.plugins)) or (action.pods and one.old_grant))
    }
    if found:
        raise GpuwrightError(
            f"{machine.name}: these still get their cards by NVIDIA_VISIBLE_DEVICES, and would lose them: "
            f"{harm.listed(sorted(found))}. Run apply again, with the step device_plugin."
        )


def _drop_capacity(cluster: Cluster, action: model.DropCapacity) -> None:
    """Remove resources from a Node's status. Replace the status, as kubectl before 1.24 cannot patch it."""
    path = f"/api/v1/nodes/{action.node}/status"

    def attempt() -> bool | None:
        node = json.loads(cluster.must("get", "--raw", path))
        for amounts in ("capacity", "allocatable"):
            for resource in action.resources:
                node["status"][amounts].pop(resource, None)
        return cluster.run("replace", "--raw", path, "-f", "-", stdin=json.dumps(node)).code == 0 or None

    if not poll(attempt, 20):
        raise GpuwrightError(f"Cannot remove {', '.join(action.resources)} from the Node {action.node}.")


def _require_idle(cluster: Cluster, action: model.RequireIdle) -> None:
    """Raise GpuwrightError if pods on the node hold the resources, after applying the fallback patch."""
    if found := modes.holders(cluster.nodes_and_pods()[1], action.resources, action.node):
        cluster.patch(action.otherwise.target, action.otherwise.patch)
        raise GpuwrightError(modes.busy_message(action.node, found))


def _release_namespace(cluster: Cluster, namespace: KubeObject) -> None:
    """Delete the namespace if it is certainly empty. Otherwise only remove our labels from it.

    Deleting a namespace also deletes the volume claims in it.
    """
    name = namespace["metadata"]["name"]
    kinds = cluster.run("api-resources", "--namespaced", "--verbs=list", "-o", "name")
    listing = cluster.run("get", ",".join(kinds.out.split()), "--namespace", name, "-o", "name")
    contents = [line for line in listing.out.split() if not _DEFAULT_OBJECTS.fullmatch(line)]
    if kinds.code == 0 and listing.code == 0 and not contents:
        cluster.delete([drift.reference(namespace)])
    else:
        cluster.patch(
            namespace, {"metadata": {"labels": dict.fromkeys((names.OWNER_LABEL, COMPONENT_LABEL))}}
        )
