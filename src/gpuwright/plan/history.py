"""The cluster's journal: for each step of a run, a ConfigMap with what that step found there."""

import copy
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from gpuwright.errors import InputError
from gpuwright.objects.common import KubeObject, metadata
from gpuwright.plan import drift
from gpuwright.plan.model import Change
from gpuwright.survey import ClusterSurvey

FORMAT = 1
_COMPONENT = "journal"


@dataclass(frozen=True)
class ClusterEntry:
    """``found`` merges the ``found`` of the step's changes: by kind of record, then by name."""

    run: str
    step: str
    found: dict[str, dict[str, Any]]
    config_map: KubeObject


def cluster_entry(run: str, changes: Sequence[Change]) -> KubeObject | None:
    """What to store before these changes of one step are made; None if they leave nothing to undo."""
    found: dict[str, dict[str, Any]] = {}
    for change in changes:
        for kind, records in change.found.items():
            found.setdefault(kind, {}).update(records)
    if not found:
        return None
    step = changes[0].step
    name = f"gpuwright-{run}-{step}".lower().replace("_", "-")
    entry = {"format": FORMAT, "run": run, "step": step, "found": found}
    return {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": metadata(name, "kube-system", component=_COMPONENT),
        "data": {"entry.json": json.dumps(entry)},
    }


def cluster_entries(cluster: ClusterSurvey) -> list[ClusterEntry]:
    """Oldest first."""
    entries = []
    for title, item in drift.owned_by(_COMPONENT, cluster.objects).items():
        entry = json.loads(item["data"]["entry.json"])
        if entry["format"] != FORMAT:
            raise InputError(
                f"{title} has format {entry['format']}, from a newer gpuwright. Upgrade gpuwright."
            )
        entries.append(ClusterEntry(entry["run"], entry["step"], entry["found"], drift.reference(item)))
    return sorted(entries, key=lambda entry: entry.run)


def restorable(live: KubeObject | None) -> KubeObject | None:
    """A live object without what the server owns, so that applying it brings it back."""
    if live is None:
        return None
    kept = {key: copy.deepcopy(value) for key, value in live.items() if key not in ("status", "secrets")}
    stamp = drift.stamp_of(live)
    kept["metadata"] = {
        **drift.reference(live)["metadata"],
        "labels": live["metadata"]["labels"],
        **({"annotations": {drift.STAMP: stamp}} if stamp else {}),
    }
    for assigned in ("clusterIP", "clusterIPs"):
        kept.get("spec", {}).pop(assigned, None)
    kept.get("spec", {}).get("template", {}).get("metadata", {}).pop("creationTimestamp", None)
    return kept
