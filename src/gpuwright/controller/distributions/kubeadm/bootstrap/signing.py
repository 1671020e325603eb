"""The key of Kubernetes' package repository, which expires and is extended about every two years."""

from datetime import UTC, datetime, timedelta

from gpuwright.controller.config.settings import Settings
from gpuwright.controller.distributions.kubeadm.bootstrap import configuration
from gpuwright.controller.formats import openpgp
from gpuwright.controller.planning import apt_sources
from gpuwright.controller.planning.membership import KUBERNETES_KEYRING, KUBERNETES_SOURCE
from gpuwright.controller.planning.model import FileEdit, GuardedEdit, SigningKey
from gpuwright.controller.planning.survey import Machine
from gpuwright.shared import pins
from gpuwright.shared.changes import Change, Note, Planned

_SETTING = "kubernetes_key_fingerprint"
_FILES = {"apt": "deb/Release.key", "dnf": "rpm/repodata/repomd.xml.key"}
_RETRY_AFTER = timedelta(days=1)
# Also try releases newer than gpuwright's default, which may reach end of life before the key is extended.
_LATER_RELEASES = 3


def repository(settings: Settings, minor: int) -> str:
    return f"{settings.kubernetes_repository}/core:/stable:/v1.{minor}"


def key(settings: Settings, minor: int, manager: str, otherwise: bytes | None = None) -> SigningKey:
    """Return the repository's key, with later releases' URLs as fallbacks.

    An end-of-life release keeps its expired copy of the key. Later releases serve the extended one.
    """
    current = configuration.minor(pins.KUBERNETES_VERSION)
    later = [one for one in range(current, current + _LATER_RELEASES + 1) if one > minor]
    url, *renewals = (f"{repository(settings, one)}/{_FILES[manager]}" for one in (minor, *later))
    return SigningKey(
        url, settings.kubernetes_key_fingerprint, _SETTING, manager == "dnf", renewals, otherwise
    )


def edit(machine: Machine, path: str, wanted: SigningKey) -> list[FileEdit]:
    """Return the edit that writes the key on a host that has not joined yet, unless it has a valid copy."""
    before = machine.file(path)
    if wanted.fingerprint in openpgp.fingerprints(before or b"") and not openpgp.has_expired(before or b""):
        return []
    return [FileEdit(path, before, wanted)]


def plan_renewal(machine: Machine) -> Planned:
    """Renew the expired keyring of a node that gpuwright joined, where `apt update` would now fail.

    The cluster does not need the key, so a renewal that finds nothing does not stop the run.
    """
    settings, keyring = machine.settings, machine.files.get(KUBERNETES_KEYRING, b"")
    sources = list(apt_sources.parse(KUBERNETES_SOURCE, machine.files.get(KUBERNETES_SOURCE, b"")))
    minor = sources[0].url.rpartition("/v1.")[2].partition("/")[0] if sources else ""
    is_ours = openpgp.fingerprints(keyring) == [settings.kubernetes_key_fingerprint]
    if not (minor.isdecimal() and is_ours and openpgp.has_expired(keyring)):
        return
    if settings.bundle or _tried_recently(machine):
        yield Note(
            f"The key in {KUBERNETES_KEYRING} has expired, and no renewed copy was found, so `apt update` "
            "may report an error. Let gpuwright_kubernetes_repository serve a current Kubernetes release, "
            f"or delete {KUBERNETES_SOURCE}."
        )
        return
    renewal = FileEdit(KUBERNETES_KEYRING, keyring, key(settings, int(minor), "apt", otherwise=keyring))
    warning = "The key has expired. If no renewed copy is found, it stays, and the next plan says so."
    yield Change(
        "look for a renewed key for Kubernetes' apt repository",
        renewal.diff,
        [GuardedEdit([renewal], {"kind": "none"})],
        warnings=[warning],
    )


def _tried_recently(machine: Machine) -> bool:
    """Tell whether a recent run wrote this same copy of the key, and so found no newer one."""
    since = (datetime.now(UTC) - _RETRY_AFTER).strftime("%Y%m%dT%H%M%SZ")  # A run's id starts with its time.
    return any(
        record.path == KUBERNETES_KEYRING and record.after == machine.survey.files[KUBERNETES_KEYRING]
        for entry in machine.survey.journal
        if entry.run > since
        for record in entry.files
    )
