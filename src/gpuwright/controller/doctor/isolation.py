"""The finding that the pod network does not enforce the teams' NetworkPolicies."""

import re

from gpuwright.controller.doctor.model import Finding, Findings
from gpuwright.controller.planning.model import World

# Kubernetes has no way to ask, so this goes by the images that run on the nodes.
_ENFORCERS = re.compile(
    r"calico[/-]node|cilium|anetd|antrea|kube-router|kube-ovn|ovn-kube|weave-npc|kube-network-policies"
    r"|aws-network-policy-agent|azure-npm|hardened-calico"
)


def findings(world: World) -> Findings:
    images = [image for one in world.cluster.daemon_sets if one["pods"] for image in one["images"]]
    if not world.inventory.settings.teams or any(map(_ENFORCERS.search, images)):
        return
    cause = (
        "The pod network is Flannel, which does not enforce NetworkPolicies."
        if any("flannel" in image for image in images)
        else "No DaemonSet runs a program that is known to enforce NetworkPolicies."
    )
    yield Finding(
        "network_policies",
        None,
        "warning",
        f"{cause} Workspaces still ask for their keys and tokens, but any pod can reach a port that a person "
        "opens, and can read the output of other people's kernels.",
        "Install a policy controller, such as kube-network-policies or Calico.",
    )
