"""The undo of the `cluster` step. It leaves the cluster in place, and tells the operator so."""

from gpuwright.controller.planning.model import Record
from gpuwright.controller.planning.survey import Machine
from gpuwright.controller.planning.undo_files import numbers
from gpuwright.controller.planning.undo_scope import Scope
from gpuwright.shared.changes import Change, Note, Planned

_STAYS = (
    "The cluster stays, and so do this host's containerd, kubelet, repository and kernel settings: "
    "gpuwright never resets a node. `kubeadm reset` does."
)


def plan(scope: Scope, machine: Machine) -> Planned:
    if entries := scope.on_host(machine, "cluster"):
        yield Change(
            "leave the cluster in place", "", [Record({"undoes": numbers(entries)})], warnings=[_STAYS]
        )
    elif scope.everything and machine.settings.cluster and machine.survey.membership.joined:
        yield Note(_STAYS)
