"""Plans NVIDIA's package repository and container toolkit."""

import re

from gpuwright.controller.config.settings import Settings
from gpuwright.controller.formats import openpgp
from gpuwright.controller.planning import apt_sources, dnf_sources, harm, support, templates
from gpuwright.controller.planning.model import (
    FileEdit,
    GuardedEdit,
    InstallPackages,
    Record,
    RefreshSource,
    SigningKey,
)
from gpuwright.controller.planning.packages import UNHOLD
from gpuwright.controller.planning.survey import KEYRING, NVIDIA_DOCKER2, RPM_KEY, TOOLKIT_PACKAGES, Machine
from gpuwright.shared.changes import Action, Change, Planned, diff
from gpuwright.shared.errors import InputError

SOURCE = "/etc/apt/sources.list.d/nvidia-container-toolkit.list"
DNF_SOURCE = "/etc/yum.repos.d/nvidia-container-toolkit.repo"


def plan(machine: Machine) -> Planned:
    """Plan the toolkit. A host that has the packages is left alone, whichever repository they came from."""
    packages = wanted(machine) if machine.is_gpu else {}
    if not packages:
        return
    source, edits = _dnf_repository(machine) if machine.manager == "dnf" else _apt_repository(machine)
    if edits:
        daemon = {"kind": "apt", "source": source, "packages": packages}
        yield Change(
            f"add NVIDIA's {machine.manager} repository",
            "".join(edit.diff for edit in edits),
            [GuardedEdit(edits, daemon)],
        )
    installed = machine.survey.packages
    before = "\n".join(f"{name} {installed[name].version}" for name in packages if name in installed)
    after = "\n".join(f"{name} {version}" for name, version in packages.items())
    actions: list[Action] = [] if edits else [RefreshSource(source, packages)]
    originals = {name: installed[name].version if name in installed else None for name in packages}
    actions.append(Record({"packages": originals}))
    change = Change(
        "install NVIDIA's container toolkit",
        diff("packages", before, after),
        [*actions, InstallPackages(packages)],
    )
    yield harm.of_packages(machine, change) if set(packages) != {NVIDIA_DOCKER2} else change


def wanted(machine: Machine) -> dict[str, str]:
    """Return the packages to install, each with its version."""
    installed = machine.survey.packages
    groups: dict[str, tuple[str, ...]] = {"toolkit_version": TOOLKIT_PACKAGES}
    if machine.survey.docker:
        groups["nvidia_docker2_version"] = (NVIDIA_DOCKER2,)
    chosen: dict[str, str] = {}
    for setting, names in groups.items():
        version = getattr(machine.settings, setting)
        present = {name: installed[name].version for name in names if name in installed}
        if machine.settings.is_default(setting):  # A newer one may carry a security fix.
            version = max([version, *present.values()], key=order)
        for name in (name for name in names if present.get(name) != version):
            if name in installed and installed[name].held:
                raise InputError(
                    f"{name} is held at {present[name]}, and {version} is wanted. "
                    f"Run `{UNHOLD[machine.manager]} {name}` there, or set gpuwright_{setting}."
                )
            chosen[name] = version
    return chosen


def order(version: str) -> list[int]:
    """Return a sort key for NVIDIA's versions, where 1.18.0~rc.2-1 comes before 1.18.0-1."""
    return [-1 if part == "~" else int(part) for part in re.findall(r"\d+|~", version)]


def _dnf_repository(machine: Machine) -> tuple[str, list[FileEdit]]:
    """Return the dnf repository file and the edits it needs. NVIDIA signs the index, not the packages."""
    settings = machine.settings
    url = f"{settings.toolkit_repository}/stable/rpm/$basearch"
    listed = dnf_sources.find(machine, url)
    if listed and RPM_KEY.encode() not in (machine.file(listed) or b""):
        return listed, []
    key = SigningKey(f"{settings.toolkit_repository}/gpgkey", settings.toolkit_key_fingerprint, armoured=True)
    return DNF_SOURCE, dnf_sources.edits(
        machine, DNF_SOURCE, url, RPM_KEY, key, {"repo_gpgcheck": "1", "gpgcheck": "0"}
    )


def apt_url(settings: Settings) -> str:
    return f"{settings.toolkit_repository}/stable/deb/$(ARCH)"


def _apt_repository(machine: Machine) -> tuple[str, list[FileEdit]]:
    """Return the apt source file to install from, and the edits that it needs first."""
    settings = machine.settings
    url = apt_url(settings)
    architecture = support.architecture(machine)
    listed = [
        one for one in apt_sources.sources(machine) if apt_sources.same_repository(one.url, url, architecture)
    ]
    for other in listed[1:]:
        if other.signed_by != listed[0].signed_by:
            raise InputError(
                f"{listed[0].path} and {other.path} list NVIDIA's repository with different keys, "
                "which stops every apt command. Remove one of the two entries."
            )
    if not listed:
        before = machine.file(SOURCE)
        if stray := apt_sources.stray_line(before or b""):
            raise InputError(
                f"{SOURCE} line {stray} is not an apt source, which stops every apt command. "
                "It may be a saved error page: delete the file, and gpuwright writes its own."
            )
        kept = before.rstrip(b"\n") + b"\n" if before else b""
        line = templates.render(machine, "apt-source.list.j2", keyring=KEYRING, url=url)
        mode = 0o600 if "@" in url else 0o644
        return SOURCE, [*_keyring(machine), FileEdit(SOURCE, before, kept + line, mode)]
    source = listed[0]
    if source.signed_by == KEYRING:
        return source.path, _keyring(machine)
    if source.signed_by and not _trusts_key(machine, source.path, source.signed_by):
        raise InputError(
            f"{source.path} trusts {source.signed_by} for NVIDIA's repository, and that is not the key "
            f"{settings.toolkit_key_fingerprint}. Remove the entry, and gpuwright writes its own."
        )
    return source.path, []


def _trusts_key(machine: Machine, path: str, signed_by: str) -> bool:
    """Tell whether Signed-By trusts NVIDIA's key. It is an inline key, or lists files and fingerprints."""
    if signed_by == apt_sources.INLINE:
        return _has_key(machine, path)
    return any(
        one.upper().rstrip("!") == machine.settings.toolkit_key_fingerprint or _has_key(machine, one)
        for one in re.split(r"[,\s]+", signed_by)
    )


def _has_key(machine: Machine, path: str) -> bool:
    content = machine.file(path) or b""
    if b"BEGIN PGP" in content:  # A .sources file writes an empty line of its key as a dot.
        content = re.sub(rb"(?m)^[ \t]+\.\r?$", b"", content)
    return machine.settings.toolkit_key_fingerprint in openpgp.fingerprints(content)


def _keyring(machine: Machine) -> list[FileEdit]:
    if _has_key(machine, KEYRING):
        return []
    key = SigningKey(
        f"{machine.settings.toolkit_repository}/gpgkey", machine.settings.toolkit_key_fingerprint
    )
    return [FileEdit(KEYRING, machine.file(KEYRING), key)]
