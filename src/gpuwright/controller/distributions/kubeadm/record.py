"""Records the scheduler's patch in kubeadm-config, from which `kubeadm upgrade` rewrites the manifest."""

from gpuwright.controller.distributions.kubeadm import scheduler
from gpuwright.controller.formats.edits import kubeadm
from gpuwright.controller.formats.edits.scheduler import SCHEDULER_CONFIG
from gpuwright.controller.planning import takeover
from gpuwright.controller.planning.model import World
from gpuwright.controller.planning.survey import KUBEADM_CONFIG
from gpuwright.shared.changes import Change, Note, Planned, diff
from gpuwright.shared.kube import drift
from gpuwright.shared.kube.actions import PatchObject
from gpuwright.shared.kube.objects import KubeObject

KEY = "ClusterConfiguration"
# The first scheduler whose configuration version every later one still reads.
_FIRST_RECORDED = (1, 25)


def plan(world: World) -> Planned:
    hosts = [machine for machine in world.machines if machine.target.control_plane]
    edits = [scheduler.edit_for(machine) for machine in hosts]
    config_map = takeover.find(world, KUBEADM_CONFIG)
    if config_map is None or any(edit.config_path != SCHEDULER_CONFIG for edit in edits):
        return  # Not kubeadm's cluster, or the site has a configuration of its own and a way to keep it.
    if min(edit.version for edit in edits) < _FIRST_RECORDED:
        yield Note(
            "Before 1.25, `kubeadm upgrade` drops the scheduler's patch. Run apply after each upgrade."
        )
        return
    text = kubeadm.record(config_map["data"][KEY])
    yield from _rewrite(config_map, text, "record the scheduler's patch with kubeadm", True)


def plan_undo(world: World) -> Planned:
    if config_map := takeover.find(world, KUBEADM_CONFIG):
        text = kubeadm.unrecord(config_map["data"][KEY])
        yield from _rewrite(config_map, text, "take the scheduler's patch out of kubeadm's record", False)


def _rewrite(config_map: KubeObject, text: str, summary: str, journalled: bool) -> Planned:
    if text != config_map["data"][KEY]:
        # With the version, the server refuses the patch if somebody has edited the record meanwhile.
        patch = {
            "metadata": {"resourceVersion": config_map["metadata"]["resourceVersion"]},
            "data": {KEY: text},
        }
        yield Change(
            summary,
            diff(drift.title(config_map), config_map["data"][KEY], text),
            [PatchObject(drift.reference(config_map), patch)],
            previous_state={"kubeadm": {KEY: True}} if journalled else {},
        )
