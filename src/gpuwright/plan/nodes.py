"""Which Node a host is. Its name in the inventory is no evidence."""

from collections.abc import Sequence

from gpuwright.errors import InputError
from gpuwright.objects.common import KubeObject
from gpuwright.survey import Machine


def node_of(machine: Machine, nodes: Sequence[KubeObject]) -> KubeObject:
    """The one Node that this host is, by the setting or else by the most evidence."""
    by_name = {node["metadata"]["name"]: node for node in nodes}
    if named := machine.settings.node_name:
        if named not in by_name:
            raise InputError(
                f"{machine.name}: gpuwright_node_name is {named}, and the cluster has no such Node."
            )
        return by_name[named]
    scores = {name: _evidence(machine, node) for name, node in by_name.items()}
    best = [name for name, score in scores.items() if score and score == max(scores.values())]
    if len(best) == 1:
        return by_name[best[0]]
    found = (
        f"it could be the Node {' or '.join(best[:4])}" if best else "no Node of this cluster is that machine"
    )
    raise InputError(f"{machine.name}: {found}. Check the inventory, or set gpuwright_node_name for it.")


def _evidence(machine: Machine, node: KubeObject) -> int:
    """Clones share identities and separate clusters reuse addresses, so one sign alone counts for nothing."""
    survey, status = machine.survey, node.get("status", {})
    info = status.get("nodeInfo", {})
    own_name = (survey.kubelet and survey.kubelet.name_override) or survey.hostname
    addresses = {entry["address"] for entry in status.get("addresses", ())}
    same_identity = any(
        mine and mine == theirs.lower()
        for mine, theirs in (
            (survey.machine_id, info.get("machineID", "")),
            (survey.system_uuid, info.get("systemUUID", "")),
        )
    )
    same_address = bool(addresses & set(survey.addresses))
    signs = same_identity + same_address + (own_name.lower() == node["metadata"]["name"])
    return signs if signs > 1 else 0


def name_of(machine: Machine, nodes: Sequence[KubeObject]) -> str:
    return str(node_of(machine, nodes)["metadata"]["name"])
