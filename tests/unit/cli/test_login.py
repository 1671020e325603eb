"""Reading the login that `gpuwright login` has stored."""

import json

import pytest

from gpuwright import InputError
from gpuwright.cli import login
from gpuwright.shared.portal_client import PortalClient

SAVED = {"format": 1, "url": "https://127.0.0.1:1", "token": "secret", "fingerprint": ""}


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    login.folder().mkdir()
    return login.folder() / "login.json"


def test_a_login_of_format_1_is_read(path):
    path.write_text(json.dumps(SAVED))
    assert login.stored() == PortalClient("https://127.0.0.1:1", "secret", "")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"format": 2}', "newer gpuwright"),
        (json.dumps(SAVED | {"format": None}), "damaged"),
        (json.dumps(SAVED | {"token": None}), "damaged"),
        (json.dumps(SAVED)[:-9], "damaged"),
        ("[]", "damaged"),
    ],
)
def test_a_damaged_login_is_told_from_a_newer_one(path, text, cause):
    path.write_text(text)
    with pytest.raises(InputError, match=cause):
        login.stored()
