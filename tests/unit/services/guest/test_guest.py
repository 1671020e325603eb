"""What runs in a workspace's pod, here on loopback and with the real OpenSSH client."""

import asyncio
import os
import subprocess
import sys
import threading

import pytest
from cryptography.hazmat.primitives import serialization as forms

from gpuwright.services.guest import activity, home, sshd
from gpuwright.shared.guest import hostkey
from tests.unit.services.builders import free_port

TOKEN = "a token"


class Served:
    def __init__(self, folder):
        self.folder, self.port, self.keys = folder, free_port(), folder / "authorized_keys"
        private = hostkey._key("ann").private_bytes(
            forms.Encoding.PEM, forms.PrivateFormat.OpenSSH, forms.NoEncryption()
        )
        (folder / "ann").write_bytes(private)
        (folder / "ann").chmod(0o600)
        (folder / "known").write_text(f"[127.0.0.1]:{self.port} {hostkey.public(TOKEN)}\n")
        self.logins = sshd.Logins(self.keys, folder)

    def argv(self, program, *arguments):
        options = {"Port": self.port, "IdentityFile": self.folder / "ann", "IdentitiesOnly": "yes"}
        options |= {"UserKnownHostsFile": self.folder / "known", "BatchMode": "yes"}
        options["KexAlgorithms"] = "curve25519-sha256"
        return [program, "-F", "none", *(f"-o{key}={value}" for key, value in options.items()), *arguments]

    def run(self, program, *arguments, stdin=b""):
        return subprocess.run(self.argv(program, *arguments), input=stdin, capture_output=True, timeout=20)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    served, loop = Served(tmp_path_factory.mktemp("sshd")), asyncio.new_event_loop()
    listener = loop.run_until_complete(sshd.listen("127.0.0.1", served.port, TOKEN, served.logins))
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    served.call = loop.call_soon_threadsafe
    yield served
    served.call(listener.close)
    served.call(loop.stop)
    thread.join()
    loop.close()


@pytest.fixture
def served(server, monkeypatch):
    monkeypatch.setattr(
        "gpuwright.services.guest.session.own_environment", lambda: {"SHELL": "/bin/sh", "CUDA": "12"}
    )
    server.keys.write_text(f"{hostkey.public('ann')} ann\n")
    return server


def test_a_command_has_the_variables_its_streams_and_its_status(served):
    data = os.urandom(3_000_000)
    done = served.run("ssh", "127.0.0.1", "cat; echo $CUDA >&2; exit 7", stdin=data)
    assert (done.returncode, done.stdout == data, done.stderr) == (7, True, b"12\n")
    assert (served.folder / activity.LOGIN).exists()


def test_a_shell_has_a_controlling_terminal_and_loses_no_output(served):
    done = served.run("ssh", "-tt", "127.0.0.1", stdin=b"echo on-$CUDA >/dev/tty; seq 20000; exit 3\n")
    assert done.returncode == 3
    assert b"on-12\r\n" in done.stdout
    assert b"19999\r\n20000\r\n" in done.stdout


def test_sftp_copies_a_file(served, tmp_path):
    batch = f"put {served.keys} {tmp_path}/copy".encode()
    assert served.run("sftp", "-b", "-", "127.0.0.1", stdin=batch).returncode == 0
    assert (tmp_path / "copy").read_text() == served.keys.read_text()


def test_a_revoked_key_ends_its_login_and_gets_no_other(served):
    argv = served.argv("ssh", "127.0.0.1", "echo in; read line")
    with subprocess.Popen(
        argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as login:
        assert login.stdout.readline() == b"in\n"
        served.keys.write_text(f"{hostkey.public('bob')}\n")
        served.call(served.logins.review)
        assert login.wait(10) == 255
    assert b"Permission denied (publickey)." in served.run("ssh", "127.0.0.1", "true").stderr


HEADER = "sl local_address rem_address st\n"


@pytest.mark.parametrize(
    ("path", "content", "in_use"),
    [
        ("net/tcp", f"{HEADER}0: 0100007F:1F90 0100007F:C000 01", True),
        ("net/tcp6", f"{HEADER}0: {'0' * 32}:1F90 {'0' * 32}:C000 01", True),
        ("net/tcp", f"{HEADER}0: 00000000:1F90 00000000:0000 0A", False),
        ("net/tcp", f"{HEADER}0: 0100007F:C000 0100007F:1F90 01", False),
        ("7/fd/3", "/dev/nvidia0", True),
        ("7/fd/3", "/dev/null", False),
        ("7/maps", "7f00 r-xp /usr/lib/orion/libcuda.so.1", True),
        (activity.LOGIN, "", True),
    ],
)
def test_the_idle_limit_counts_from_the_last_use(tmp_path, path, content, in_use):
    for folder in ("net", "7/fd"):
        (tmp_path / folder).mkdir(parents=True)
    watch = activity.Watch(tmp_path, 100, 8080, proc=tmp_path, clock=iter([-60, 60, 120, 160]).__next__)
    (tmp_path / path).symlink_to(content) if "fd" in path else (tmp_path / path).write_text(content)
    watch.look()
    (tmp_path / path).unlink(missing_ok=True)
    watch.look()
    assert (tmp_path / activity.IDLE).exists() != in_use
    watch.look()
    assert (tmp_path / activity.IDLE).exists()


def test_no_limit_never_asks_for_a_stop(tmp_path):
    activity.Watch(tmp_path, 0, proc=tmp_path, clock=iter([0, 10**9]).__next__).look()
    assert not (tmp_path / activity.IDLE).exists()


def test_the_supervisor_ends_with_its_servers_status(tmp_path):
    argv = [
        sys.executable,
        "-m",
        "gpuwright.services.guest",
        f"--notes={tmp_path}",
        "supervise",
        "--idle=0",
        "--",
    ]
    assert subprocess.run([*argv, "sh", "-c", "exit 5"]).returncode == 5


def test_wiping_follows_no_link(tmp_path):
    for folder in ("home/.cache", "outside"):
        (tmp_path / folder).mkdir(parents=True)
        (tmp_path / folder / "file").touch()
    (tmp_path / "home/link").symlink_to(tmp_path / "outside")
    home.wipe(tmp_path / "home")
    assert not list((tmp_path / "home").iterdir())
    assert (tmp_path / "outside/file").exists()
