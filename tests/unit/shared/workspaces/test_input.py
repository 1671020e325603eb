"""What users type: nested settings, the options of `workspace create`, and key files."""

import textwrap

import pytest
from typer.testing import CliRunner

from gpuwright.cli import workspace_input
from gpuwright.cli.main import app
from gpuwright.controller.config.settings import Settings
from gpuwright.controller.tunnel.logins import SshLogin
from gpuwright.shared.errors import InputError
from gpuwright.shared.guest import hostkey

KEY = hostkey.public("ann")
BODY = "\n".join(textwrap.wrap(KEY.split()[1], 40))


def read(**variables):
    return Settings.from_variables("g1", {f"gpuwright_{name}": value for name, value in variables.items()})


def test_amounts_are_spelled_as_the_api_server_spells_them():
    given = {"cpu": 0.5, "cpu_limit": "2000m", "memory": "4096Mi", "memory_limit": "5G", "gpu_mem": " 4Gi "}
    kernel = read(kernels={"k": given}).kernels["k"]
    assert [getattr(kernel, key) for key in given] == ["500m", "2", "4Gi", "4769Mi", 4]


def test_a_kernel_has_the_flat_settings_as_its_defaults():
    given = '{"z": null, "cpu": {"gpu_mem": 0}, "big": {"gpus": 1, "image": "mine"}}'
    kernels = read(kernels=given, kernel_gpu_mem=3, kernel_image="stock", default_kernel="z").all_kernels()
    assert [(name, one.gpu_mem, one.image) for name, one in kernels.items()] == [
        ("z", 3, "stock"),
        ("big", None, "mine"),
        ("cpu", 0, "stock"),
    ]


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"gpu_men": 1}, "dev: there is no key 'gpu_men'; the nearest is gpu_mem"),
        ({"gpu_mem": -1}, "dev.gpu_mem: expected a number of GiB"),
        ({"gpu_mem": True}, "dev.gpu_mem: expected a number of GiB"),
        ({"gpu_mem": 1, "gpus": 1}, "only one of"),
        ({"memory": 4}, "dev.memory: expected a size with its unit"),
        ({"cpu": 2, "cpu_limit": 1}, "below the request"),
        ({"env": {"NVIDIA_VISIBLE_DEVICES": "all"}}, "is set by gpuwright"),
        ({"env": {"A B": "c"}}, "not a variable's name"),
        ({"image": "a b"}, "dev.image: expected an image"),
        ({"orion": {"memory_mb": 1, "ratio": 101}}, "dev.orion.ratio"),
        ({"kind": "ssh"}, "needs keys"),
        ({"keys": [KEY]}, "takes no keys"),
        ({"kind": "ssh", "keys": [f'command="x" {KEY}']}, "without options"),
    ],
)
def test_a_bad_key_is_named(keys, cause):
    with pytest.raises(InputError, match=f"^g1: gpuwright_workspaces.*{cause}"):
        read(workspaces={"dev": {"kind": "code-server", **keys}})


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["Dev;x", "--kind", "ssh"], "cannot be a workspace's name"),
        (["dev", "--kind", "ssh"], "needs --key FILE"),
        (["dev", "--kind", "vim"], "^--kind: input should be"),
        (["dev", "--kind", "jupyter", "--gpu-mem", "lots"], "^--gpu-mem: expected"),
        (["dev", "--kind", "jupyter", "--orion-ratio", "5"], "^--orion-mem: field required"),
        (["dev", "--kind", "jupyter", "--env", "NO_SUCH_VARIABLE"], "no such variable"),
    ],
)
def test_a_bad_option_is_refused_before_anything_is_reached(arguments, cause):
    with pytest.raises(InputError, match=cause):
        CliRunner().invoke(app, ["workspace", "create", *arguments], catch_exceptions=False)


@pytest.mark.parametrize(
    "content",
    [
        f"\ufeff# mine\r\n\r\n  {KEY}  \r\n".encode(),
        f"{KEY}\r\n".encode("utf-16"),
        f"---- BEGIN SSH2 PUBLIC KEY ----\r\nComment: a\r\n{BODY}\r\n---- END SSH2 PUBLIC KEY ----".encode(),
    ],
)
def test_a_key_file_is_read_as_it_is_saved(tmp_path, content):
    (tmp_path / "key").write_bytes(content)
    assert workspace_input.keys([tmp_path / "key"]) == [KEY]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (hostkey.private("ann"), "a private key"),
        (KEY[:-8].encode(), "line 1: the key is cut short"),
        (b"\n", "holds no key"),
        (b"#" * 70_000, "larger than 64 KiB"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_wrong_key_file_is_refused(tmp_path, content, cause):
    (tmp_path / "key").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        workspace_input.keys([tmp_path / "key"])


def test_a_commands_words_arrive_as_they_are():
    login = SshLogin("host", [])
    assert login.argv(["echo", "a b;", "$c"], False)[-1] == "echo 'a b;' '$c'"
    assert login.argv(["ls | wc"], False)[-1] == "ls | wc"
