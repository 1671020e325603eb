"""Converting a pod template to the keys of a kernel or a workspace."""

import math
import re
from decimal import Decimal
from typing import Any

from gpuwright.controller.migration import orion, placing
from gpuwright.controller.migration.documents import Fields
from gpuwright.shared import names
from gpuwright.shared.workspaces.pod_keys import is_reserved
from gpuwright.shared.workspaces.users import ORION_GPU

# A template sets these for one pod, but gpuwright's settings apply to all pods.
SITE_LISTS = ("tolerations", "image_pull_secrets")
_LIMITS = {"cpu": "cpu_limit", "memory": "memory_limit"}
_GPUS = {names.GPU_MEM: "gpu_mem", names.WHOLE_GPU: "gpus", names.GPU_PERCENT: "gpu_percent"}


def variables(holder: Fields) -> dict[str, str]:
    found = {}
    for entry in holder.each("env"):
        name = entry.take("name", str)
        if "valueFrom" in entry.rest:
            entry.dismiss(f"{name} has a valueFrom, and only plain values are supported")
        elif is_reserved(name):
            entry.dismiss(f"gpuwright sets {name} itself")
        elif name == "JUPYTER_ENABLE_LAB":
            entry.dismiss(f"{name} is not needed, as the server is always JupyterLab")
        else:
            found[name] = entry.take("value", str)
            if re.search(r"\$[($]", found[name]):
                entry.warn("value", f"$(…) and $$ in {name} are now plain text, and are not expanded.")
    return found


def _memory(amount: str) -> str:
    """Turn a number of bytes into MiB. Kubernetes also prints 1e9, and thousandths of a byte for 1.2Gi."""
    found = re.fullmatch(r"([0-9]{1,20}(?:\.[0-9]{1,9})?(?:[eE]\+?[0-9]{1,2})?)(m?)", amount)
    return f"{math.ceil(Decimal(found[1]) / (1000 if found[2] else 1) / 2**20)}Mi" if found else amount


def _number(text: str) -> int | str:
    return int(text) if text.isascii() and text.isdigit() else text


def _resources(resources: Fields) -> dict[str, Any]:
    limits, requests = resources.part("limits"), resources.part("requests")
    keys: dict[str, Any] = {}
    for resource, key in _GPUS.items():
        limit, request = limits.take(resource, str), requests.take(resource, str)
        if amount := limit or request:
            keys[key] = _number(amount)
    for amounts in (limits, requests):
        amounts.drop(ORION_GPU, "the variables ORION_* say how large the share is")
    for resource, key in _LIMITS.items():
        limit = limits.take(resource, str)
        # If there is no request, Kubernetes uses the limit as the request.
        found = {resource: requests.take(resource, str) or limit, key: limit}
        convert = _memory if resource == "memory" else str
        keys |= {name: convert(amount) for name, amount in found.items() if amount}
    return keys


def _take_label(about: Fields, label: str) -> str:
    """Take a label that belongs to the share out of a template's metadata."""
    labels = about.rest.get("labels")
    if not isinstance(labels, dict) or label not in labels:
        return ""
    about.rest["labels"] = others = dict(labels)
    return str(others.pop(label)).lower()


def pod_keys(template: Fields) -> dict[str, Any]:
    """Return a template's keys. The caller must remove ``node`` and the lists in ``SITE_LISTS``."""
    about, spec = template.part("metadata"), template.part("spec")
    about.rest.pop("creationTimestamp", None)
    count, on_demand = (_take_label(about, label) for label in (names.GPU_COUNT, names.ON_DEMAND_LABEL))
    about.drop("labels", "gpuwright labels its pods itself")
    about.drop("annotations", "it is not supported")
    for key in list(about.rest):
        about.drop(key, "a label directly under metadata never had any effect")
    if (policy := spec.take("restartPolicy", str)) and policy != "Never":
        spec.warn("restartPolicy", f"{policy} is dropped: gpuwright decides that, and a kernel's is Never.")
    spec.drop("schedulerName", "gpuwright chooses the scheduler")
    keys = placing.node_keys(spec)
    keys["tolerations"] = placing.tolerations(spec)
    keys["image_pull_secrets"] = [entry.take("name", str) for entry in spec.each("imagePullSecrets")]
    containers = spec.each("containers")
    for other in containers[1:]:
        other.dismiss("only the first container is used")
    for container in containers[:1]:
        container.rest.pop("name", None)
        if "command" in container.rest:  # It replaced the image's entry point.
            keys["entrypoint"] = False
        for key in ("command", "args"):
            container.drop(key, "gpuwright starts the program itself")
        keys |= {"image": container.take("image", str), **_resources(container.part("resources"))}
        keys["env"] = variables(container)
        keys["gpu_count"] = keys.get("gpu_mem") and _number(count)
        keys["on_demand"] = (keys.get("gpu_mem") and on_demand == "true") or None
        keys |= orion.share_keys(keys["env"], container)
    return {key: value for key, value in keys.items() if value or value is False}
