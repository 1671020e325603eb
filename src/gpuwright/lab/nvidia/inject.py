"""Add the cards that a container asks for to its OCI configuration: inject.py BUNDLE [LOG].

This file ships in the simulated toolkit, so it imports only the standard library.
"""

import json
import os
import sys
from collections.abc import Mapping, Sequence
from typing import Any

STATE = "/var/lib/nvidia-simulated"
SMI = "/usr/bin/nvidia-smi"
LIBCUDA = f"/usr/lib/{os.uname().machine}-linux-gnu/libcuda.so.1"
LIBNVML = LIBCUDA.replace("libcuda", "libnvidia-ml")
# A mount of /dev/null in this folder asks for the card that it is named after.
REQUESTS = "/var/run/nvidia-container-devices"
# By driver capability.
MOUNTS = {"utility": (SMI, LIBNVML, "/usr/lib/nvidia-simulated", STATE), "compute": (LIBCUDA, STATE)}
CONTROL_NODES = ("/dev/nvidiactl", "/dev/nvidia-uvm", "/dev/nvidia-uvm-tools")
CONFIG = "/etc/nvidia-container-runtime/config.toml"
_FATAL = {
    "no-driver": "nvml error: driver not loaded",
    "no-library": "load library failed: libnvidia-ml.so.1: cannot open shared object file: "
    "no such file or directory",
    "mismatch": "nvml error: driver/library version mismatch",
    "hang": "driver rpc error: timed out",
}


class RefusedError(Exception):
    """The container cannot start."""


def inject(
    config: dict[str, Any],
    uuids: list[str],
    fault: str,
    control_nodes: Sequence[str] = CONTROL_NODES,
    settings: Mapping[str, Any] | None = None,
) -> None:
    """Edit ``config`` for a host whose cards, by minor number, are ``uuids``.

    ``control_nodes`` are those that exist on the host, and ``settings`` are the toolkit's own.
    """
    env = dict(entry.partition("=")[::2] for entry in config["process"].get("env", []))
    wanted = _request(config, env, settings or {})
    if wanted in ("", "void"):
        return
    if fault in _FATAL:
        raise RefusedError(f"initialization error: {_FATAL[fault]}")
    minors = _select(wanted, uuids)
    if fault == "lost-card" and len(uuids) - 1 in minors:
        raise RefusedError("detection error: nvml error: gpu is lost")

    # Hide the request from the container, as the real toolkit does in CDI mode (the default since 1.18).
    kept = [
        entry for entry in config["process"].get("env", []) if not entry.startswith("NVIDIA_VISIBLE_DEVICES=")
    ]
    config["process"]["env"] = [*kept, "NVIDIA_VISIBLE_DEVICES=void"]
    devices = config["linux"].setdefault("devices", [])
    present = {device["path"] for device in devices}
    for path in (*control_nodes, *(f"/dev/nvidia{minor}" for minor in sorted(minors))):
        if path not in present:
            # The numbers of /dev/null, which every container may open.
            devices.append({"path": path, "type": "c", "major": 1, "minor": 3, "fileMode": 0o666})
    capabilities = set((env.get("NVIDIA_DRIVER_CAPABILITIES") or "utility,compute").split(","))
    paths = {path for name in MOUNTS if capabilities & {name, "all"} for path in MOUNTS[name]}
    config.setdefault("mounts", []).extend(
        {"type": "bind", "source": path, "destination": path, "options": ["bind", "ro", "nosuid"]}
        for path in sorted(paths)
    )


def _request(config: dict[str, Any], env: Mapping[str, str], settings: Mapping[str, Any]) -> str:
    """Return the cards that the container asks for. Mounts, if accepted, win over the variable."""
    if settings.get("accept-nvidia-visible-devices-as-volume-mounts"):
        paths = [mount["destination"] for mount in config.get("mounts", ()) if mount["source"] == "/dev/null"]
        if mounted := [path[len(REQUESTS) :].strip("/") for path in paths if path.startswith(REQUESTS)]:
            return ",".join(mounted)
    is_privileged = "CAP_SYS_ADMIN" in config["process"].get("capabilities", {}).get("bounding", ())
    if is_privileged or settings.get("accept-nvidia-visible-devices-envvar-when-unprivileged", True):
        return env.get("NVIDIA_VISIBLE_DEVICES", "")
    return ""


def _select(wanted: str, uuids: list[str]) -> set[int]:
    known = {name: {minor} for minor, uuid in enumerate(uuids) for name in (str(minor), uuid)}
    known |= {"all": set(range(len(uuids))), "none": set()}
    minors: set[int] = set()
    for name in filter(None, map(str.strip, wanted.split(","))):
        if name not in known:
            raise RefusedError(f"device error: {name}: unknown device")
        minors |= known[name]
    return minors


def _read_driver() -> tuple[list[str], str]:
    try:
        with open(f"{STATE}/cards") as cards, open(f"{STATE}/fault") as fault, open(SMI):
            return [line.split("\t")[1] for line in cards], fault.read().strip()
    except FileNotFoundError:
        return [], "no-library"


def _read_settings() -> dict[str, Any]:
    if not os.path.exists(CONFIG):
        return {}
    import tomllib  # Here, because this program runs at the start of every container.

    with open(CONFIG, "rb") as stream:
        return tomllib.load(stream)


def main(bundle: str, log: str = "") -> None:
    """Rewrite the bundle's configuration, or exit with an error, also written to ``log`` for containerd."""
    with open(f"{bundle}/config.json") as stream:
        config = json.load(stream)
    try:
        inject(config, *_read_driver(), list(filter(os.path.exists, CONTROL_NODES)), _read_settings())
    except RefusedError as error:
        message = f"nvidia-container-cli: {error}"
        if log:
            with open(log, "a") as stream:
                print(json.dumps({"level": "error", "msg": message}), file=stream)
        sys.exit(message)
    with open(f"{bundle}/config.json", "w") as stream:
        json.dump(config, stream)


if __name__ == "__main__":
    main(*sys.argv[1:])
