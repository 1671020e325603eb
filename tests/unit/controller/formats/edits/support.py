import difflib
from pathlib import Path

import yaml
from hypothesis import HealthCheck, settings

from gpuwright.controller.formats.edits.revert import revert

DATA = Path(__file__).parent / "data"

seeded = settings(
    derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)


def changed_lines(before: bytes, after: bytes) -> list[str]:
    diff = difflib.unified_diff(before.decode().splitlines(), after.decode().splitlines(), n=0, lineterm="")
    return [line for line in list(diff)[2:] if not line.startswith("@@")]


def regenerated(manifest: bytes, tag: str) -> bytes:
    """Return a patched manifest as `kubeadm upgrade` writes it from the record."""
    pod = yaml.safe_load(manifest)
    del pod["metadata"]["annotations"]
    container = pod["spec"]["containers"][0]
    container["image"] = f"registry.k8s.io/kube-scheduler:{tag}"
    container["command"][1:] = sorted(container["command"][1:])
    for items in (container["volumeMounts"], pod["spec"]["volumes"]):
        items.sort(key=lambda item: item["name"])
    return yaml.safe_dump(pod).encode()


def reverted(path: str, before: bytes | None, after: bytes, current: bytes) -> bytes | None:
    """Return the reverted file, after checking that a second run changes nothing."""
    once = revert(path, before, after, current)
    assert revert(path, before, after, once) == once
    return once
