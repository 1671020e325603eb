"""Plans Kubernetes' repository and packages, and containerd's package."""

from dataclasses import dataclass
from fnmatch import fnmatchcase

from gpuwright.controller.config.settings import Settings
from gpuwright.controller.distributions.kubeadm.bootstrap import configuration, signing
from gpuwright.controller.planning import apt_sources, dnf_sources, support, templates
from gpuwright.controller.planning.membership import (
    KUBERNETES_KEYRING,
    KUBERNETES_PACKAGES,
    KUBERNETES_RPM_KEY,
    KUBERNETES_SOURCE,
)
from gpuwright.controller.planning.model import (
    FileEdit,
    GuardedEdit,
    InstallPackages,
    RefreshSource,
    RefreshSources,
)
from gpuwright.controller.planning.packages import UNHOLD
from gpuwright.controller.planning.survey import Machine
from gpuwright.host.packages import family
from gpuwright.shared.changes import Change, diff
from gpuwright.shared.errors import InputError

DNF_SOURCE = "/etc/yum.repos.d/gpuwright-kubernetes.repo"


@dataclass(frozen=True)
class _Packaging:
    containerd: str
    # The text before the revision in a package's version.
    release: str = ""
    # The packages that are needed to hold a package's version.
    tools: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()


_PACKAGING = {
    "apt": _Packaging("containerd"),
    "dnf": _Packaging(
        "containerd.io",
        "150500.",
        ("python3-dnf-plugin-versionlock",),
        ("SELinux stays as it is. kubeadm wants it permissive.",),
    ),
}


def package_version(settings: Settings, version: str, manager: str) -> str:
    """Return the version of Kubernetes' packages. With a `*`, apt and dnf take the newest revision."""
    revision = settings.kubernetes_package_revision
    return f"{version}-{_PACKAGING[manager].release}{revision}" if revision else f"{version}-*"


def debian_with_own_containerd(machine: Machine) -> str:
    """Return the Debian release if the host runs Debian and uses Debian's containerd package, or else ""."""
    release, package = machine.survey.os, machine.settings.containerd_package
    return (
        release.get("VERSION_ID", "")
        if release.get("ID") == "debian" and package in (None, "containerd")
        else ""
    )


def plan(machine: Machine, version: str) -> tuple[list[Change], list[Change]]:
    """Return the changes that add the repository, and those that install the packages. Both may be empty."""
    if family(machine.survey.os) is None:
        raise InputError(
            f"it runs {machine.survey.os.get('PRETTY_NAME', 'an unknown system')}, and gpuwright installs "
            "Kubernetes only on Debian, Ubuntu, RHEL and systems based on them."
        )
    settings, packaging, installed = machine.settings, _PACKAGING[machine.manager], machine.survey.packages
    kubernetes = _wanted(machine, package_version(settings, version, machine.manager))
    repository = _dnf_repository if machine.manager == "dnf" else _apt_repository
    source, edits = repository(machine, configuration.minor(version))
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
        name
        for name in KUBERNETES_PACKAGES
        if name not in installed or not fnmatchcase(installed[name].version, version)
    ]
    for name in (name for name in wanted if name in installed and installed[name].held):
        raise InputError(
            f"{name} is held at {installed[name].version}, and {version} is wanted. "
            f"Run `{UNHOLD[machine.manager]} {name}` there, or set gpuwright_kubernetes_version."
        )
    return dict.fromkeys(wanted, version)


def _apt_repository(machine: Machine, minor: int) -> tuple[str, list[FileEdit]]:
    """Return the apt source file to install from, and the edits that it needs first.

    An existing entry is used unchanged, because a second one with another key would break apt.
    """
    url = f"{signing.repository(machine.settings, minor)}/deb/"
    architecture = support.architecture(machine)
    for source in apt_sources.sources(machine):
        if source.path != KUBERNETES_SOURCE and apt_sources.same_repository(source.url, url, architecture):
            return source.path, []
    edits = signing.edit(machine, KUBERNETES_KEYRING, signing.key(machine.settings, minor, "apt"))
    line = templates.render(machine, "apt-source.list.j2", keyring=KUBERNETES_KEYRING, url=url)
    before = machine.file(KUBERNETES_SOURCE)
    if before != line:
        edits.append(FileEdit(KUBERNETES_SOURCE, before, line, 0o600 if "@" in url else 0o644))
    return KUBERNETES_SOURCE, edits


def _dnf_repository(machine: Machine, minor: int) -> tuple[str, list[FileEdit]]:
    url, key = (
        f"{signing.repository(machine.settings, minor)}/rpm/",
        signing.key(machine.settings, minor, "dnf"),
    )
    if (listed := dnf_sources.find(machine, url)) and listed != DNF_SOURCE:
        return listed, []
    edits = dnf_sources.edits(machine, DNF_SOURCE, url, KUBERNETES_RPM_KEY, key, {"gpgcheck": "1"})
    others = [one for one in edits if one.path != KUBERNETES_RPM_KEY]
    return DNF_SOURCE, [*signing.edit(machine, KUBERNETES_RPM_KEY, key), *others]
