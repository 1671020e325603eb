import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuwright.controller.formats.edits.docker import DockerWanted, edit_daemon_json
from gpuwright.shared.errors import InputError
from tests.unit.controller.formats.edits.support import DATA, changed_lines, seeded

SITE = (DATA / "daemon.json").read_bytes()
NVIDIA = {"path": "/usr/bin/nvidia-container-runtime"}
OURS = {"runtimes": {"nvidia": NVIDIA}, "default-runtime": "nvidia"}


def edit(original, flags="", **wanted):
    return edit_daemon_json("daemon.json", original, DockerWanted(**wanted), ["dockerd", *flags.split()])


def test_adds_our_lines_in_the_style_of_the_file():
    result = edit(SITE)
    assert changed_lines(SITE, result.content) == [
        '-        "runsc": {"path": "/opt/runsc"}',
        '+        "runsc": {"path": "/opt/runsc"},',
        '+        "nvidia": {',
        '+            "path": "/usr/bin/nvidia-container-runtime"',
        "+        }",
        '-    "mtu": 1450',
        '+    "mtu": 1450,',
        '+    "default-runtime": "nvidia"',
    ]
    assert not result.needs_restart


@pytest.mark.parametrize("original", [None, b"", b"\n", b"\xef\xbb\xbf", b"{}", b'{"runtimes": null}'])
def test_starts_from_nothing(original):
    result = edit(original)
    assert json.loads(result.content) == OURS
    assert any("was empty" in note for note in result.notes) == (original in (b"", b"\n", b"\xef\xbb\xbf"))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_any_encoding_becomes_utf8_only_when_the_file_changes(encoding):
    expected = edit(SITE).content.replace(b"\n", b"\r\n")
    assert edit(SITE.decode().replace("\n", "\r\n").encode(encoding)).content == expected
    done = expected.decode().encode(encoding)
    assert edit(done).content == done


@pytest.mark.parametrize(
    ("original", "message"),
    [
        (b'{"debug":false,}', "line 1, column 15: trailing comma"),
        (b'{"dns": [\r\n "a",\r\n]}', "line 2, column 5: trailing comma"),
        (b'{"debug":false}\n{"ipv6":false}', "line 2, column 1: a second JSON value"),
        (b'{"a":"hunter2",\n "a":2}', "line 2, column 2: duplicate key"),
        (b"{\n// hunter2\n}", "line 2, column 1: JSON has no comments"),
        (b'{"a": "hunter2', "line 1, column 7: unterminated string"),
        (b'{"a": hunter2}', "line 1, column 7: expected a JSON value"),
        (b'{"a": NaN}', "expected a JSON value"),
        (b'{"a": 1', "ends too early"),
        (b'{"a": "hunter2\xe9"}', "line 1, column 15: not valid UTF-8"),
        (b"[]", "expected a mapping"),
        (b'{"runtimes": ["hunter2"]}', "line 1, column 2: runtimes must be a mapping"),
        (b'{"default-runtime": "kata"}', "column 2: the default runtime is kata.*replace_default_runtime"),
        pytest.param(b'{"a":' + b"[" * 5000, "nested over 64 deep", id="deep"),
        pytest.param(b'{"a":' + b"1" * 5000 + b"}", "too long", id="long-number"),
        pytest.param(b" " * (1 << 20) + b"{}", "larger than 1 MiB", id="large"),
    ],
)
def test_refuses_with_a_place_and_no_secret(original, message):
    with pytest.raises(InputError, match=f"^daemon.json.*{message}") as caught:
        edit(original)
    assert "hunter2" not in str(caught.value)


def test_a_third_default_is_replaced_only_with_consent():
    original = b'{"default-runtime": "kata"}'
    assert json.loads(edit(original, replace_default_runtime=True).content) == OURS
    assert json.loads(edit(original, default_runtime=False).content)["default-runtime"] == "kata"


def test_keeps_a_custom_path():
    original = b'{"runtimes":{"nvidia":{"path":"/opt/n"}},"default-runtime":"nvidia"}'
    assert edit(original).content == original


@pytest.mark.parametrize(
    ("flags", "key", "named"),
    [
        ("-s overlay2", "storage-driver", "-s"),
        ("-soverlay2", "storage-driver", "-s"),
        ("-Dl warn", "log-level", "-l"),
        ("-H fd://", "hosts", "-H"),
        ("--live-restore --exec-opt=a=b", "exec-opts", "--exec-opt"),
        ("--https-proxy http://u:hunter2@p", "https-proxy", "--https-proxy"),
    ],
)
def test_refuses_an_option_that_a_flag_also_gives(flags, key, named):
    with pytest.raises(InputError, match=f'"{key}" is also given by dockerd\'s {named} flag') as caught:
        edit(json.dumps({key: "hunter2"}).encode(), flags)
    assert "hunter2" not in str(caught.value)


def test_does_not_repeat_what_flags_give():
    flags = (
        "--add-runtime nvidia=/n --default-runtime=nvidia --log-opt max-size=1m --registry-mirror http://m/"
    )
    result = edit(b"{ }", flags, log_options={"max-size": "1m"}, registry_mirrors=("http://m",))
    assert result.content == b"{ }"


@pytest.mark.parametrize(
    ("flags", "wanted"),
    [
        ("--default-runtime runc", {}),
        ("--log-driver=journald", {"log_driver": "local"}),
        ("--log-opt max-file=3", {"log_options": {"max-size": "1m"}}),
        ("--registry-mirror=http://a", {"registry_mirrors": ("http://b",)}),
    ],
)
def test_refuses_to_make_a_clash(flags, wanted):
    with pytest.raises(InputError, match=flags.replace("=", " ").split()[0]):
        edit(None, flags, **wanted)


@pytest.mark.parametrize(
    ("flags", "wanted", "restart"),
    [
        ("", {"registry_mirrors": ("http://m",)}, False),
        ("", {"log_driver": "json-file"}, False),
        ("", {"log_driver": "local"}, True),
        ("", {"log_options": {"max-size": "1m"}}, True),
        ("--add-runtime crun=/crun", {}, True),
    ],
)
def test_restarts_only_where_a_reload_falls_short(flags, wanted, restart):
    assert edit(None, flags, **wanted).needs_restart is restart


@pytest.mark.parametrize(
    ("original", "flags", "expected"),
    [
        (None, "", False),
        (b'{"live-restore": true}', "", True),
        (None, "--live-restore -D", True),
        (None, "--live-restore=false", False),
    ],
)
def test_reports_live_restore(original, flags, expected):
    assert edit(original, flags).live_restore is expected


values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner, max_size=3),
    max_leaves=6,
)


@seeded
@given(
    site=st.dictionaries(st.text(max_size=6), values, max_size=4),
    runtimes=st.dictionaries(st.sampled_from(["crun", "kata"]), values),
    mirrors=st.lists(st.sampled_from(["http://a", "http://b"]), unique=True),
    indent=st.sampled_from([None, 0, 2, "\t"]),
    newline=st.sampled_from(["\n", "\r\n"]),
)
def test_is_idempotent_and_keeps_the_rest(site, runtimes, mirrors, indent, newline):
    site = {"runtimes": runtimes, **site, "registry-mirrors": mirrors}
    original = json.dumps(site, indent=indent, ensure_ascii=False).replace("\n", newline).encode()
    once = edit(original, registry_mirrors=("http://b",)).content
    assert json.loads(once) == site | {
        "runtimes": runtimes | {"nvidia": NVIDIA},
        "default-runtime": "nvidia",
        "registry-mirrors": list(dict.fromkeys([*mirrors, "http://b"])),
    }
    remaining = iter(once)
    assert all(byte in remaining for byte in original), "the edit only inserts"
    assert edit(once, registry_mirrors=("http://b",)).content == once
