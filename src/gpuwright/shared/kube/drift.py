"""Comparing the objects that a step wants with those in the cluster."""

import copy
import hashlib
import json
from collections.abc import Sequence
from typing import Any

import yaml

from gpuwright.shared.changes import diff
from gpuwright.shared.kube.objects import COMPONENT_LABEL, KubeObject

# A digest of what we last applied. It shows a field that we no longer want, which a subset test cannot.
STAMP = "gpuwright.io/digest"


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def stamped(wanted: KubeObject) -> KubeObject:
    """Return a copy with a digest on the object, and one on its pod template to identify its new pods."""
    result = copy.deepcopy(wanted)
    for part in filter(None, (result.get("spec", {}).get("template"), result)):
        value = digest(part)
        part["metadata"].setdefault("annotations", {})[STAMP] = value
    return result


def stamp_of(part: KubeObject) -> str | None:
    stamp: str | None = part["metadata"].get("annotations", {}).get(STAMP)
    return stamp


def title(item: KubeObject) -> str:
    return "/".join(filter(None, (item["kind"], item["metadata"].get("namespace"), item["metadata"]["name"])))


def reference(item: KubeObject) -> KubeObject:
    """Return only the fields that identify an object."""
    metadata = {key: item["metadata"][key] for key in ("name", "namespace") if key in item["metadata"]}
    return {"apiVersion": item["apiVersion"], "kind": item["kind"], "metadata": metadata}


def owned_by(step: str, live: Sequence[KubeObject]) -> dict[str, KubeObject]:
    return {title(item): item for item in live if item["metadata"]["labels"].get(COMPONENT_LABEL) == step}


def our_part(live: Any, wanted: Any) -> Any:
    """Return the live value without the fields that the server and others have added to ours."""
    if isinstance(live, dict) and isinstance(wanted, dict):
        return {key: our_part(live[key], value) for key, value in wanted.items() if key in live}
    if not (isinstance(live, list) and isinstance(wanted, list)):
        return live
    if wanted and all(isinstance(item, dict) and "name" in item and "kind" not in item for item in wanted):
        # Containers, variables, volumes and ports merge by name, so another manager's items would stay.
        by_name = {item.get("name"): item for item in live}
        return [our_part(by_name[item["name"]], item) for item in wanted if item["name"] in by_name]
    return [our_part(item, ours) for item, ours in zip(live, wanted, strict=False)] + live[len(wanted) :]


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _represent_text(dumper: yaml.SafeDumper, text: str) -> yaml.ScalarNode:
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style="|" if "\n" in text else None)


_Dumper.add_representer(str, _represent_text)


def as_yaml(item: KubeObject) -> str:
    return yaml.dump(item, Dumper=_Dumper, sort_keys=False, width=120)


def object_diff(wanted: KubeObject, live: KubeObject | None) -> str:
    """Return the diff from the live object to the wanted one, or "" if they agree."""
    present = None if live is None else our_part(live, wanted)
    if present == wanted:
        return ""
    return diff(title(wanted), present and as_yaml(present), as_yaml(wanted))


def restorable(live: KubeObject | None) -> KubeObject | None:
    """Return a live object without the fields that the server owns, so that applying it restores it."""
    if live is None:
        return None
    kept = {key: copy.deepcopy(value) for key, value in live.items() if key not in ("status", "secrets")}
    stamp = stamp_of(live)
    kept["metadata"] = {
        **reference(live)["metadata"],
        "labels": live["metadata"]["labels"],
        **({"annotations": {STAMP: stamp}} if stamp else {}),
    }
    for assigned in ("clusterIP", "clusterIPs", "claimRef"):
        kept.get("spec", {}).pop(assigned, None)
    kept.get("spec", {}).get("template", {}).get("metadata", {}).pop("creationTimestamp", None)
    return kept


def pods_differ(wanted: KubeObject, live: KubeObject) -> bool:
    template = wanted["spec"]["template"]
    return bool(our_part(live["spec"]["template"], template) != template)
