"""A repository key that expires and is extended. gpg makes both copies."""

import types

import pytest

from gpuwright.controller.config.settings import Settings
from gpuwright.controller.distributions.kubeadm.bootstrap import signing
from gpuwright.controller.execute import signing_keys
from gpuwright.controller.formats import openpgp
from gpuwright.controller.planning.membership import KUBERNETES_KEYRING, KUBERNETES_RPM_KEY, KUBERNETES_SOURCE
from gpuwright.lab.build import apt
from gpuwright.shared import pins
from gpuwright.shared.errors import GpuwrightError
from gpuwright.shared.kube.lease import new_run_id
from tests.unit.builders import encoded, notes_of, written
from tests.unit.controller.distributions.test_plan_cluster import LEADER, bare, joining, on_member

SOURCE = f"deb [signed-by={KUBERNETES_KEYRING}] https://pkgs.k8s.io/core:/stable:/v1.30/deb/ /\n".encode()
CURRENT = f"v{pins.KUBERNETES_VERSION.rpartition('.')[0]}"


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keys")
    fingerprint = apt.publish([], folder / "extended", folder / "expired")
    apt.publish([], folder / "stranger")
    copies = {path.name: openpgp.dearmour(path.read_bytes()) for path in folder.iterdir()}
    return types.SimpleNamespace(settings={"kubernetes_key_fingerprint": fingerprint}, **copies)


def fetch(keys, served, otherwise=None):
    """Fetch the key of 1.30 from a repository that serves these copies, by release."""

    def download(url):
        if (release := url.split("/")[-3]) not in served:
            raise GpuwrightError(f"cannot download {url}")
        return served[release]

    key = signing.key(Settings(**keys.settings), 30, "apt", otherwise)
    return signing_keys.fetch(key, download, "gpu1")


def member(keys, keyring, **facts):
    files = {KUBERNETES_SOURCE: SOURCE, KUBERNETES_KEYRING: keyring}
    return on_member(bare("cp1", membership=LEADER), files=files, settings=keys.settings, **facts)


def test_the_newest_signature_of_the_key_itself_says_whether_it_has_expired(keys):
    assert openpgp.fingerprints(keys.expired) == openpgp.fingerprints(keys.extended)
    assert openpgp.has_expired(keys.expired)
    assert not openpgp.has_expired(keys.extended)
    assert not openpgp.has_expired(keys.extended + keys.expired)
    assert openpgp.has_expired(keys.expired + keys.stranger)
    assert not any(openpgp.has_expired(keys.expired[:end]) for end in range(len(keys.expired)))


def test_an_ended_release_gets_the_key_from_a_current_one(keys):
    assert fetch(keys, {"v1.30": keys.expired, CURRENT: keys.extended}) == keys.extended
    assert fetch(keys, {"v1.30": keys.extended}) == keys.extended


def test_another_key_is_never_taken(keys):
    assert fetch(keys, {"v1.30": keys.expired, CURRENT: keys.stranger}) == keys.expired
    with pytest.raises(GpuwrightError, match="gpuwright_kubernetes_key_fingerprint expects"):
        fetch(keys, {"v1.30": keys.stranger, CURRENT: keys.extended})


@pytest.mark.parametrize(
    ("path", "system"), [(KUBERNETES_KEYRING, {"ID": "ubuntu"}), (KUBERNETES_RPM_KEY, {"ID": "rhel"})]
)
def test_a_host_that_is_to_join_replaces_only_an_expired_copy(keys, path, system):
    assert path in written(joining(files={path: keys.expired}, settings=keys.settings, os=system))
    assert path not in written(joining(files={path: keys.extended}, settings=keys.settings, os=system))


def test_a_node_gets_the_renewed_key_and_nothing_else(keys):
    assert member(keys, keys.extended) == []
    (path, key), *others = written(member(keys, keys.expired)).items()
    assert (path, others) == (KUBERNETES_KEYRING, [])
    assert key.url == "https://pkgs.k8s.io/core:/stable:/v1.30/deb/Release.key"
    assert fetch(keys, {CURRENT: keys.extended}, key.otherwise) == keys.extended


def test_a_renewal_that_finds_nothing_stops_no_run_and_is_tried_again_the_next_day(keys):
    assert fetch(keys, {}, otherwise=keys.expired) == keys.expired
    content = encoded({"": keys.expired})[""]
    record = {"path": KUBERNETES_KEYRING, "before": content, "after": content, "folders": []}
    entry = {"number": 1, "step": "cluster", "summary": "", "files": [record]}
    today = member(keys, keys.expired, journal=[entry | {"run": new_run_id()}])
    assert written(today) == {}
    assert "no renewed copy was found" in notes_of(today)[0]
    assert written(member(keys, keys.expired, journal=[entry | {"run": "20250101T000000Z-abcdef"}]))
