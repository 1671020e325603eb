"""The gateway's calls to the API server, all in its own namespace."""

from __future__ import annotations

import json
import os
from typing import Any

from kubernetes import client, config

# On each kernel's pod: the UID of its gateway's pod.
GATEWAY_LABEL = "gpuwright.io/gateway"

config.load_incluster_config()


class Refused(Exception):
    """The API server did not create an object. The text is its reason, such as a full quota."""


def pods(selector: str) -> list[Any]:
    found = client.CoreV1Api().list_namespaced_pod(os.environ["EG_NAMESPACE"], label_selector=selector)
    return list(found.items)


def delete_pod(name: str, **options: Any) -> None:
    try:
        client.CoreV1Api().delete_namespaced_pod(name, os.environ["EG_NAMESPACE"], **options)
    except client.ApiException as error:
        if error.status != 404:
            raise


def create(kind: str, metadata: dict[str, Any], owner: tuple[str, str], **fields: Any) -> str:
    """Create a Pod or a Secret, and return its UID. It goes with ``owner``, a pod's name and UID."""
    reference = {"apiVersion": "v1", "kind": "Pod", "name": owner[0], "uid": owner[1]}
    item = {"apiVersion": "v1", "kind": kind, "metadata": {**metadata, "ownerReferences": [reference]}}
    call = getattr(client.CoreV1Api(), f"create_namespaced_{kind.lower()}")
    try:
        return str(call(os.environ["EG_NAMESPACE"], item | fields).metadata.uid)
    except client.ApiException as error:
        try:
            reason = json.loads(error.body)["message"]
        except (KeyError, TypeError, ValueError):  # A proxy answered, and not the API server.
            reason = f"{error.status} {error.reason}"
        raise Refused(reason) from None
