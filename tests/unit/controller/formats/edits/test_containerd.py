import tomllib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuwright.controller.formats.edits.containerd import ContainerdWanted, edit_containerd
from gpuwright.shared.errors import InputError
from tests.unit.controller.formats.edits.support import DATA, changed_lines, seeded

MAIN = "/etc/containerd/config.toml"
DROP_IN = "/etc/containerd/conf.d/a.toml"
HOSTS = "/etc/containerd/certs.d/docker.io/hosts.toml"
V2, V3 = "io.containerd.grpc.v1.cri", "io.containerd.cri.v1.runtime"
CRI = f'plugins."{V2}"'
BINARY = "/usr/bin/nvidia-container-runtime"
SITE = (DATA / "config.toml").read_bytes()
MIRROR = ("https://mirror.example",)


def edit(files, version=None, **wanted):
    """Return the files that change, after checking that a second run changes none."""
    files = files if isinstance(files, dict) else {MAIN: files}
    files = {path: text.encode() if isinstance(text, str) else text for path, text in files.items()}
    changed = edit_containerd(MAIN, files, ContainerdWanted(**wanted), version).files
    assert not edit_containerd(MAIN, {**files, **changed}, ContainerdWanted(**wanted), version).files
    return changed


def plugin(content, name=V2):
    return tomllib.loads(content.decode())["plugins"][name]


def test_copies_runc_and_touches_nothing_else():
    assert [line for line in changed_lines(SITE, edit(SITE)[MAIN]) if line != "+"] == [
        '-      default_runtime_name = "runc"',
        '+      default_runtime_name = "nvidia"',
        f"+      [{CRI}.containerd.runtimes.nvidia]",
        '+        runtime_type = "io.containerd.runc.v2"',
        '+        base_runtime_spec = "/etc/containerd/base.json"',
        f"+        [{CRI}.containerd.runtimes.nvidia.options]",
        "+          SystemdCgroup = true",
        f'+          BinaryName = "{BINARY}"',
    ]


@pytest.mark.parametrize(
    ("files", "version", "declared", "name"),
    [
        ({}, (1, 6), 2, V2),
        ("# nothing yet", None, 2, V2),
        ("", (2, 0), 3, V3),
        ('root = "/srv"', (1, 7), None, "cri"),
        ("[plugins.cri]", (2, 1), None, "cri"),
        (f"[{CRI}]", (2, 1), None, V2),
        ("version = 2", (2, 1), 2, V2),
        ("version = 3", None, 3, V3),
        ("version = 4", (2, 3), 4, V3),
    ],
)
@pytest.mark.parametrize("systemd", [True, False])
def test_names_follow_the_schema_and_runc_stays_defined(files, version, declared, name, systemd):
    data = tomllib.loads(edit(files, version, systemd_cgroup=systemd)[MAIN].decode())
    runc = {"runtime_type": "io.containerd.runc.v2", "options": {"SystemdCgroup": systemd}}
    nvidia = runc | {"options": {"SystemdCgroup": systemd, "BinaryName": BINARY}}
    assert data.get("version") == declared
    assert data["plugins"] == {
        name: {"containerd": {"default_runtime_name": "nvidia", "runtimes": {"runc": runc, "nvidia": nvidia}}}
    }


def test_the_first_shim_names_its_binary_differently():
    runtimes = plugin(edit("[plugins.cri]\nsystemd_cgroup = true\n")[MAIN], "cri")["containerd"]["runtimes"]
    assert runtimes["nvidia"] == {
        "runtime_type": "io.containerd.runtime.v1.linux",
        "options": {"Runtime": BINARY},
    }


def test_enables_cri_and_keeps_the_other_entries():
    result = edit(f'version = 2\ndisabled_plugins = [\n  "zfs",  # unused\n  "{V2}",\n]\n')[MAIN]
    assert b'disabled_plugins = [\n  "zfs",  # unused\n]\n' in result


def test_completes_an_existing_runtime_and_keeps_its_path():
    original = SITE.decode() + f'[{CRI}.containerd.runtimes.nvidia.options]\nBinaryName = "/opt/n"\n'
    assert plugin(edit(original)[MAIN])["containerd"]["runtimes"]["nvidia"] == {
        "runtime_type": "io.containerd.runc.v2",
        "options": {"BinaryName": "/opt/n", "SystemdCgroup": True},
    }


@pytest.mark.parametrize(
    "original",
    [
        f'version = 2\n[{CRI}.containerd]\ndefault_runtime_name = "kata"',
        f'version = 2\n[{CRI}.containerd.default_runtime]\nruntime_type = "io.containerd.kata.v2"',
    ],
)
def test_a_third_default_is_replaced_only_with_consent(original):
    with pytest.raises(InputError, match=r"line 3, column 1: .*gpuwright_replace_default_runtime"):
        edit(original)
    assert b"kata" in edit(original, default_runtime=False)[MAIN]
    assert b"kata" not in edit(original, replace_default_runtime=True)[MAIN]


def importing(pattern):
    return {MAIN: f'imports = ["{pattern}"]\n'.encode() + SITE, DROP_IN: f"version = 2\n[{CRI}.registry]\n"}


def test_before_2_1_the_last_import_replaces_the_plugin():
    changed = edit(importing("/etc/containerd/conf.d/*.toml"), (2, 0))
    assert list(changed) == [DROP_IN]
    assert plugin(changed[DROP_IN])["containerd"]["runtimes"].keys() == {"runc", "nvidia"}


def test_from_2_1_imports_merge_key_by_key():
    files = importing("conf.d/*.toml")
    assert list(edit(files, (2, 1))) == [MAIN]
    files[DROP_IN] += f'[{CRI}.containerd]\ndefault_runtime_name = "runc"\n'
    changed = edit(files, (2, 1))
    assert plugin(changed[DROP_IN])["containerd"] == {"default_runtime_name": "nvidia"}
    assert plugin(changed[MAIN])["containerd"]["runtimes"]["nvidia"]["options"]["SystemdCgroup"] is True


def test_a_relative_pattern_may_or_may_not_match_in_containerd_1():
    changed = edit(importing("conf.d/*.toml"), (1, 6))
    assert [plugin(changed[path])["containerd"]["default_runtime_name"] for path in (MAIN, DROP_IN)] == [
        "nvidia"
    ] * 2


def test_a_star_stays_within_a_directory_and_a_cycle_ends():
    assert list(edit(importing("/etc/containerd/*.toml"), (1, 7))) == [MAIN]


def test_inline_mirrors_go_before_docker_hub():
    hub = f'[{CRI}.registry.mirrors."docker.io"]\nendpoint = ["https://registry-1.docker.io"]\n'
    for version in ((1, 6), (2, 1)):
        changed = edit(SITE + hub.encode(), version, registry_mirrors=MIRROR)
        assert list(changed) == [MAIN]
        endpoints = plugin(changed[MAIN])["registry"]["mirrors"]["docker.io"]["endpoint"]
        assert endpoints == [*MIRROR, "https://registry-1.docker.io"]


@pytest.mark.parametrize(
    ("original", "version"),
    [
        (f'version = 2\n[{CRI}.registry]\nconfig_path = "/etc/containerd/certs.d"', (1, 7)),
        ("version = 3", (2, 0)),
    ],
)
def test_mirrors_go_in_hosts_toml_where_that_is_in_use(original, version):
    own = b'[host."https://own.example"]  # first\n'
    changed = edit({MAIN: original, HOSTS: own}, version, registry_mirrors=MIRROR)
    assert b"mirror" not in changed[MAIN]
    assert changed[HOSTS].startswith(own)
    assert list(tomllib.loads(changed[HOSTS].decode())["host"]) == ["https://own.example", *MIRROR]
    assert tomllib.loads(edit(original, version, registry_mirrors=MIRROR)[HOSTS].decode()) == {
        "server": "https://registry-1.docker.io",
        "host": {MIRROR[0]: {"capabilities": ["pull", "resolve"]}},
    }


def test_encodings_and_line_ends():
    expected = edit(SITE)[MAIN]
    assert edit(SITE.decode().replace("\n", "\r\n").encode("utf-16"))[MAIN] == expected.replace(
        b"\n", b"\r\n"
    )
    assert edit(SITE.decode().encode("cp1252"))[MAIN] == expected.decode().encode("cp1252")


@pytest.mark.parametrize(
    ("original", "message"),
    [
        ('a = "hunter2"\n  a = "hunter2"', "line 2, column 3: duplicate key"),
        ("[hunter2]\n[hunter2]", "line 2, column 1: duplicate key or table"),
        ("version = 2\npassword = hunter2", "line 2, column 12: not valid TOML"),
        ("version = 2\n[plugins.cri.containerd.runtimes.nvidia]", "line 2, column 1: .*version 1 name"),
        (f"[{CRI}]", "line 1, column 1: .*version = 2"),
        ("version =\u00a02", "line 1, column 10: an invisible character"),
        ("version = 2\r[debug]\r", "bare CR"),
        ("version = 3", "containerd 1.7 cannot read"),
        ("version = 9", "version 9"),
        ('version = "hunter2"', "version must be a whole number"),
        ('plugins = "hunter2"', "plugins must be a table"),
        ('imports = ["gone.toml"]', "/etc/containerd/gone.toml does not exist"),
        pytest.param("a = " + "[" * 5000, "nested over 64 deep", id="deep"),
        pytest.param("a." * 5000 + "a = 1", "nested over 64 deep", id="dotted"),
        pytest.param("#" * (1 << 20) + "\n", "larger than 1 MiB", id="large"),
        pytest.param("".join(f"[t{n}]\n" for n in range(60_000)), "over 10000 keys and values", id="many"),
    ],
)
def test_refuses_with_a_place_and_no_secret(original, message):
    with pytest.raises(InputError, match=f"^{MAIN}.*{message}") as caught:
        edit(original, (1, 7))
    assert "hunter2" not in str(caught.value)


# One runc runtime, in each way that TOML can spell it.
SPELLINGS = [
    f"[{CRI}.containerd.runtimes.runc.options]\nSystemdCgroup = true",
    f"[plugins.'{V2}']\ncontainerd.runtimes.runc.options.SystemdCgroup = true",
    f"[ {CRI} . containerd.runtimes ]\n\trunc = {{ options = {{ SystemdCgroup = true }} }}",
    f"[{CRI}]\ncontainerd = {{runtimes.runc.options = {{SystemdCgroup = true}}}}",
    f"[{CRI}.containerd]\nruntimes = {{ runc = {{ options.SystemdCgroup = true }} }}",
    f"[{CRI}.containerd.runtimes.runc.options]\nSystemdCgroup = true\n[other]\n[{CRI}.containerd]",
]
NEIGHBOURS = [
    "# a [comment] = 'with' \"quotes",
    '[debug]\nlevel = """\n[not.a.table]\n\\""""  # why',
    "[grpc]\naddress = 'C:\\' # ]",
    f"[{CRI}.cni]\nbin_dirs = [\n  '/a', # ]\n]",
    "[[list]]\n'a=b' = 1.5\n[[list]]\nwhen = 2020-01-01 00:00:00Z",
    f'[{CRI}.containerd.runtimes.kata]\nruntime_type = "io.containerd.kata.v2"',
]


@seeded
@given(st.data(), st.sampled_from(SPELLINGS), st.sampled_from(["\n", "\r\n"]), st.sampled_from(["", "\n"]))
def test_is_idempotent_and_keeps_the_rest(data, spelling, newline, ending):
    neighbours = data.draw(st.lists(st.sampled_from(NEIGHBOURS), unique=True))
    if "containerd =" in spelling or "runtimes =" in spelling:
        neighbours = [block for block in neighbours if "kata" not in block]
    blocks = data.draw(st.permutations([spelling, *neighbours]))
    original = ("\n".join(["version = 2", *blocks]) + ending).replace("\n", newline)
    result = edit(original)[MAIN].decode()

    after = tomllib.loads(result)
    containerd = after["plugins"][V2]["containerd"]
    assert containerd.pop("default_runtime_name") == "nvidia"
    assert containerd["runtimes"].pop("nvidia")["options"] == {"SystemdCgroup": True, "BinaryName": BINARY}
    assert after == tomllib.loads(original)
    assert all(block.replace("\n", newline) in result for block in neighbours)
    assert result.count("\n") == result.count(newline)
