"""Calls to the cluster. This runs on a control-plane host, or on the controller with a kubeconfig."""

from __future__ import annotations

import json
import shutil

from gpuwright.host import files, kubeadm, rancher
from gpuwright.host.system import Failure, Json, run


def as_admin() -> list[str]:
    """Return the command that runs kubectl on a control plane. Its last word is the kubeconfig."""
    if service := rancher.find():
        return [*service.client("kubectl"), "--kubeconfig", service.kubeconfig]
    return ["kubectl", "--kubeconfig", kubeadm.ADMIN]


def call(request: Json) -> Json:
    """Run kubectl once for each of ``calls``, in order."""
    results, command = [], as_admin() if request.get("admin") else ["kubectl"]
    if shutil.which(command[0]) is None:
        raise Failure("kubectl is not installed, and gpuwright needs it to reach the cluster.")
    with files.scratch() as cache:  # kubectl would otherwise write under ~/.kube.
        for one in request["calls"]:
            argv = [*command, *request["flags"], "--cache-dir", cache, *one["arguments"]]
            result = run(argv, one["stdin"].encode(), one["timeout"])
            if one["listing"] and result.code == 0:
                result = result._replace(out=json.dumps(_trimmed(json.loads(result.out or "{}"))))
            results.append(result._asdict())
    return {"results": results}


def _trimmed(listing: Json) -> list[Json]:
    """The listed objects without their bulk, and without the values of Secrets."""
    items: list[Json] = listing.get("items", [listing] if listing else [])
    for item in items:
        item["metadata"].pop("managedFields", None)
        item["metadata"].get("annotations", {}).pop("kubectl.kubernetes.io/last-applied-configuration", None)
        if item["kind"] == "Node":
            item.get("status", {}).pop("images", None)
        if item["kind"] == "Secret":
            item["data"] = dict.fromkeys(item.get("data", {}), "")
    return items
