import json

import pytest

from gpuwright.controller.formats.edits.docker import needs_restart, spell_out_defaults

OURS = {"default-runtime": "nvidia", "runtimes": {"nvidia": {"path": "/n"}}, "registry-mirrors": ["http://m"]}
DEFAULTS = {"default-runtime": "runc", "runtimes": {}, "registry-mirrors": []}


def file(data):
    return None if data is None else json.dumps(data).encode()


@pytest.mark.parametrize(
    ("content", "former", "interim"),
    [
        (None, OURS, DEFAULTS),
        ({"mtu": 1, "default-runtime": ""}, OURS, DEFAULTS | {"mtu": 1}),
        ({"runtimes": {"a": {}}}, OURS, DEFAULTS | {"runtimes": {"a": {}}}),
        ({}, {"runtimes": OURS["runtimes"]}, {"runtimes": {}}),
        (DEFAULTS, OURS, None),
        ({}, DEFAULTS | {"log-driver": "local"}, None),
    ],
)
def test_a_removed_key_is_set_to_its_default(content, former, interim):
    result = spell_out_defaults("daemon.json", file(content), file(former))
    assert (result and json.loads(result)) == interim


@pytest.mark.parametrize(
    ("one", "other", "expected"),
    [
        (None, OURS, False),
        (None, {"log-opts": {}}, False),
        ({"debug": True}, {"debug": False}, False),
        ({"debug": True}, {}, True),
        (None, {"iptables": False}, True),
        (OURS, OURS | {"log-opts": {"max-size": "1m"}}, True),
    ],
)
def test_a_restart_is_needed_for_what_a_reload_ignores(one, other, expected):
    assert needs_restart("daemon.json", file(one), file(other)) is expected
    assert needs_restart("daemon.json", file(other), file(one)) is expected
