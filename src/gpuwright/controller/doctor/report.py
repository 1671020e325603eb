"""The archive that `doctor --report` writes, for someone who cannot look at the site themselves."""

import io
import json
import os
import platform
import tarfile
import time
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

from gpuwright import __version__
from gpuwright.controller.clients.cluster import Cluster
from gpuwright.controller.config.inventory.model import Target
from gpuwright.controller.doctor import scrub
from gpuwright.controller.doctor.model import Finding
from gpuwright.controller.execute.fleet import Fleet
from gpuwright.controller.planning.survey import Machine
from gpuwright.controller.steps import catalog
from gpuwright.host.system import run
from gpuwright.shared import names
from gpuwright.shared.errors import GpuwrightError, InputError
from gpuwright.shared.kube import pods
from gpuwright.shared.kube.objects import COMPONENT_LABEL, KubeObject
from gpuwright.shared.kube.pod_facts import labels_of, name_of
from gpuwright.shared.redact import HIDDEN

MOST_PODS = 60
LOG_LINES = 2000
_FOLDER = "gpuwright-report"
_SERVICES = ("device_plugin", "extender", "gateway")
# Free text in which a secret can have any shape: commands, and users' own variables and arguments.
_PRIVATE_SETTINGS = (
    "pool_start_command",
    "pool_stop_command",
    "before_batch",
    "after_batch",
    "workspaces",
    "kernels",
    "patches",
)
_REQUEST_TIMEOUT = "--request-timeout=20s"


class Report:
    """The files of the archive. All that is added goes through :mod:`gpuwright.controller.doctor.scrub`."""

    def __init__(self) -> None:
        self.files: dict[str, str] = {}
        # What could not be gathered, and why.
        self.gaps: list[str] = []

    def add_data(self, name: str, value: Any) -> None:
        self.files[name] = json.dumps(scrub.data(value), indent=2) + "\n"

    def add_text(self, name: str, value: str) -> None:
        self.files[name] = scrub.text(value)

    def add_file(self, host: str, path: str, content: bytes) -> None:
        if (copy := scrub.file(path, content)) is not None:
            self.files[f"hosts/{host}/files/{path}"] = copy
        else:
            self.files.setdefault(f"hosts/{host}/files-left-out.txt", "")
            self.files[f"hosts/{host}/files-left-out.txt"] += f"{scrub.text(path)} ({len(content)} bytes)\n"

    def write(self, path: Path) -> None:
        """Write a gzipped tar file that only its owner can read."""
        self.add_text("not-gathered.txt", "".join(f"{gap}\n" for gap in self.gaps))
        packed = io.BytesIO()
        with tarfile.open(fileobj=packed, mode="w:gz") as archive:
            for name, text in sorted(self.files.items()):
                content = text.encode(errors="replace")
                parts = [part for part in name.split("/") if part.strip(".")]
                member = tarfile.TarInfo("/".join([_FOLDER, *parts]))
                member.size, member.mtime, member.mode = len(content), int(time.time()), 0o600
                archive.addfile(member, io.BytesIO(content))
        try:
            with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as target:
                target.write(packed.getvalue())
        except OSError as error:
            raise GpuwrightError(f"The report could not be written to {path}: {error.strerror}.") from None


def check_path(path: Path) -> None:
    """Raise InputError if the report cannot be written to ``path``. Call this before gathering it."""
    if os.path.lexists(path):
        raise InputError(f"--report: {path} exists already. Give another name, such as report.tar.gz.")
    if not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
        raise InputError(f"--report: {path.parent} is not a folder that you can write to.")


def gather(fleet: Fleet, findings: Sequence[Finding]) -> Report:
    """Collect the report. Query the cluster again, but reuse the host surveys that `doctor` took."""
    report = Report()
    report.add_data("findings.json", {"findings": [finding.as_json() for finding in findings]})
    report.add_data("inventory.json", [_entry(target) for target in fleet.inventory.entries.values()])
    machines = [fleet.machine(name) for name in fleet.surveys]
    for machine in machines:
        _add_host(report, machine)
    unreached = [name for name in (*fleet.failed, *fleet.inventory.selected) if name not in fleet.surveys]
    report.gaps += [f"{name}: it could not be surveyed. See findings.json." for name in unreached]
    versions: dict[str, Any] = {
        "gpuwright": __version__,
        "python": platform.python_version(),
        "controller": platform.platform(),
        **{name: metadata.version(name) for name in ("pyinfra", "ansible-core")},
        "hosts": [_versions_of(machine) for machine in machines],
    }
    try:
        if cluster := fleet.cluster:
            # The first call is a short one, so a cluster that does not answer is not waited for again.
            versions["kubernetes"] = json.loads(cluster.must("get", "--raw", "/version", _REQUEST_TIMEOUT))
            _add_cluster(report, cluster)
    except GpuwrightError as error:
        report.gaps.append(f"The cluster: {error}")
    if any(target.settings.pool for target in fleet.inventory.entries.values()):
        unit = ["journalctl", "--unit=gpuwright-autoscale", f"--lines={LOG_LINES}", "--no-pager"]
        report.add_text("logs/autoscale.log", run(unit).text)
    report.add_data("versions.json", versions)
    return report


def _entry(target: Target) -> dict[str, Any]:
    """Describe a host by its roles and the settings that differ from the defaults. Logins are left out."""
    given = target.settings.as_given.model_dump(mode="json", exclude_defaults=True)
    hidden = {name: HIDDEN for name in _PRIVATE_SETTINGS if name in given}
    return {"host": target.name, "roles": target.roles, "settings": given | hidden}


def _versions_of(machine: Machine) -> dict[str, Any]:
    survey = machine.survey
    return {
        "host": machine.name,
        "system": survey.os.get("PRETTY_NAME"),
        "kernel": survey.driver.kernel,
        "driver": next((card.driver_version for card in machine.reading.cards), None),
        "containerd": survey.containerd and survey.containerd.version,
        "packages": {name: package.version for name, package in survey.packages.items()},
    }


def _add_host(report: Report, machine: Machine) -> None:
    # The journal holds each changed file's bytes, in base64.
    left_out: Any = {
        "files": True,
        "stock": True,
        "journal": {"__all__": {"files": {"__all__": {"before", "after"}}}},
    }
    report.add_data(
        f"hosts/{machine.name}/survey.json", machine.survey.model_dump(mode="json", exclude=left_out)
    )
    for path, content in machine.files.items():
        report.add_file(machine.name, path, content)


def _add_cluster(report: Report, cluster: Cluster) -> None:
    survey = cluster.survey(catalog.owned_kinds())
    report.add_data(
        "cluster/survey.json",
        {
            "nodes": list(map(_outline, survey.nodes)),
            "objects": list(map(_outline, [*survey.objects, *survey.foreign])),
            "daemon_sets": survey.daemon_sets,
        },
    )
    selector = f"--selector={names.OWNER_LABEL}={names.OWNER}"
    services = list(filter(_is_service, cluster.get("pods", "--all-namespaces", selector, _REQUEST_TIMEOUT)))
    report.add_data("cluster/pods.json", list(map(_outline, services)))
    ready = {node["metadata"]["name"] for node in survey.nodes if pods.is_ready(node)}
    # Pods in trouble come first, and then the few that are not on every GPU node.
    services.sort(
        key=lambda pod: (
            pods.is_ready(pod) and not pods.restarts(pod),
            labels_of(pod)[COMPONENT_LABEL] == "device_plugin",
        )
    )
    reachable = [pod for pod in services if pod["spec"].get("nodeName") in ready]
    report.gaps += [
        f"{name_of(pod)}: no log, as it is not on a ready node." for pod in services if pod not in reachable
    ]
    if len(reachable) > MOST_PODS:
        report.gaps.append(f"The logs of {len(reachable) - MOST_PODS} pods: the limit is {MOST_PODS} pods.")
    for pod in reachable[:MOST_PODS]:
        _add_logs(report, cluster, pod)


def _is_service(item: KubeObject) -> bool:
    labels = labels_of(item)
    return labels.get(COMPONENT_LABEL) in _SERVICES and names.WORKSPACE_LABEL not in labels


def _outline(item: KubeObject) -> KubeObject:
    """Copy an object without its stored data, other tools' annotations, or the spec of a user's workload."""
    about = item["metadata"]
    notes = {
        key: value for key, value in about.get("annotations", {}).items() if key.startswith("gpuwright.io/")
    }
    kept = ("kind", "status", "spec") if item["kind"] == "Node" or _is_service(item) else ("kind", "status")
    return {"metadata": about | {"annotations": notes}, **{key: item[key] for key in kept if key in item}}


def _add_logs(report: Report, cluster: Cluster, pod: KubeObject) -> None:
    namespace, name = pod["metadata"]["namespace"], pod["metadata"]["name"]
    limits = (f"--tail={LOG_LINES}", f"--limit-bytes={2**20}", "--timestamps", _REQUEST_TIMEOUT)
    for container in pod.get("status", {}).get("containerStatuses") or ():
        runs = {"": (), **({".previous": ("--previous",)} if container["restartCount"] else {})}
        for suffix, flags in runs.items():
            title = f"logs/{pod['spec']['nodeName']}/{name}/{container['name']}{suffix}.log"
            log = cluster.run(
                "logs", "--namespace", namespace, name, "-c", container["name"], *limits, *flags
            )
            if log.code == 0:
                report.add_text(title, log.out)
            else:
                report.gaps.append(f"{title}: {log.err.strip()[-300:]}")
