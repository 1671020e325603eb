"""Taints that keep users' pods off a Node. Test pods tolerate them, so the other checks do not notice."""

from gpuwright.shared.kube import matching
from gpuwright.shared.kube.objects import KubeObject


def untolerated(node: KubeObject, placing: KubeObject) -> list[str]:
    """Return the site's taints that a pod with this ``placing`` does not tolerate, in kubectl's format."""
    return [
        f"{taint['key']}{'=' + taint['value'] if taint.get('value') else ''}:{taint['effect']}"
        for taint in matching.lasting_taints(node)
        if not matching.tolerates({"spec": placing}, taint)
    ]
