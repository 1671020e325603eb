"""Calls to the cluster. This runs on a control-plane host, or on the controller with a kubeconfig."""

from __future__ import annotations

import json
import os
import shutil

from gpuwright.host import files
from gpuwright.host.system import Failure, Json, run


def call(request: Json) -> Json:
    """Run kubectl once for each of ``calls``, in order."""
    if shutil.which("kubectl") is None:
        raise Failure("kubectl is not installed, and gpuwright needs it to reach the cluster.")
    results, flags = [], request["flags"]
    if "kubeconfigs" in request:
        flags = ["--kubeconfig", first_present(request["kubeconfigs"]), *flags]
    with files.scratch() as cache:  # kubectl would otherwise write under ~/.kube.
        for one in request["calls"]:
            argv = ["kubectl", *flags, "--cache-dir", cache, *one["arguments"]]
            result = run(argv, one["stdin"].encode(), one["timeout"])
            if one["listing"] and result.code == 0:
                result = result._replace(out=json.dumps(_trimmed(json.loads(result.out or "{}"))))
            results.append(result._asdict())
    return {"results": results}


def first_present(paths: list[str]) -> str:
    """Return the first of the files that exists. With none, return the first, for kubectl to report."""
    return max(paths, key=os.path.exists)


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
