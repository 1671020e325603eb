import json
import tomllib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuwright.controller.formats.edits.containerd import ContainerdWanted, edit_containerd
from gpuwright.controller.formats.edits.docker import DockerWanted, edit_daemon_json
from gpuwright.controller.formats.edits.revert import revert
from gpuwright.shared.errors import InputError
from tests.unit.controller.formats.edits.support import DATA, reverted, seeded
from tests.unit.controller.formats.edits.test_containerd import CRI, HOSTS, MAIN, MIRROR, SITE, SPELLINGS, V2

DAEMON = "/etc/docker/daemon.json"
SITE_DAEMON = (DATA / "daemon.json").read_bytes()


def docker(before, **wanted):
    return edit_daemon_json(DAEMON, before, DockerWanted(**wanted)).content


def containerd(before, **wanted):
    return edit_containerd(MAIN, {} if before is None else {MAIN: before}, ContainerdWanted(**wanted)).files[
        MAIN
    ]


def with_value(content, keys, value):
    data = parent = json.loads(content or b"{}")
    for key in keys[:-1]:
        parent = parent.setdefault(key, {})
    parent[keys[-1]] = [*parent.get(keys[-1], []), *value] if isinstance(value, list) else value
    return json.dumps(data).encode()


@pytest.mark.parametrize(
    ("before", "after", "current", "result"),
    [
        (b"\xff old", b"\x99new", b"\x99new", b"\xff old"),
        (None, b"\x99new", b"\x99new", None),
        (b"old", b"\x99new", None, None),
        (b"old", None, None, b"old"),
        (b"old", None, b"theirs", b"theirs"),
        (None, b"\x99new", b"\x99theirs", b"\x99theirs"),
        (None, b"-----BEGIN PGP\nVersion: 1\n\nQQ==\n", b"theirs", b"theirs"),
    ],
)
def test_a_file_of_no_known_format_is_all_or_nothing(before, after, current, result):
    assert revert("/usr/share/keyrings/k.gpg", before, after, current) == result


@pytest.mark.parametrize(
    ("before", "after", "current", "result"),
    [
        (None, b"deb a /\n", b"deb  a /\r\n\n", None),
        (None, b"deb a /\n", b"# mine\ndeb a /\ndeb  b /", b"# mine\ndeb  b /"),
        (b"# x", b"# x\ndeb a /\n", b"# x\ndeb a /\ndeb b /\n", b"# x\ndeb b /\n"),
        (b"deb o /", b"deb a /\n", b"deb a /\ndeb b /\n", b"deb o /\ndeb b /\n"),
        (None, b"deb a /\n", b"# deb a /\n", b"# deb a /\n"),
    ],
)
def test_an_apt_list_loses_our_line(before, after, current, result):
    assert reverted("a.list", before, after, current) == result


@pytest.mark.parametrize(
    ("path", "after", "current", "message"),
    [
        (DAEMON, docker(None), b'{\n"a": 1,}', "line 2, column 7: trailing comma"),
        ("/etc/containerd/site.conf", containerd(None), b"a = 1\n[b", "line 2.*not valid TOML"),
    ],
    ids=["json", "toml"],
)
def test_refuses_what_it_cannot_parse(path, after, current, message):
    with pytest.raises(InputError, match=f"^{path} {message}"):
        revert(path, None, after, current)


def test_daemon_json_keeps_its_layout():
    after = docker(SITE_DAEMON, registry_mirrors=MIRROR)
    result = reverted(DAEMON, SITE_DAEMON, after, after.replace(b"1450", b"9000"))
    assert result == SITE_DAEMON.replace(b"1450", b"9000")


@pytest.mark.parametrize("before", [None, b"", b"\n"])
def test_a_file_of_ours_that_was_only_reformatted_goes(before):
    after = docker(before)
    assert reverted(DAEMON, before, after, json.dumps(json.loads(after)).encode()) == before
    after = containerd(before)
    assert reverted(MAIN, before, after, after.replace(b" = ", b"=")) == before


def test_a_docker_runtime_that_others_use_stays_whole():
    after = docker(None)
    current = with_value(after, ("runtimes", "nvidia", "runtimeArgs"), ["--debug"])
    assert json.loads(reverted(DAEMON, None, after, current)) == {"runtimes": json.loads(current)["runtimes"]}
    after = docker(None, default_runtime=False)
    current = with_value(after, ("default-runtime",), "nvidia")
    assert reverted(DAEMON, None, after, current) == current


def test_a_deleted_runtime_does_not_become_the_default_again():
    before = b'{"default-runtime": "kata", "runtimes": {"kata": {"path": "/k"}}}'
    after = docker(before, replace_default_runtime=True)
    assert json.loads(reverted(DAEMON, before, after, docker(None))) == {"runtimes": {}}


def test_a_log_driver_stays_with_its_options():
    after = docker(None, log_driver="fluentd")
    current = with_value(after, ("log-opts", "fluentd-address"), "a")
    assert json.loads(reverted(DAEMON, None, after, current)).keys() == {"log-driver", "log-opts"}


@seeded
@given(
    st.sampled_from(
        [
            None,
            SITE_DAEMON,
            b'{"default-runtime": "runc", "registry-mirrors": ["http://a"], "log-opts": {"max-size": "1m"}}',
        ]
    ),
    st.booleans(),
    st.lists(
        st.sampled_from(
            [
                (("mtu",), 9000),
                (("runtimes", "kata", "path"), "/k"),
                (("registry-mirrors",), ["http://theirs"]),
                (("log-opts", "labels"), "team"),
                (("log-opts", "max-size"), "7g"),
                (("default-runtime",), "crun"),
            ]
        ),
        min_size=1,
        max_size=4,
    ),
)
def test_docker_is_left_with_the_foreign_edit_alone(before, default, edits):
    current = after = docker(
        before, default_runtime=default, registry_mirrors=MIRROR, log_options={"max-size": "9m"}
    )
    alone = before
    for keys, value in edits:
        current, alone = with_value(current, keys, value), with_value(alone, keys, value)
    assert json.loads(reverted(DAEMON, before, after, current)) == json.loads(alone)


@pytest.mark.parametrize("newline", [b"\n", b"\r\n"])
def test_config_toml_keeps_its_layout(newline):
    def foreign(content):
        return content.replace(b"pause:3.10", b"pause:4") + b"# The end" + newline

    before = SITE.replace(b"\n", newline)
    after = containerd(before, registry_mirrors=MIRROR)
    assert reverted(MAIN, before, after, foreign(after)) == foreign(before)


def test_a_header_of_ours_goes_though_its_table_stays():
    before = f"version = 2\n{SPELLINGS[0]}\n".encode()
    after = containerd(before)
    assert reverted(MAIN, before, after, b"# Theirs\n" + after) == b"# Theirs\n" + before


def test_a_config_toml_of_ours_keeps_its_version_for_others():
    after = containerd(None)
    assert reverted(MAIN, None, after, after + b"[debug]\nlevel = 'warn'\n") == (
        b"version = 2\n[debug]\nlevel = 'warn'\n"
    )
    result = reverted(MAIN, None, after, after.replace(b'= "nvidia"', b'= "nvidia"  # why?'))
    assert result.split() == b"version = 2 # why?".split()


def test_a_changed_containerd_runtime_stays_whole_and_keeps_runc():
    after = containerd(None)
    current = after.replace(b"BinaryName", b"Root = '/r'\nBinaryName")
    left, was = (
        tomllib.loads(content.decode())["plugins"][V2]["containerd"]
        for content in (reverted(MAIN, None, after, current), current)
    )
    assert left == {"runtimes": was["runtimes"]}


def test_hosts_toml_loses_our_mirror_unless_it_was_changed():
    after = edit_containerd(MAIN, {}, ContainerdWanted(registry_mirrors=MIRROR), (2, 1)).files[HOSTS]
    theirs = b'[host."http://theirs"]\n'
    assert reverted(HOSTS, None, after, after + theirs) == after.splitlines(keepends=True)[0] + theirs
    assert reverted(HOSTS, None, after, after + b"skip_verify = true\n") == after + b"skip_verify = true\n"


@seeded
@given(
    st.sampled_from([*SPELLINGS, "", f"[{CRI}.containerd]"]),
    st.sampled_from(["", 'disabled_plugins = ["cri"]', 'disabled_plugins = ["a", "cri", "b"]']),
    st.sampled_from(["", "# top\n", "root = '/r'\n"]),
    st.sampled_from(["\n# end", "\n[debug]\nx = nan # y\n", f"\n[{CRI}.cni]\nbin_dir = '/b'\n"]),
)
def test_containerd_is_left_with_the_foreign_edit_alone(spelling, disabled, head, tail):
    before = f"version = 2\n{disabled}\n{spelling}\n"
    after = containerd(before.encode(), registry_mirrors=MIRROR)
    result = reverted(MAIN, before.encode(), after, head.encode() + after + tail.encode()).decode()
    parsed = [tomllib.loads(text, parse_float=str) for text in (result, head + before + tail)]
    assert parsed[0] == parsed[1]
    assert result.startswith(head)
    assert result.endswith(tail)
