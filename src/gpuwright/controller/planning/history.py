"""The cluster's journal: one ConfigMap for each step of a run, with the state before that step."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from gpuwright.controller.planning.survey import ClusterSurvey
from gpuwright.shared.changes import Change
from gpuwright.shared.errors import InputError
from gpuwright.shared.kube import drift
from gpuwright.shared.kube.objects import KubeObject, metadata

FORMAT = 1
_COMPONENT = "journal"


@dataclass(frozen=True)
class ClusterEntry:
    """One step of one run. ``found`` merges its changes' ``previous_state``, by kind and then by name."""

    run: str
    step: str
    found: dict[str, dict[str, Any]]
    config_map: KubeObject


def cluster_entry(run: str, changes: Sequence[Change]) -> KubeObject | None:
    """Return the ConfigMap to store before a step's changes are made, or None if nothing needs undoing."""
    found: dict[str, dict[str, Any]] = {}
    for change in changes:
        for kind, records in change.previous_state.items():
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
    """Return the journal's entries, oldest first."""
    entries = []
    for title, item in drift.owned_by(_COMPONENT, cluster.objects).items():
        entry = json.loads(item["data"]["entry.json"])
        if entry["format"] != FORMAT:
            raise InputError(
                f"{title} has format {entry['format']}, from a newer gpuwright. Upgrade gpuwright."
            )
        entries.append(ClusterEntry(entry["run"], entry["step"], entry["found"], drift.reference(item)))
    return sorted(entries, key=lambda entry: entry.run)
