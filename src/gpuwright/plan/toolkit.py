"""NVIDIA's repository and container toolkit."""

import re

from gpuwright import openpgp
from gpuwright.errors import InputError
from gpuwright.plan import apt_sources, harm, support
from gpuwright.plan.model import (
    Action,
    Change,
    FileEdit,
    GuardedEdit,
    InstallPackages,
    Planned,
    Record,
    RefreshSource,
    SigningKey,
    diff,
)
from gpuwright.survey import KEYRING, NVIDIA_DOCKER2, TOOLKIT_PACKAGES, Machine

SOURCE = "/etc/apt/sources.list.d/nvidia-container-toolkit.list"


def plan(machine: Machine) -> Planned:
    """A host that has the packages is left alone, whichever repository they came from."""
    packages = _wanted(machine) if machine.is_gpu else {}
    if not packages:
        return
    source, edits = _repository(machine)
    if edits:
        daemon = {"kind": "apt", "source": source, "packages": packages}
        yield Change(
            "add NVIDIA's apt repository", "".join(edit.diff for edit in edits), [GuardedEdit(edits, daemon)]
        )
    installed = machine.survey.packages
    before = "\n".join(f"{name} {installed[name].version}" for name in packages if name in installed)
    after = "\n".join(f"{name} {version}" for name, version in packages.items())
    actions: list[Action] = [] if edits else [RefreshSource(source, packages)]
    actions.append(
        Record(
            {"packages": {name: installed[name].version if name in installed else None for name in packages}}
        )
    )
    change = Change(
        "install NVIDIA's container toolkit",
        diff("packages", before, after),
        [*actions, InstallPackages(packages)],
    )
    yield harm.of_packages(machine, change) if set(packages) != {NVIDIA_DOCKER2} else change


def _wanted(machine: Machine) -> dict[str, str]:
    """The packages to install, by version."""
    installed = machine.survey.packages
    groups: dict[str, tuple[str, ...]] = {"toolkit_version": TOOLKIT_PACKAGES}
    if machine.survey.docker:
        groups["nvidia_docker2_version"] = (NVIDIA_DOCKER2,)
    wanted: dict[str, str] = {}
    for setting, names in groups.items():
        version = getattr(machine.settings, setting)
        if machine.settings.is_default(setting):  # A newer one may carry a security fix.
            version = max(
                [version, *(installed[name].version for name in names if name in installed)], key=order
            )
        wanted |= {
            name: version for name in names if name not in installed or installed[name].version != version
        }
    for name in wanted:
        if name in installed and installed[name].held:
            raise InputError(
                f"{name} is held at {installed[name].version}, and {wanted[name]} is wanted. "
                f"Run `apt-mark unhold {name}` there, or set gpuwright_toolkit_version."
            )
    return wanted


def order(version: str) -> list[int]:
    """Sorts NVIDIA's versions, where 1.18.0~rc.2-1 comes before 1.18.0-1."""
    return [-1 if part == "~" else int(part) for part in re.findall(r"\d+|~", version)]


def _repository(machine: Machine) -> tuple[str, list[FileEdit]]:
    """The source file to install from, and what must be written first."""
    settings = machine.settings
    url = f"{settings.toolkit_repository}/stable/deb/$(ARCH)"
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
        kept = before.rstrip(b"\n") + b"\n" if before else b""
        line = f"deb [signed-by={KEYRING}] {url} /\n".encode()
        mode = 0o600 if "@" in url else 0o644
        return SOURCE, [*_keyring(machine), FileEdit(SOURCE, before, kept + line, mode)]
    source = listed[0]
    if source.signed_by == KEYRING:
        return source.path, _keyring(machine)
    if source.signed_by and source.signed_by != settings.toolkit_key_fingerprint:
        holder = source.path if source.signed_by == apt_sources.INLINE else source.signed_by
        if not _has_key(machine, holder):
            raise InputError(
                f"{source.path} trusts {source.signed_by} for NVIDIA's repository, and that is not the key "
                f"{settings.toolkit_key_fingerprint}. Remove the entry, and gpuwright writes its own."
            )
    return source.path, []


def _has_key(machine: Machine, path: str) -> bool:
    content = re.sub(rb"(?m)^ \.$", b"", raw) if b"BEGIN PGP" in (raw := machine.file(path) or b"") else raw
    return machine.settings.toolkit_key_fingerprint in openpgp.fingerprints(content)


def _keyring(machine: Machine) -> list[FileEdit]:
    if _has_key(machine, KEYRING):
        return []
    key = SigningKey(
        f"{machine.settings.toolkit_repository}/gpgkey", machine.settings.toolkit_key_fingerprint
    )
    return [FileEdit(KEYRING, machine.file(KEYRING), key)]
