"""Kubernetes' repository and packages, and containerd's."""

from dataclasses import dataclass

from gpuwright import openpgp
from gpuwright.errors import InputError
from gpuwright.host.packages import family
from gpuwright.membership import (
    KUBERNETES_KEYRING,
    KUBERNETES_PACKAGES,
    KUBERNETES_RPM_KEY,
    KUBERNETES_SOURCE,
)
from gpuwright.plan import apt_sources, dnf_sources, support
from gpuwright.plan.bootstrap import configuration
from gpuwright.plan.model import (
    Change,
    FileEdit,
    GuardedEdit,
    InstallPackages,
    RefreshSource,
    RefreshSources,
    SigningKey,
    diff,
)
from gpuwright.plan.toolkit import UNHOLD
from gpuwright.settings import Settings
from gpuwright.survey import Machine

DNF_SOURCE = "/etc/yum.repos.d/gpuwright-kubernetes.repo"
_KEY_SETTING = "kubernetes_key_fingerprint"


@dataclass(frozen=True)
class _Packaging:
    containerd: str
    # What stands before the revision in a package's version.
    release: str = ""
    # What it takes to hold a package.
    tools: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()


_PACKAGING = {
    "apt": _Packaging("containerd"),
    "dnf": _Packaging(
        "containerd.io",
        "150500.",
        ("python3-dnf-plugin-versionlock",),
        ("SELinux and firewalld stay as they are. kubeadm wants SELinux permissive, and its ports open.",),
    ),
}


def repository(settings: Settings, version: str) -> str:
    return f"{settings.kubernetes_repository}/core:/stable:/v1.{configuration.minor(version)}"


def package_version(settings: Settings, version: str, manager: str) -> str:
    return f"{version}-{_PACKAGING[manager].release}{settings.kubernetes_package_revision}"


def plan(machine: Machine, version: str) -> tuple[list[Change], list[Change]]:
    """The repository's change and the installation's, each if it is needed."""
    if family(machine.survey.os) is None:
        raise InputError(
            f"it runs {machine.survey.os.get('PRETTY_NAME', 'an unknown system')}, and gpuwright installs "
            "Kubernetes only on Debian, Ubuntu, RHEL and systems based on them."
        )
    settings, packaging, installed = machine.settings, _PACKAGING[machine.manager], machine.survey.packages
    kubernetes = _wanted(machine, package_version(settings, version, machine.manager))
    base = repository(settings, version)
    source, edits = (_dnf_repository if machine.manager == "dnf" else _apt_repository)(machine, base)
    daemon = {"kind": "apt", "source": source, "packages": kubernetes}
    adding = Change(
        f"add Kubernetes' {machine.manager} repository",
        "".join(edit.diff for edit in edits),
        [GuardedEdit(edits, daemon)],
    )

    runtime = {settings.containerd_package or packaging.containerd: settings.containerd_version or ""}
    runtime = {} if machine.survey.groundwork.containerd else runtime
    packages = runtime | kubernetes | dict.fromkeys(packaging.tools, "")
    checks = [RefreshSource(source, kubernetes)] if kubernetes and not edits else []
    installing = Change(
        f"install {', '.join(packages)}",
        diff(
            "packages",
            "\n".join(f"{name} {installed[name].version}" for name in packages if name in installed),
            "\n".join(f"{name} {one or '(as its sources offer it)'}" for name, one in packages.items()),
        ),
        [
            *([RefreshSources(list(runtime))] if runtime or kubernetes else []),
            *checks,
            InstallPackages(packages),
        ],
        warnings=[f"{', '.join(KUBERNETES_PACKAGES)} will be held against upgrades.", *packaging.warnings],
    )
    return [adding] if kubernetes and edits else [], [installing] if packages else []


def _wanted(machine: Machine, version: str) -> dict[str, str]:
    installed = machine.survey.packages
    wanted = [
        name for name in KUBERNETES_PACKAGES if name not in installed or installed[name].version != version
    ]
    for name in (name for name in wanted if name in installed and installed[name].held):
        raise InputError(
            f"{name} is held at {installed[name].version}, and {version} is wanted. "
            f"Run `{UNHOLD[machine.manager]} {name}` there, or set gpuwright_kubernetes_version."
        )
    return dict.fromkeys(wanted, version)


def _apt_repository(machine: Machine, base: str) -> tuple[str, list[FileEdit]]:
    """An entry that the host has already is used as it is: a second one with another key would stop apt."""
    url, fingerprint = f"{base}/deb/", machine.settings.kubernetes_key_fingerprint
    architecture = support.architecture(machine)
    for source in apt_sources.sources(machine):
        if source.path != KUBERNETES_SOURCE and apt_sources.same_repository(source.url, url, architecture):
            return source.path, []
    edits, keyring = [], machine.file(KUBERNETES_KEYRING)
    if fingerprint not in openpgp.fingerprints(keyring or b""):
        key = SigningKey(f"{url}Release.key", fingerprint, _KEY_SETTING)
        edits.append(FileEdit(KUBERNETES_KEYRING, keyring, key))
    line, before = f"deb [signed-by={KUBERNETES_KEYRING}] {url} /\n".encode(), machine.file(KUBERNETES_SOURCE)
    if before != line:
        edits.append(FileEdit(KUBERNETES_SOURCE, before, line, 0o600 if "@" in url else 0o644))
    return KUBERNETES_SOURCE, edits


def _dnf_repository(machine: Machine, base: str) -> tuple[str, list[FileEdit]]:
    url, fingerprint = f"{base}/rpm/", machine.settings.kubernetes_key_fingerprint
    if (listed := dnf_sources.find(machine, url)) and listed != DNF_SOURCE:
        return listed, []
    key = SigningKey(f"{url}repodata/repomd.xml.key", fingerprint, _KEY_SETTING, armoured=True)
    return DNF_SOURCE, dnf_sources.edits(machine, DNF_SOURCE, url, KUBERNETES_RPM_KEY, key, {"gpgcheck": "1"})
