"""OpenSSH's programs, through the portal, to a workspace's real SSH server."""

import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from benchmarks.busy_portal.running import free_ports
from benchmarks.busy_portal.site import TOKEN
from gpuwright.shared import guest, names
from gpuwright.shared.polling import poll


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return result


def listens(*address):
    with socket.socket() as trial:
        return trial.connect_ex(address) == 0


@pytest.fixture(scope="module")
def home(portal, tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    published = wait_for(lambda: portal.site.objects.get(f"ConfigMap/team-vision/{names.PORTAL}"))
    (home / "keys").write_text(published["data"][guest.PORTAL_KEY_FILE])
    (home / "token").write_text(TOKEN)
    command = [
        sys.executable,
        "-m",
        "gpuwright.services.guest",
        f"--keys={home}/keys",
        f"--notes={home}",
        "sshd",
    ]
    command += [f"--address={portal.site.address}", "--port=2222", f"--token={home}/token"]
    with subprocess.Popen(
        command, cwd=home, env={"HOME": str(home), "USER": "user", "PATH": os.defpath}
    ) as server:
        wait_for(lambda: listens(portal.site.address, 2222))
        yield home
        server.terminate()


@pytest.fixture
def ann(portal, home, visit, tmp_path):
    ann = visit("ann")
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", tmp_path / "key"], check=True)
    ann.form("/account/keys", key=f"\ufeff{(tmp_path / 'key.pub').read_text().strip()} \r\n")
    (tmp_path / "known").write_text(f"portal {ann.api('GET', '/me').json()['ssh']['host_key']}\n")
    options = f"IdentityFile {tmp_path}/key\nUserKnownHostsFile {tmp_path}/known\nPort {portal.ports.ssh}\n"
    (tmp_path / "config").write_text(f"{options}HostName 127.0.0.1\nHostKeyAlias portal\nBatchMode yes\n")
    ann.argv = lambda program, *words: [program, "-F", tmp_path / "config", *words]
    ann.run = lambda *words, **more: subprocess.run(ann.argv(*words), capture_output=True, timeout=60, **more)
    return ann


def test_a_command_gets_its_input_its_terminal_and_its_exit_code(ann):
    data = os.urandom(20_000_000)
    done = ann.run("ssh", "shell@portal", "cat; echo problem >&2; exit 7", input=data)
    assert (done.returncode, done.stderr, done.stdout == data) == (7, b"problem\n", True)
    assert ann.run("ssh", "-tt", "shell@portal", "tty").stdout.startswith(b"/dev/pts/")


@pytest.mark.parametrize("protocol", [[], ["-O"]])
def test_scp_copies_a_file(ann, home, tmp_path, protocol):
    (tmp_path / "file").write_bytes(data := os.urandom(3_000_000))
    assert ann.run("scp", *protocol, tmp_path / "file", f"shell@portal:{home}/copy").returncode == 0
    assert (home / "copy").read_bytes() == data


def test_a_missing_rsync_is_named(ann):
    assert (
        b"image has no rsync" in ann.run("ssh", "shell@portal", "rsync --version >/dev/null; exit 127").stderr
    )


@pytest.mark.parametrize("way", ["-L", "-R"])
def test_ports_are_forwarded(ann, way):
    port = free_ports().web
    with socket.create_server(("127.0.0.1", 0)) as target:
        rule = f"127.0.0.1:{port}:127.0.0.1:{target.getsockname()[1]}"
        with subprocess.Popen(ann.argv("ssh", "-N", way, rule, "shell@portal")) as tunnel:
            try:
                wait_for(lambda: listens("127.0.0.1", port))
                target.settimeout(30)
                target.accept()[0].close()
                with socket.create_connection(("127.0.0.1", port), 30) as near, target.accept()[0] as far:
                    near.sendall(b"there")
                    far.sendall(b"back")
                    assert (far.recv(9), near.recv(9)) == (b"there", b"back")
            finally:
                tunnel.terminate()


def test_a_key_opens_only_its_owners_workspaces_and_only_until_it_is_removed(ann):
    assert b"Permission denied" in ann.run("ssh", "odd@portal", "true").stderr
    assert b"has no SSH server" in ann.run("ssh", "notes@portal", "true").stderr
    argv = ann.argv("ssh", "shell@portal", "echo in; cat")
    with subprocess.Popen(
        argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as session:
        assert session.stdout.readline() == b"in\n"
        [key] = ann.api("GET", "/keys").json()["keys"]
        ann.api("DELETE", f"/keys/{key['id']}")
        assert session.wait(30) == 255
        assert b"your access has ended" in session.stderr.read()


def test_after_login_the_command_needs_no_inventory(portal, tmp_path):
    env = {"XDG_CONFIG_HOME": str(tmp_path), "PATH": os.defpath}

    def gpuwright(*words, code=0):
        argv = [Path(sys.executable).with_name("gpuwright"), *words]
        done = subprocess.run(argv, capture_output=True, text=True, env=env, stdin=subprocess.DEVNULL)
        assert done.returncode == code, done.stderr
        return done.stdout + done.stderr

    link, fingerprint = portal.invitation("ann"), portal.control("check")["certificate_sha256"]
    assert fingerprint in gpuwright("login", link, code=2)
    assert "does not have that fingerprint" in gpuwright("login", link, "--fingerprint", "00" * 32, code=2)
    assert "as ann" in gpuwright("login", link, "--fingerprint", fingerprint.upper())
    assert (tmp_path / "gpuwright/login.json").stat().st_mode & 0o077 == 0
    assert [one["name"] for one in json.loads(gpuwright("workspace", "list", "--json"))["workspaces"]] == [
        "code",
        "notes",
        "shell",
    ]
    assert "job-ann-1" in gpuwright("job", "list") + gpuwright("queue")
    assert '"ann","vision"' in gpuwright("usage", "--csv", "--since=2d")
    assert "You have no workspace odd" in gpuwright("workspace", "stop", "odd", code=2)
    assert "token is revoked" in gpuwright("logout")
    assert "No inventory" in gpuwright("queue", code=2)


def test_a_namespace_that_loses_the_portals_key_gets_it_again(portal):
    def key():
        return portal.site.objects.get("ConfigMap/team-speech/gpuwright-portal", {}).get("data")

    first = poll(key, 30)
    portal.site.put({**portal.site.objects["ConfigMap/team-speech/gpuwright-portal"], "data": {}})
    assert poll(lambda: key() or None, 30) == first != {}
