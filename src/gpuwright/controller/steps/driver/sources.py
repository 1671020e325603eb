"""Where the driver's packages come from: the system's own archive under apt, and NVIDIA's under dnf."""

from collections.abc import Sequence

from gpuwright.controller.planning import apt_sources, dnf_sources
from gpuwright.controller.planning.model import FileEdit, GuardedEdit, SigningKey
from gpuwright.controller.planning.survey import DRIVER_KEY, Machine
from gpuwright.controller.steps.driver.systems import System
from gpuwright.shared.errors import InputError
from gpuwright.shared.redact import redact

APT_SOURCE = "/etc/apt/sources.list.d/gpuwright-nvidia-driver.list"
DNF_SOURCE = "/etc/yum.repos.d/gpuwright-nvidia-driver.repo"
_POCKETS = ("", "-updates", "-security")
_RELEASES_OF_DEFAULT_KEY = ("8", "9")
_NVIDIA_ARCHITECTURES = {"x86_64": "x86_64", "aarch64": "sbsa"}


def edit(machine: Machine, system: System) -> GuardedEdit | None:
    """Return the edit to the package sources that makes the driver available, if one is needed."""
    if system.components:
        source, edits = APT_SOURCE, _archive(machine, system.components)
    else:
        source, edits = DNF_SOURCE, _nvidia_repository(machine)
    return GuardedEdit(edits, {"kind": "apt", "source": source, "packages": {}}) if edits else None


def _archive(machine: Machine, components: Sequence[str]) -> list[FileEdit]:
    """Return the edit that adds missing components, with the mirror and key that the host uses for `main`."""
    release = machine.survey.os
    codename = release.get("UBUNTU_CODENAME") or release.get("VERSION_CODENAME", "")
    suites = [codename + pocket for pocket in _POCKETS]
    listed = [
        one for one in apt_sources.sources(machine, machine.survey.driver.archives) if one.suite in suites
    ]
    lines = []
    for source in (one for one in listed if "main" in one.components):
        same = [one for one in listed if (one.url, one.suite) == (source.url, source.suite)]
        if not (missing := [name for name in components if not any(name in one.components for one in same)]):
            continue
        if source.signed_by == apt_sources.INLINE:
            raise InputError(
                f"{source.path} has an inline signing key. Add {' '.join(missing)} to it yourself."
            )
        options = f"[{source.options}] " if source.options else ""
        lines.append(f"deb {options}{source.url} {source.suite} {' '.join(missing)}\n")
    before, after = machine.file(APT_SOURCE), "".join(dict.fromkeys(lines)).encode()
    if not lines or before == after:
        return []
    return [FileEdit(APT_SOURCE, before, after, 0o600 if b"@" in after else 0o644)]


def _nvidia_repository(machine: Machine) -> list[FileEdit]:
    """Return the edits that add NVIDIA's dnf repository and its key.

    module_hotfixes shows the packages of every module stream, so that exact versions can select among them.
    """
    settings, survey = machine.settings, machine.survey
    release = survey.os.get("VERSION_ID", "").partition(".")[0]
    url = f"{settings.driver_repository}/rhel{release}/{_NVIDIA_ARCHITECTURES[survey.architecture]}"
    fingerprint = settings.driver_key_fingerprint
    if release not in _RELEASES_OF_DEFAULT_KEY and settings.is_default("driver_key_fingerprint"):
        raise InputError(
            f"NVIDIA signs its repository for RHEL {release} with a key that gpuwright does not know. "
            f"The file cuda-rhel{release}.repo in {redact(url)} names it. Download that key, read its "
            "fingerprint with `gpg --show-keys`, and set gpuwright_driver_key_fingerprint for this host."
        )
    key = SigningKey(f"{url}/{fingerprint[-8:]}.pub", fingerprint, "driver_key_fingerprint", armoured=True)
    options = {"gpgcheck": "1", "module_hotfixes": "1"}
    return dnf_sources.edits(machine, DNF_SOURCE, url, DRIVER_KEY, key, options)
