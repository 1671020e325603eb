"""Converting a pod's node selector, affinity and tolerations to keys and settings."""

from typing import Any

from gpuwright.controller.migration.documents import Fields
from gpuwright.shared import names

# The node labels that a key can stand for. NVIDIA's feature discovery names a model as our label does.
_KEYS = {
    names.MODEL_LABEL: "gpu_model",
    "nvidia.com/gpu.product": "gpu_model",
    "kubernetes.io/hostname": "node",
}
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def node_keys(spec: Fields) -> dict[str, Any]:
    """Return ``gpu_model`` and ``node``, from the node selector, the node affinity and the node name."""
    selector = spec.part("nodeSelector")
    selector.rest.pop(names.SHARE_LABEL, None)
    keys = {key: selector.take(label, str) for label, key in _KEYS.items() if label in selector.rest}
    terms = spec.part("affinity").part("nodeAffinity").part(_REQUIRED).each("nodeSelectorTerms")
    for term in terms:
        if len(terms) > 1:
            term.dismiss("a choice between several kinds of node is not supported")
        for rule in term.each("matchExpressions"):
            label, operator, values = (
                rule.take("key", str),
                rule.take("operator", str),
                rule.take("values", list),
            )
            if label in _KEYS and operator == "In" and len(values) == 1:
                keys[_KEYS[label]] = str(values[0])
            elif label != names.SHARE_LABEL:
                rule.dismiss("only one card model or one node can be required")
    if node := spec.take("nodeName", str):
        keys["node"] = node
    return keys


def tolerations(spec: Fields) -> list[str]:
    """Return the tolerated taints, each as KEY[=VALUE][:EFFECT]."""
    taints = []
    for entry in spec.each("tolerations"):
        key, operator, value, effect = (
            entry.take(name, str) for name in ("key", "operator", "value", "effect")
        )
        if not key:
            entry.dismiss("name each taint in gpuwright_tolerations")
        elif "tolerationSeconds" in entry.rest:
            entry.dismiss("a toleration with a time limit is not supported")
        elif (key, effect) != (names.WHOLE_GPU, "NoSchedule"):  # Our pods always tolerate this taint.
            taints.append(
                key + ("" if operator == "Exists" else f"={value}") + (f":{effect}" if effect else "")
            )
    return taints
