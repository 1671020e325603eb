"""Messages for a workspace's owner, in a ConfigMap that the workspace mounts. Each key is a time in ms."""

from datetime import UTC, datetime

from gpuwright.shared.kube.objects import KubeObject

# On the ConfigMap: the name of its workspace.
LABEL = "gpuwright.io/notices"
_KEPT, _LONGEST = 10, 1000


def object_name(workspace: str) -> str:
    return f"notices.{workspace}"


def empty(deployment: KubeObject, workspace: str) -> KubeObject:
    """Return the ConfigMap without any notice. It is deleted with the workspace's Deployment."""
    about = deployment["metadata"]
    owner = {"apiVersion": "apps/v1", "kind": "Deployment", "name": about["name"], "uid": about["uid"]}
    metadata = {"name": object_name(workspace), "namespace": about["namespace"], "ownerReferences": [owner]}
    metadata["labels"] = {LABEL: workspace}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}


def patch(config_map: KubeObject, text: str, when: float) -> KubeObject:
    """Return the merge patch that adds a notice, and drops the oldest."""
    old = sorted(config_map.get("data", {}))[: 1 - _KEPT]
    dated = f"{datetime.fromtimestamp(when, UTC):%Y-%m-%d %H:%M} UTC: {text[:_LONGEST]}"
    return {"data": {**dict.fromkeys(old), str(int(when * 1000)): dated}}


def texts(config_map: KubeObject) -> list[str]:
    """Return the notices, the oldest first."""
    return [text for _, text in sorted(config_map.get("data", {}).items())]
