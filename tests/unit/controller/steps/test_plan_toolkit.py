import base64
import hashlib
import itertools

import pytest

from gpuwright.controller.planning.model import (
    GuardedEdit,
    InstallPackages,
    Record,
    RefreshSource,
    SigningKey,
)
from gpuwright.controller.planning.survey import KEYRING, NVIDIA_DOCKER2, TOOLKIT_PACKAGES
from gpuwright.controller.steps.toolkit import plan as toolkit
from gpuwright.shared import pins
from gpuwright.shared.changes import Disruption
from gpuwright.shared.errors import InputError
from tests.unit.builders import actions_of, changes_of, container, installed, machine, written

URL = f"{pins.TOOLKIT_REPOSITORY}/stable/deb"
LIST, SOURCES = "/etc/apt/sources.list.d/a.list", "/etc/apt/sources.list.d/b.sources"
KEY = b"\x99\x00\x08\x04made-up"
FINGERPRINT = hashlib.sha1(KEY).hexdigest().upper()
INLINE = (
    "\n -----BEGIN PGP PUBLIC KEY BLOCK-----\n .\n"
    f" {base64.b64encode(KEY).decode()}\n -----END PGP PUBLIC KEY BLOCK-----"
)


def plan(**facts):
    return changes_of(toolkit.plan(machine(**{"docker": None, **facts})))


def plan_with(sources, keys=()):
    files = {path: text.encode() for path, text in sources.items()} | dict.fromkeys(keys, KEY)
    return plan(files=files, apt_sources=list(sources), settings={"toolkit_key_fingerprint": FINGERPRINT})


def stanza(signed_by, more=""):
    return f"Types: deb\nURIs: {URL}/$(ARCH)\nSuites: /\n{more}Signed-By: {signed_by}\n"


def packages(changes):
    (install,) = actions_of(changes, InstallPackages)
    return install.packages


def test_a_fresh_host_gets_key_source_and_pinned_packages():
    changes = plan()
    assert written(changes) == {
        KEYRING: SigningKey(f"{pins.TOOLKIT_REPOSITORY}/gpgkey", pins.TOOLKIT_KEY_FINGERPRINT),
        toolkit.SOURCE: f"deb [signed-by={KEYRING}] {URL}/$(ARCH) /\n".encode(),
    }
    assert changes[1].actions == [
        Record({"packages": dict.fromkeys(TOOLKIT_PACKAGES)}),
        InstallPackages(dict.fromkeys(TOOLKIT_PACKAGES, pins.TOOLKIT_VERSION)),
    ]


def test_only_a_docker_host_gets_nvidia_docker2():
    assert NVIDIA_DOCKER2 in packages(toolkit.plan(machine()))
    assert NVIDIA_DOCKER2 not in packages(plan())


@pytest.mark.parametrize("version", [pins.TOOLKIT_VERSION, "1.100.0-1"])
def test_the_pinned_or_a_newer_version_is_left_alone(version):
    assert plan(packages=installed(version)) == []


def test_a_host_without_cards_is_left_alone():
    assert plan(gpu=False) == []


def test_a_partly_newer_set_is_completed_at_the_newer_version():
    changes = plan(packages=installed("1.100.0-1", TOOLKIT_PACKAGES[:1]))
    assert packages(changes) == dict.fromkeys(TOOLKIT_PACKAGES[1:], "1.100.0-1")


def test_an_explicit_version_downgrades_and_records_the_former():
    changes = plan(packages=installed("1.100.0-1"), settings={"toolkit_version": "1.17.8-1"})
    assert set(packages(changes).values()) == {"1.17.8-1"}
    assert set(actions_of(changes, Record)[0].fields["packages"].values()) == {"1.100.0-1"}


def test_versions_sort_by_number_with_candidates_first():
    versions = ["1.9.0-1", "1.18.0~rc.2-1", "1.18.0~rc.10-1", "1.18.0-1", "1.18.1-1"]
    assert all(toolkit.order(one) < toolkit.order(later) for one, later in itertools.pairwise(versions))


@pytest.mark.parametrize(
    ("name", "setting"),
    [("nvidia-container-toolkit", "toolkit_version"), (NVIDIA_DOCKER2, "nvidia_docker2_version")],
)
def test_a_held_package_is_refused_with_the_setting_that_applies(name, setting):
    with pytest.raises(InputError, match=f"apt-mark unhold {name}.*gpuwright_{setting}"):
        list(toolkit.plan(machine(packages=installed("1.0.0-1", [name], held=True))))


def test_a_hold_at_the_wanted_version_is_no_obstacle():
    assert plan(packages=installed(pins.TOOLKIT_VERSION, held=True)) == []


@pytest.mark.parametrize(
    ("path", "text"),
    [
        (LIST, f"deb [signed-by={KEYRING}] {URL}/$(ARCH) /\n"),
        (LIST, f"deb [arch=amd64 signed-by=/k.gpg] {URL}/amd64/ /\r\n"),
        (LIST, f"deb [signed-by=/other.gpg,/k.gpg] {URL}/amd64 /\n"),
        (LIST, f"deb {URL.replace('https', 'http')}/amd64 /\n"),
        (SOURCES, stanza("/k.gpg")),
        (SOURCES, stanza("/other.gpg /k.gpg")),
        (SOURCES, stanza(f"{FINGERPRINT.lower()}!")),
        (SOURCES, stanza(INLINE)),
        (SOURCES, stanza(INLINE).replace("\n", "\r\n")),
    ],
)
def test_an_existing_entry_is_reused(path, text):
    (install,) = plan_with({path: text}, [KEYRING, "/k.gpg"])
    assert actions_of([install], RefreshSource)[0].source == path


@pytest.mark.parametrize(
    ("path", "text"),
    [
        (LIST, f"#deb {URL}/amd64 /\n"),
        (LIST, f"deb {URL}/arm64 /\n"),
        (SOURCES, stanza("/k.gpg", "Enabled: no\n")),
        (SOURCES, stanza("/k.gpg", "Enabled: false\n")),
    ],
)
def test_an_entry_that_does_not_count_is_not_reused(path, text):
    assert list(written(plan_with({path: text}, [KEYRING, "/k.gpg"]))) == [toolkit.SOURCE]


def test_an_entry_whose_keyring_is_gone_gets_it_back():
    assert list(written(plan_with({LIST: f"deb [signed-by={KEYRING}] {URL}/amd64 /\n"}))) == [KEYRING]


def test_two_entries_with_different_keys_are_both_named():
    with pytest.raises(InputError, match=f"{LIST} and {SOURCES} .* different keys"):
        plan_with({LIST: f"deb {URL}/amd64 /\n", SOURCES: stanza("/k.gpg")}, ["/k.gpg"])


def test_an_entry_that_trusts_another_key_is_refused():
    with pytest.raises(InputError, match=r"trusts /other\.gpg"):
        plan_with({SOURCES: stanza("/other.gpg")})


def test_other_lines_of_our_source_file_stay():
    old = f"# Ours\ndeb {pins.TOOLKIT_REPOSITORY}/stable/ubuntu18.04/amd64 /"
    assert written(plan_with({toolkit.SOURCE: old}))[toolkit.SOURCE].startswith(f"{old}\ndeb [".encode())


def test_an_error_page_saved_as_the_source_is_refused_before_any_change():
    with pytest.raises(InputError, match="line 2 is not an apt source"):
        plan_with({toolkit.SOURCE: "\n<!doctype html>\n"})


def test_a_mirrors_credentials_are_neither_shown_nor_readable_by_all():
    changes = plan(settings={"toolkit_repository": "https://ann:hunter2@mirror.example/nvidia"})
    assert "hunter2" not in str([change.as_json() for change in changes])
    source = actions_of(changes, GuardedEdit)[0].files[-1]
    assert (b"hunter2" in source.after, source.mode) == (True, 0o600)


@pytest.mark.parametrize(
    ("user", "disruption"),
    [
        (container("team/train"), Disruption.DRAIN),
        (container("0123456789ab"), Disruption.RESTART),
        (container("team/web", has_cards=False), Disruption.NONE),
        (container("kube-system/gpuwright-device-plugin-x"), Disruption.NONE),
        (container("kube-system/gpuwright-node-agent-x"), Disruption.NONE),
    ],
)
def test_packages_can_take_the_cards_from_running_work(user, disruption):
    install = plan(containers=[user])[-1]
    assert install.disruption == disruption
    assert (user["name"] in install.consent_reason) == (disruption != Disruption.NONE)
