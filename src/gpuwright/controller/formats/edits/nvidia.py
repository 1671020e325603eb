"""What Docker's and containerd's editors have in common."""

from collections.abc import Iterable

RUNTIME = "nvidia"
BINARY = "/usr/bin/nvidia-container-runtime"

REPLACE_DEFAULT = (
    "Set gpuwright_replace_default_runtime to make nvidia the default in its place; "
    "containers that rely on the old default must then name it."
)


def missing_mirrors(wanted: Iterable[str], present: Iterable[object]) -> list[str]:
    """Return the wanted mirrors that are not present, without duplicates. A trailing slash is ignored."""
    seen = {str(mirror).rstrip("/") for mirror in present}
    missing = []
    for mirror in wanted:
        if mirror.rstrip("/") not in seen:
            seen.add(mirror.rstrip("/"))
            missing.append(mirror)
    return missing
