"""Claims, and volumes that are a folder on one node."""

from gpuwright.shared.kube.objects import KubeObject

HOSTNAME = "kubernetes.io/hostname"


def claim(metadata: KubeObject, size: str, mode: str, **source: str) -> KubeObject:
    spec = {"accessModes": [mode], "resources": {"requests": {"storage": size}}, **source}
    return {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": spec}


def folder(metadata: KubeObject, for_claim: KubeObject, node: KubeObject, path: str) -> KubeObject:
    """Return a volume that is reserved for a claim. Kubernetes never deletes its files."""
    there = {"key": HOSTNAME, "operator": "In", "values": [node["metadata"]["labels"][HOSTNAME]]}
    spec = {
        "capacity": for_claim["spec"]["resources"]["requests"],
        "accessModes": for_claim["spec"]["accessModes"],
        "persistentVolumeReclaimPolicy": "Retain",
        "claimRef": {key: for_claim["metadata"][key] for key in ("namespace", "name")},
        "hostPath": {"path": path, "type": "DirectoryOrCreate"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [there]}]}},
    }
    return {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": metadata, "spec": spec}


def by_claim(name: str) -> KubeObject:
    """Return the source of a pod's volume."""
    return {"persistentVolumeClaim": {"claimName": name}}
