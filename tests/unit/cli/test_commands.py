"""The commands that never connect, as a user runs them."""

import json
import subprocess
import sys

import yaml

# A fake ssh. With -G it prints its options. Any other call is recorded as an attempt to connect.
SSH = '#!/bin/sh\ncase " $* " in *" -G "*) exec ssh -F none "$@" ;; esac\ntouch "$0.dialled"\nexit 255\n'


def gpuwright(folder, *arguments):
    command = [sys.executable, "-m", "gpuwright", *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, stdin=subprocess.DEVNULL)


def inventory_with_fake_ssh(write, folder, variables=""):
    hosts = "[control_plane]\ncp1:2201\n[gpu]\ncp1\ng1:2202\n"
    hosts += "[all:vars]\nansible_host=127.0.0.1\nansible_user=ops\n"
    write({"hosts.ini": f"{hosts}ansible_ssh_executable={folder}/guard\n{variables}", "guard": SSH})
    (folder / "guard").chmod(0o755)


def test_init_writes_a_valid_inventory_and_never_overwrites(tmp_path, load):
    assert gpuwright(tmp_path, "init").returncode == 0
    starter = (tmp_path / "hosts.ini").read_text()
    assert {role for one in load(starter).inventory.targets.values() for role in one.roles} == {
        "control_plane",
        "gpu",
    }
    (tmp_path / "hosts.ini").write_text("mine")
    again = gpuwright(tmp_path, "init")
    assert (again.returncode, (tmp_path / "hosts.ini").read_text()) == (2, "mine")


def test_inventory_as_json(tmp_path, write):
    inventory_with_fake_ssh(write, tmp_path)
    result = gpuwright(tmp_path, "inventory", "--json", "-i", "hosts.ini")
    assert (result.returncode, result.stderr) == (0, "")
    rows = [
        [host[key] for key in ("name", "address", "port", "user", "roles")]
        for host in json.loads(result.stdout)["hosts"]
    ]
    assert rows == [
        ["cp1", "127.0.0.1", 2201, "ops", ["control_plane", "gpu"]],
        ["g1", "127.0.0.1", 2202, "ops", ["gpu"]],
    ]
    assert not (tmp_path / "guard.dialled").exists()


def test_bad_input_is_one_line_and_status_2(tmp_path, write):
    write({"hosts.ini": "[gpu]\ng1 oops\n"})
    result = gpuwright(tmp_path, "inventory", "--json", "-i", "hosts.ini")
    assert (result.returncode, result.stdout) == (2, "")
    (message,) = result.stderr.splitlines()
    assert "hosts.ini line 2" in message


def test_render_follows_the_settings(tmp_path, write):
    inventory_with_fake_ssh(write, tmp_path, "gpuwright_namespace=notebooks\n")
    objects = list(yaml.safe_load_all(gpuwright(tmp_path, "render", "-i", "hosts.ini").stdout))
    kinds = [item["kind"] for item in objects]
    assert (kinds.count("DaemonSet"), kinds.count("Secret")) == (3, 0)
    assert objects[kinds.index("Deployment")]["metadata"]["namespace"] == "notebooks"
    assert not (tmp_path / "guard.dialled").exists()
