"""Checks a request against its quotas before anything is made. The extender has the last word."""

from collections.abc import Sequence

from gpuwright.shared.errors import GpuwrightError
from gpuwright.shared.gpu.ledger import Ledger
from gpuwright.shared.gpu.sizes import Size
from gpuwright.shared.kube.objects import KubeObject
from gpuwright.shared.teams.quota import Asker, Quotas, mib_of
from gpuwright.shared.workspaces import users
from gpuwright.shared.workspaces.blueprint import Blueprint


class OverQuotaError(GpuwrightError):
    """A team or a person holds too much for one more request."""


def refusal(
    blueprint: Blueprint, nodes: Sequence[KubeObject], pods: Sequence[KubeObject], borrowed: bool = False
) -> str:
    """Say why the blueprint's GPU would be over a quota beside these pods on any node, or return ""."""
    settings, keys = blueprint.settings, blueprint.gpu_user
    ledger = Ledger.of(nodes, pods)
    if keys.gpus:
        size = Size(0, cards=keys.gpus, whole=True)
        mib = min(filter(None, (mib_of(size, ledger.supply(node)) for node in ledger.nodes())), default=0)
    else:
        mib = users.wish(keys).units(settings) * settings.share_unit_mib
    asker = Asker(settings.namespace, blueprint.spec.user or "", borrowed)
    return Quotas(ledger, settings.rules()).refusal(asker, mib)


def require_room(blueprint: Blueprint, nodes: Sequence[KubeObject], pods: Sequence[KubeObject]) -> None:
    """Raise OverQuotaError if the workspace may not start now. A notebook's server holds no GPU itself."""
    if reason := refusal(blueprint, nodes, () if blueprint.kind.has_kernels else pods):
        raise OverQuotaError(f"{blueprint.title} would be {reason}. Nothing was changed.")
