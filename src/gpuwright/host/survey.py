"""Everything that planning needs to know about a host, read in one call and without changing it."""

from __future__ import annotations

import glob
import os
import re
import shutil
import socket
from typing import Iterable

from gpuwright.host import (
    apt,
    bundled,
    containers,
    dnf,
    docker,
    driver,
    files,
    grants,
    journal,
    kubeadm,
    packages,
    rancher,
    rancher_survey,
    units,
    workloads,
)
from gpuwright.host.system import Failure, Json, Process, Result, flag, processes, read_text, run

CONTAINERD_SOCKET = "/run/containerd/containerd.sock"
_UNKNOWN_FIELD = 2
# Kubernetes distributions that run a containerd of their own, by the name of a process of theirs.
_DISTRIBUTIONS = {
    "k3s": "k3s",
    "k3s-server": "k3s",
    "k3s-agent": "k3s",
    "rke2": "RKE2",
    "kubelite": "MicroK8s",
    "k0s": "k0s",
}


class Reader:
    """A collection of the files that the plan may edit. An unreadable file is reported, and is not fatal."""

    def __init__(self) -> None:
        self.contents: dict[str, str | None] = {}
        self.problems: dict[str, str] = {}

    def add(self, path: str) -> bytes:
        try:
            content = files.read(path)
        except (Failure, OSError) as error:
            self.problems[path] = str(error)
            return b""
        if content is not None:
            self.contents[path] = files.encode(content)
        return content or b""


def survey(request: Json) -> Json:
    reader = Reader()
    running = processes("kubelet", "dockerd", "containerd", "kube-scheduler", *_DISTRIBUTIONS)
    named: dict[str, list[Process]] = {}
    # A daemon on the host's network but in a pod is somebody's Docker in Docker.
    for process in [one for one in running if one.shares("pid") or "kube-scheduler" in one.argv[0]]:
        named.setdefault(read_text(f"/proc/{process.pid}/comm").strip(), []).append(process)
    service = rancher.find()
    kubelet = _kubelet(named["kubelet"][0]) if "kubelet" in named and not service else None
    repository = request["image_repository"]
    smi = _ask_smi([request["smi"], *request["smi_older"]], request["smi_timeout"])
    installed = packages.installed([*request["packages"], *driver.SURVEYED_PACKAGES])
    found: Json = {
        "hostname": socket.gethostname(),
        "machine_id": read_text("/etc/machine-id").strip(),
        "system_uuid": read_text("/sys/class/dmi/id/product_uuid").strip().lower(),
        "addresses": re.findall(r"inet6? ([^/ ]+)", run(["ip", "-o", "addr", "show", "scope", "global"]).out),
        "architecture": os.uname().machine,
        "os": packages.os_release(),
        "distribution": next((_DISTRIBUTIONS[name] for name in named if name in _DISTRIBUTIONS), None),
        "smi": {"code": smi.code, "output": smi.text},
        "pci_cards": len(driver.cards()),
        "driver": _driver(reader, request["driver_files"], installed),
        "packages": {name: facts for name, facts in installed.items() if name in request["packages"]},
        "cgroup_v2": os.path.exists("/sys/fs/cgroup/cgroup.controllers"),
        "has_limits": os.path.isdir(grants.HOST_FOLDER),
        "dnf_sources": _dnf_sources(reader),
        "apt_sources": _apt_sources(reader, request["keyring"]),
        **_membership(reader, request),
        "kubelet": kubelet,
        "kubelet_stopped": kubelet is None and os.path.exists("/etc/kubernetes/kubelet.conf"),
        "docker": _docker(named["dockerd"][0], reader, repository) if "dockerd" in named else None,
        "docker_installed": shutil.which("dockerd") is not None,
        "containerd": _containerd(named.get("containerd", []), kubelet, reader, repository),
        "manifests": _manifests(kubelet, reader, request["scheduler_config"]) if kubelet else [],
        "scheduler_running": "kube-scheduler" in named,
        "unfinished": [entry["summary"] for entry in journal.entries() if entry["state"] == journal.STARTED],
        "journal": _journal(reader),
        "has_journal": journal.exists(),
        "containers": workloads.containers(),
        "files": reader.contents,
        "unreadable": reader.problems,
    }
    if service:
        found.update(rancher_survey.survey(service, reader.add, repository))
    if request.get("stock") or any(entry.get("image") and "daemon" in entry for entry in found["journal"]):
        found["stock"] = bundled.stock(found)
    return found


def _ask_smi(queries: list[list[str]], timeout: float) -> Result:
    """Run the first query that the driver accepts. An old driver rejects fields that it does not know."""
    for query in queries:
        result = run(query, timeout=timeout)
        if result.code != _UNKNOWN_FIELD:
            break
    return result


def _membership(reader: Reader, request: Json) -> Json:
    """Say whether the host is a node. Only for one that is to join, add what joining needs, which is slow."""
    membership = kubeadm.membership()
    if membership["traces"]:
        return {"membership": membership}
    for path in (kubeadm.CONTAINERD_CONFIG, *request["joining_files"]):
        reader.add(path)
    return {"membership": membership, "groundwork": kubeadm.groundwork() if request.get("may_join") else {}}


def _journal(reader: Reader) -> list[Json]:
    entries = journal.in_effect()
    for record in (record for entry in entries for record in entry["files"]):
        reader.add(record["path"])
    return entries


def _driver(reader: Reader, paths: list[str], installed: Json) -> Json:
    """Return the driver facts. Read the system's own apt sources only if the host has cards."""
    facts = driver.facts(installed)
    archives = [path for path in apt.ARCHIVE_FILES if facts["cards"] and reader.add(path)]
    for path in paths:
        reader.add(path)
    return {**facts, "archives": archives}


def _dnf_sources(reader: Reader) -> list[str]:
    relevant = [
        path
        for path in dnf.source_files()
        if re.search(r"nvidia|stable/rpm|core:/stable:", path + read_text(path))
    ]
    for path in relevant:
        reader.add(path)
    return relevant


def _apt_sources(reader: Reader, keyring: str) -> list[str]:
    """Read the source files that could name a repository we use; the rest may hold others' credentials."""
    reader.add(keyring)
    relevant = [
        path
        for path in apt.source_files()
        if re.search(r"nvidia|stable/deb|core:/stable:", path + read_text(path), re.IGNORECASE)
    ]
    for path in relevant:
        for named in apt.keyrings(reader.add(path)):
            reader.add(named)
    return relevant


def _kubelet(process: Process) -> Json:
    config = read_text(flag(process.argv, "--config") or "")

    def setting(flag_name: str, key: str) -> str | None:
        match = re.search(rf"""(?m)(?:^{key}|"{key}")\s*:\s*["']?([^\s"',]+)""", config)
        return flag(process.argv, flag_name) or (match.group(1) if match else None)

    # Since 1.34 kubeadm keeps the endpoint in a file of its own, and merges that into --config.
    endpoint = setting("--container-runtime-endpoint", "containerRuntimeEndpoint")
    remote = flag(process.argv, "--container-runtime") == "remote"
    version = re.search(r"v(\d+)\.(\d+)", run([process.program, "--version"]).out) if not endpoint else None
    dockershim = version is not None and int(version.group(2)) < 24 and not remote
    return {
        "endpoint": "dockershim" if dockershim else (endpoint or CONTAINERD_SOCKET).replace("unix://", ""),
        "cgroup_driver": setting("--cgroup-driver", "cgroupDriver") or "cgroupfs",
        "manifest_folder": setting("--pod-manifest-path", "staticPodPath"),
        "name_override": flag(process.argv, "--hostname-override"),
        "root": flag(process.argv, "--root-dir") or "/var/lib/kubelet",
    }


def _docker_socket(argv: list[str], config: bytes) -> str:
    in_flags = re.findall(r"(?:-H|--host)[= ]?(unix://\S+)", " ".join(argv))
    in_file = re.findall(r'"hosts"\s*:\s*\[[^\]]*?"(unix://[^"]+)"', config.decode(errors="replace"))
    return str([*in_flags, *in_file, "unix:///var/run/docker.sock"][0])


def _docker(process: Process, reader: Reader, repository: str) -> Json:
    config = flag(process.argv, "--config-file") or "/etc/docker/daemon.json"
    address, unit = _docker_socket(process.argv, reader.add(config)), units.unit_of(process)
    facts: Json = {
        **units.describe(unit),
        "argv": process.argv,
        "program": process.program,
        "unit": unit,
        "config": config,
        "address": address,
    }
    try:
        info, images = docker.read(address, repository)
    except Failure as error:
        return {**facts, "error": str(error)}
    return {
        **facts,
        "runtimes": sorted(info["Runtimes"]),
        "default_runtime": info["DefaultRuntime"],
        "live_restore": info["LiveRestoreEnabled"],
        "running_containers": info["ContainersRunning"],
        "images": images,
    }


def _containerd(
    candidates: list[Process], kubelet: Json | None, reader: Reader, repository: str
) -> Json | None:
    """Describe the containerd that the kubelet uses. Ignore a containerd that serves only Docker."""
    own = [process for process in candidates if "/docker/containerd/" not in " ".join(process.argv)]
    if not own or kubelet is None or "containerd" not in kubelet["endpoint"]:
        return None
    process, address = own[0], kubelet["endpoint"]
    config = flag(process.argv, "--config", "-c") or "/etc/containerd/config.toml"
    _containerd_files([config], reader)
    for folder in ("/etc/containerd/certs.d", *_registry_folders(reader.contents)):
        reader.add(f"{folder}/docker.io/hosts.toml")
    version = re.search(r"\bv?(\d+)\.(\d+)\.(\d+)", run([process.program, "--version"]).out)
    return {
        **units.describe(units.unit_of(process)),
        "program": process.program,
        "unit": units.unit_of(process),
        "config": config,
        "address": address,
        "version": [int(number) for number in version.group(1, 2)] if version else None,
        "patch": int(version.group(3)) if version else None,
        "default_runtime": containers.default_runtime(address),
        "images": containers.images({"kind": "containerd", "address": address}, repository),
    }


def _containerd_files(paths: Iterable[str], reader: Reader) -> None:
    """Read these files and all that they may import. The controller's parser decides which ones apply."""
    for path in paths:
        if path in reader.contents or path in reader.problems or len(reader.contents) > 200:
            continue
        text = reader.add(path).decode(errors="replace")
        listed = re.search(r"(?ms)^\W*imports\W*=\s*\[(.*?)\]\s*(?:#.*?)?$", text)
        patterns = re.findall(r"""["']([^"'\n]+)["']""", listed.group(1)) if listed else []
        for pattern in [*patterns, "/etc/containerd/conf.d/*.toml"]:
            full = os.path.normpath(os.path.join(os.path.dirname(path), pattern))
            _containerd_files(sorted(glob.glob(full)), reader)


def _registry_folders(contents: dict[str, str | None]) -> list[str]:
    text = b"\n".join(files.decode(content) or b"" for content in contents.values()).decode(errors="replace")
    lists = re.findall(r"""config_path\s*=\s*["']([^"'\n]+)""", text)
    return [folder.rstrip("/") for listed in lists for folder in listed.split(":")]


def _manifests(kubelet: Json, reader: Reader, our_config: str) -> list[str]:
    """Return the static pod files that mention the scheduler, and read the configuration they may mount."""
    folder = kubelet["manifest_folder"]
    candidates = sorted(glob.glob(f"{glob.escape(folder)}/*")) if folder else []
    found = [path for path in candidates if "kube-scheduler" in os.path.basename(path) + read_text(path)]
    for path in found:
        text = reader.add(path).decode(errors="replace")
        reader.add(our_config)
        for inside in re.findall(r"""--(?:policy-config-file|config)[=\s"',-]+(/[^\s"',\]]+)""", text):
            for mounted in re.findall(r"""\bpath"?:\s*["']?(/[^\s"',}]+)""", text):
                _mounted_config(inside, mounted, reader)
    return found


def _mounted_config(inside: str, mounted: str, reader: Reader) -> None:
    """Read each host file that the volume ``mounted`` could show as ``inside``, but never a kubeconfig."""
    parts = inside.strip("/").split("/")
    for start in range(len(parts) + 1):
        path = os.path.join(mounted, *parts[start:])
        if os.path.isfile(path) and not re.search(r"client-key|current-context|PRIVATE KEY", read_text(path)):
            reader.add(path)
