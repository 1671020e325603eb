"""What `doctor` needs beyond the survey: the kernel's side of the driver, and who can reach the cards."""

from __future__ import annotations

import glob
import os
import re
import threading
from typing import Collection

from gpuwright.host import grants, workloads
from gpuwright.host.system import Json, read_text, run

_SECURE_BOOT = "SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c"
# Set by `mokutil --disable-validation`, after which the kernel accepts unsigned modules.
_VALIDATION_OFF = "MokSBStateRT-605dab50-e046-4300-abb6-3dd810dd8b23"
# Debian renames the module, so that several branches can be installed.
_MODULE_NAMES = ("nvidia", "nvidia-current", "nvidia-current-open")
_BRIDGE_CLASS = "0x068000"
# NVIDIA's old chipsets have bridges of the same class, with lower device numbers.
_FIRST_NVSWITCH = 0x1A00
_SERVICES = {
    "gpuwright.services.device_plugin.plugin",
    "gpuwright.services.node_agent.agent",
    # Their names in release 0.1.0, whose pods run until the upgrade is applied.
    "gpuwright.sharing.plugin",
    "gpuwright.sharing.metering.agent",
}
_SCAN_SECONDS = 20


def examine(request: Json) -> Json:
    facts = kernel("/sys")
    return {
        **facts,
        "kernel": os.uname().release,
        "module": module(),
        "fabric_manager": fabric_manager("/proc") if facts["nvswitches"] else None,
        "containers": _containers_with_timeout(
            _uncounted(request["smi_timeout"]) if "smi_timeout" in request else ()
        ),
        "without_persistence": without_persistence(request["smi_timeout"])
        if "smi_timeout" in request
        else [],
    }


def kernel(sys: str) -> Json:
    """Return facts about the driver, the PCI bus and the firmware, from the sysfs mounted at ``sys``."""
    devices = [
        device
        for device in sorted(glob.glob(f"{sys}/bus/pci/devices/*"))
        if read_text(f"{device}/vendor").strip() == "0x10de"
        and _driver(device) not in ("vfio-pci", "pci-stub")
    ]
    variables = f"{sys}/firmware/efi/efivars"
    return {
        "loaded_version": read_text(f"{sys}/module/nvidia/version").strip() or None,
        "nouveau_cards": [os.path.basename(device) for device in devices if _driver(device) == "nouveau"],
        "nvswitches": sum(map(_is_nvswitch, devices)),
        "secure_boot": _is_on(f"{variables}/{_SECURE_BOOT}") and not _is_on(f"{variables}/{_VALIDATION_OFF}"),
    }


def _link(path: str) -> str:
    try:
        return os.readlink(path)
    except OSError:
        return ""


def _driver(device: str) -> str:
    return os.path.basename(_link(f"{device}/driver"))


def _is_nvswitch(device: str) -> bool:
    number = int(read_text(f"{device}/device").strip() or "0", 16)
    return read_text(f"{device}/class").strip() == _BRIDGE_CLASS and number >= _FIRST_NVSWITCH


def _is_on(variable: str) -> bool:
    """Tell whether an EFI variable is 1. Its file holds four bytes of attributes, then the value."""
    return read_text(variable)[4:] == "\x01"


def module() -> Json | None:
    """Describe the NVIDIA module that the running kernel would load from disk, or return None."""
    for name in _MODULE_NAMES:
        fields = dict(re.findall(r"(?m)^(\w+):[ \t]*(.*)$", run(["modinfo", name]).out))
        if "filename" in fields:
            return {
                "path": fields["filename"],
                "version": fields.get("version"),
                "signed": bool(fields.get("signer") or fields.get("sig_id")),
            }
    return None


def without_persistence(timeout: float) -> list[int]:
    """List the indexes of the cards whose persistence mode is off."""
    query = ["nvidia-smi", "--query-gpu=index,persistence_mode", "--format=csv,noheader"]
    return [int(index) for index in re.findall(r"(?m)^(\d+), Disabled$", run(query, timeout=timeout).out)]


def fabric_manager(proc: str) -> Json:
    """Return the fabric manager's version, and whether it is running.

    All processes are searched, because a driver container can run it too.
    """
    version = re.search(r"\d+\.\d+(?:\.\d+)?", run(["nv-fabricmanager", "--version"], timeout=10).out)
    names = (read_text(f"{process}/comm").strip() for process in _processes(proc))
    # The kernel cuts a process's name to 15 characters.
    return {"version": version.group(0) if version else None, "running": "nv-fabricmanage" in names}


def _processes(proc: str) -> list[str]:
    return [f"{proc}/{pid}" for pid in sorted(int(entry) for entry in os.listdir(proc) if entry.isdigit())]


def _uncounted(smi_timeout: int) -> set[int]:
    """Return the processes that have GPU memory which the limit library does not count."""
    before = grants.limited_pids("/proc")
    listed = run(["nvidia-smi", "--query-compute-apps=pid", "--format=csv,noheader"], timeout=smi_timeout).out
    return {int(pid) for pid in listed.split() if pid.isdigit()} - before - grants.limited_pids("/proc")


def _containers_with_timeout(uncounted: Collection[int]) -> list[Json] | None:
    """Return the containers that have cards, or None if the scan times out.

    Reading the environment of a process that is stuck in the driver can block.
    """
    found: list[list[Json]] = []
    scan = threading.Thread(target=lambda: found.append(containers("/proc", uncounted)), daemon=True)
    scan.start()
    scan.join(_SCAN_SECONDS)
    return found[0] if found else None


def containers(proc: str, uncounted: Collection[int] = ()) -> list[Json]:
    """Return the running containers that have a card's device node and set NVIDIA_VISIBLE_DEVICES."""
    own = _link(f"{proc}/1/ns/mnt")
    members: dict[str, list[str]] = {}
    for process in _processes(proc):
        namespace = _link(f"{process}/ns/mnt")
        if namespace not in ("", own) and glob.glob(f"{process}/root/dev/nvidia[0-9]*"):
            members.setdefault(namespace, []).append(process)
    found = (_container(processes, uncounted) for processes in members.values())
    granted = grants.granted_pods()
    return [{**container, "granted": container["pod_uid"] in granted} for container in found if container]


def _container(processes: list[str], uncounted: Collection[int]) -> Json | None:
    """Describe the container of these processes, or return None if none sets NVIDIA_VISIBLE_DEVICES.

    The environment holds users' secrets, so HOSTNAME is the only value that leaves the host.
    """
    for process in processes:
        environment = dict(entry.partition("=")[::2] for entry in read_text(f"{process}/environ").split("\0"))
        if "NVIDIA_VISIBLE_DEVICES" not in environment:
            continue
        cgroup = read_text(f"{process}/cgroup")
        identifiers = re.findall(r"\b[0-9a-f]{64}\b", cgroup)
        by_driver = environment.get("NVIDIA_GPU_MEMORY_LIMIT") == environment.get(
            "ALIYUN_COM_GPU_MEM_CONTAINER_MIB", ""
        )
        by_library = os.path.isdir(f"{process}/root{grants.CONTAINER_FOLDER}")
        pids = [int(os.path.basename(one)) for one in processes]
        return {
            "pid": int(os.path.basename(process)),
            "id": identifiers[-1][:12] if identifiers else None,
            "pod_uid": workloads.pod_uid(cgroup),
            "hostname": _printable(environment.get("HOSTNAME", "")),
            "booked": "ALIYUN_COM_GPU_MEM_IDX" in environment,
            "limit": "library" if by_library else "driver" if by_driver else "",
            "uncounted": [pid for pid in pids if pid in uncounted],
            "ours": any(_SERVICES & set(read_text(f"{one}/cmdline").split("\0")) for one in processes),
        }
    return None


def _printable(text: str) -> str:
    """Return the text as short, printable ASCII. A pod's author chose it, and it goes to a terminal."""
    return re.sub(r"[^ -~]", "?", text.strip())[:200]
