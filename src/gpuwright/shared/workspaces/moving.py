"""Moves a home that is a folder to another node. The old files go only after the copy has been checked."""

import secrets
from collections.abc import Callable

from gpuwright.shared import guest, names
from gpuwright.shared.errors import GpuwrightError, InputError
from gpuwright.shared.kube import drift, pods
from gpuwright.shared.kube.client import KubeClient
from gpuwright.shared.kube.objects import KubeObject
from gpuwright.shared.workspaces import helpers, homes, placing
from gpuwright.shared.workspaces.blueprint import HOME, Blueprint
from gpuwright.shared.workspaces.home_state import node_of


class Move:
    """Once the copy is checked, a ConfigMap records the move, so that the same command can finish it."""

    def __init__(self, cluster: KubeClient, blueprint: Blueprint, target: str) -> None:
        self._cluster, self._blueprint, self._target = cluster, blueprint, target
        self._name, self._settings = blueprint.name, blueprint.settings
        self._record = homes.move_record(self._settings, self._name)

    def check(self) -> dict[str, str]:
        """Return the move's ``from``, ``to``, ``path`` and ``size``. Raise InputError if it is impossible."""
        name, target, about = self._name, self._target, self._record["metadata"]
        for record in self._cluster.find("configmaps", about["name"], about["namespace"]):
            if record["data"]["to"] != target:
                raise homes.unfinished_move(name, record)
            return {**record["data"], "copied": "true"}
        volume = homes.survey(self._cluster, self._settings).folder(name)
        if volume is None:
            raise InputError(f"The home of {name} is on a storage class, and not a folder that can be moved.")
        source, nodes = str(node_of(volume)), self._cluster.find("nodes")
        if source == target:
            raise InputError(f"The home of {name} is on {target} already.")
        ready = {node["metadata"]["name"] for node in nodes if pods.is_ready(node)}
        for node in sorted({source, target} - ready):
            raise InputError(f"The home of {name} cannot be moved: there is no ready Node {node}.")
        if self._blueprint.spec.node not in (None, target):
            raise InputError(
                f"{name} is set to run only on {self._blueprint.spec.node}. Remove its `node` first."
            )
        try:
            placing.best_node(self._blueprint, nodes, (), target)
        except InputError:
            raise InputError(f"{target} cannot offer what the workspace {name} asks for.") from None
        spec = volume["spec"]
        return {
            "from": source,
            "to": target,
            "path": spec["hostPath"]["path"],
            "size": spec["capacity"]["storage"],
        }

    def run(self, renew: Callable[[], None]) -> None:
        """Move the home of a workspace that is stopped. ``renew`` keeps the workspace's Lease."""
        move = self.check()
        if not move.pop("copied", None):
            self._copy(move, renew)
            homes.require_unused(self._cluster, self._settings, self._name)
            self._cluster.create({**self._record, "data": {"format": "1", **move}})
        known = homes.survey(self._cluster, self._settings)
        claim, volume = known.claim(self._name), known.folder(self._name)
        if not (claim and node_of(volume) == self._target):
            # A volume's node cannot be changed.
            self._cluster.delete([drift.reference(item) for item in (claim, volume) if item])
            [node] = self._cluster.find("nodes", self._target)
            for item in homes.folder_objects(self._blueprint, node, move["path"], move["size"]):
                self._cluster.create(item)
        renew()
        try:
            self._helper("wipe", move["from"], move["path"]).run(
                ["wipe", HOME],
                f"the old folder on {move['from']} is being emptied",
                self._settings.pod_timeout,
            )
        except GpuwrightError as error:
            raise GpuwrightError(
                f"The home of {self._name} is on {self._target} now, but its old files are still on "
                f"{move['from']}: {error}. Run the same command again."
            ) from None
        self._cluster.delete([self._record])

    def _copy(self, move: dict[str, str], renew: Callable[[], None]) -> None:
        token, (parent, _, folder) = secrets.token_urlsafe(32), move["path"].rpartition("/")
        source, target = (
            self._helper("serve", move["from"], move["path"]),
            self._helper("fetch", move["to"], parent),
        )
        try:
            with source.serving(["serve-home", HOME], guest.TRANSFER_PORT, token) as pod:
                arguments = ["fetch-home", pod["status"]["podIP"], f"{HOME}/{folder}"]
                doing = f"the files are being copied to {move['to']} and compared"
                target.run(arguments, doing, helpers.LONGEST_SECONDS, token, renew)
        except GpuwrightError as error:
            raise GpuwrightError(
                f"The home of {self._name} was not moved, and is unchanged: {error}."
            ) from None

    def _helper(self, purpose: str, node: str, path: str) -> helpers.Helper:
        """Return a helper in kube-system, since the workspace's own namespace forbids a node's folders."""
        pod = helpers.reference(f"{names.OWNER}-{purpose}", self._name, "kube-system")
        volume: KubeObject = {"hostPath": {"path": path, "type": "DirectoryOrCreate"}}
        return helpers.Helper(self._cluster, self._settings, pod, volume, node)
