"""The autoscaler's state and its lease, in one ConfigMap.

Each write carries the resourceVersion that was read. If two autoscalers race, only one records and acts.
"""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field

from pydantic import ValidationError

from gpuwright.controller.autoscale.records import Record
from gpuwright.controller.clients.cluster import Cluster
from gpuwright.shared.errors import GpuwrightError, InputError
from gpuwright.shared.kube.lease import Holder
from gpuwright.shared.kube.objects import KubeObject, metadata

FORMAT = 1
LEASE_SECONDS = 180
NAME, NAMESPACE, COMPONENT = "gpuwright-autoscale", "kube-system", "autoscale"
WHERE = ("configmap", NAME, "--namespace", NAMESPACE)


@dataclass(frozen=True)
class Stored:
    records: Mapping[str, Record] = field(default_factory=dict)
    holder: Holder | None = None
    renewed: float = 0
    version: str | None = None

    def other_holder(self, me: Holder, now: float) -> Holder | None:
        """Return the other autoscaler that holds the lease, or None."""
        held = self.holder and self.holder != me and now < self.renewed + LEASE_SECONDS
        return self.holder if held and self.holder and not self.holder.is_dead() else None


def parse(found: list[KubeObject]) -> Stored:
    if not found:
        return Stored()
    try:
        state = json.loads(found[0]["data"]["state.json"])
        if state["format"] > FORMAT:
            raise InputError(f"A newer gpuwright wrote the ConfigMap {NAMESPACE}/{NAME}. Upgrade gpuwright.")
        records = {name: Record.model_validate(one) for name, one in state["machines"].items()}
        holder = Holder(**state["holder"]) if state["holder"] else None
        return Stored(records, holder, float(state["renewed"]), found[0]["metadata"]["resourceVersion"])
    except (ValueError, TypeError, KeyError, AttributeError, ValidationError):
        raise InputError(
            f"The autoscaler's state is damaged. Run `kubectl delete {' '.join(WHERE)}`. "
            "The state is then rebuilt from the Nodes, and only its timers are lost."
        ) from None


def write(cluster: Cluster, stored: Stored) -> None:
    state = {
        "format": FORMAT,
        "holder": stored.holder and asdict(stored.holder),
        "renewed": stored.renewed,
        "machines": {
            name: fields
            for name, record in stored.records.items()
            if (fields := record.model_dump(exclude_defaults=True))
        },
    }
    own = metadata(NAME, NAMESPACE, component=COMPONENT)
    if stored.version:
        own["resourceVersion"] = stored.version
    wanted = {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": own,
        "data": {"state.json": json.dumps(state)},
    }
    output = cluster.run("replace" if stored.version else "create", "-f", "-", stdin=json.dumps(wanted))
    if output.code != 0:
        raise GpuwrightError(f"Cannot save the state, so no job was started: {output.err.strip()[-400:]}")
