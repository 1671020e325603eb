"""Each thing that the manual promises of an ssh workspace, with OpenSSH's clients on loopback.

The server is started as in a pod: by the supervisor, in a process of its own, with a home.
"""

import contextlib
import os
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

from gpuwright.shared.guest import hostkey
from tests.unit.services.builders import free_port
from tests.unit.services.guest.test_guest import TOKEN, Served

HOST = "127.0.0.1"
# scp speaks SFTP from OpenSSH 9.0 on. -O asks for its older protocol.
PROTOCOLS = pytest.mark.parametrize("scp", [("scp",), ("scp", "-O")], ids=["sftp", "legacy"])


def connect(address, family=socket.AF_INET):
    """Return a connection, once something listens there."""
    for _ in range(600):
        client = socket.socket(family)
        if client.connect_ex(address) == 0:
            client.settimeout(30)
            return client
        client.close()
        time.sleep(0.1)
    raise AssertionError(f"Nothing listens on {address}.")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    served = Served(tmp_path_factory.mktemp("pod"))
    served.home = served.folder / "home"
    served.home.mkdir()
    served.keys.write_text(f"{hostkey.public('ann')}\n")
    (served.folder / "token").write_text(TOKEN)
    guest = [
        sys.executable,
        "-m",
        "gpuwright.services.guest",
        f"--notes={served.folder}",
        f"--keys={served.keys}",
    ]
    sshd = [*guest, "sshd", f"--address={HOST}", f"--port={served.port}", f"--token={served.folder}/token"]
    # SHLVL is what an entry point that is a shell script leaves.
    env = {"HOME": str(served.home), "USER": "user", "PATH": os.environ["PATH"], "SHLVL": "1"}
    with subprocess.Popen([*guest, "supervise", "--idle=0", "--", *sshd], env=env, cwd="/") as process:
        try:
            connect((HOST, served.port)).close()
            yield served
        finally:
            process.terminate()


@pytest.fixture
def served(server):
    shutil.rmtree(server.home / ".local", ignore_errors=True)
    for path in server.home.iterdir():
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    return server


def succeed(served, *argv, **options):
    done = served.run(*argv, **options)
    assert (done.returncode, done.stderr) == (0, b"")
    return done.stdout.decode()


def files(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def tree(tmp_path):
    (tmp_path / "tree/inner folder").mkdir(parents=True)
    (tmp_path / "tree/large").write_bytes(os.urandom(1_000_000))
    (tmp_path / "tree/small").write_text("small")
    (tmp_path / "tree/inner folder/é empty").touch()
    return tmp_path / "tree"


@PROTOCOLS
@pytest.mark.parametrize("target", ["", "~", "~/", ".", "~/large"])
def test_scp_uploads_to_the_home(served, tree, scp, target):
    succeed(served, *scp, tree / "large", f"{HOST}:{target}")
    assert files(served.home) == {"large": (tree / "large").read_bytes()}


@PROTOCOLS
@pytest.mark.parametrize(
    ("source", "got"), [("large", {"large"}), ("~/small", {"small"}), ("*l*", {"large", "small"})]
)
def test_scp_downloads(served, tree, tmp_path, scp, source, got):
    for name in ("large", "small"):
        shutil.copy(tree / name, served.home)
    (tmp_path / "back").mkdir()
    succeed(served, *scp, f"{HOST}:{source}", tmp_path / "back")
    assert files(tmp_path / "back") == {name: (tree / name).read_bytes() for name in got}


@PROTOCOLS
def test_scp_copies_a_folder_both_ways_with_its_times_and_modes(served, tree, tmp_path, scp):
    (tree / "small").chmod(0o750)
    os.utime(tree / "small", (10**9, 10**9))
    succeed(served, *scp, "-rp", tree, f"{HOST}:copy")
    succeed(served, *scp, "-rp", f"{HOST}:copy", tmp_path / "back")
    assert files(tmp_path / "back") == files(served.home / "copy") == files(tree)
    about = (tmp_path / "back/small").stat()
    assert (about.st_mode & 0o777, about.st_mtime) == (0o750, 10**9)


@PROTOCOLS
def test_scp_fails_where_nothing_was_copied(served, tree, scp):
    for ends in ((f"{HOST}:absent", tree), (tree / "small", f"{HOST}:absent/folder/file")):
        done = served.run(*scp, *ends)
        assert done.returncode == 1
        assert b"No such file" in done.stderr


def test_sftp_manages_files(served, tree):
    batch = [f"put -r {tree}", "cd tree", "rename small moved", "ln -s moved link", "ln moved hard"]
    batch += ["chmod 600 moved", "rm large", "mkdir made", "df", "ls -l", f"get link {tree}/back"]
    assert "moved" in succeed(served, "sftp", "-b", "-", HOST, stdin="\n".join(batch).encode())
    there = served.home / "tree"
    assert {path.name for path in there.iterdir()} == {"inner folder", "moved", "link", "hard", "made"}
    assert (os.readlink(there / "link"), (there / "hard").stat().st_mode & 0o777) == ("moved", 0o600)
    assert (tree / "back").read_text() == "small"


@pytest.mark.skipif(not shutil.which("rsync"), reason="rsync is not installed")
def test_rsync_copies_both_ways(served, tree, tmp_path):
    rsync = ["rsync", "-a", "-e", shlex.join(served.argv("ssh"))]
    subprocess.run([*rsync, f"{tree}/", f"{HOST}:copy"], check=True, timeout=60)
    subprocess.run([*rsync, f"{HOST}:~/copy/", tmp_path / "back"], check=True, timeout=60)
    assert files(tmp_path / "back") == files(served.home / "copy") == files(tree)


@pytest.mark.parametrize("terminal", ["-T", "-tt"])
def test_a_command_has_the_users_tools_and_bashrc(served, terminal):
    tool = served.home / ".local/bin/tool"
    tool.parent.mkdir(parents=True)
    tool.write_text('#!/bin/sh\necho "$FOO $LOGNAME $PWD $SSH_CLIENT"\n')
    tool.chmod(0o755)
    (served.home / ".bashrc").write_text("export FOO=1\n")
    *seen, client_port, port = served.run("ssh", terminal, HOST, "tool").stdout.decode().split()
    assert (seen, port) == (["1", "user", str(served.home), HOST], str(served.port))
    assert client_port.isdigit()


def test_a_shell_reads_bashrc(served):
    (served.home / ".bashrc").write_text("export FOO=41\n")
    assert b"is-42\r\n" in served.run("ssh", "-tt", HOST, stdin=b"echo is-$((FOO + 1)); exit\n").stdout


@contextlib.contextmanager
def forwarding(served, *options):
    with subprocess.Popen(served.argv("ssh", "-N", "-oExitOnForwardFailure=yes", *options, HOST)) as process:
        try:
            yield
        finally:
            process.terminate()


def assert_joined(client, listener):
    listener.settimeout(30)
    client.sendall(b"ping")
    with listener.accept()[0] as accepted:
        assert accepted.recv(4) == b"ping"
        accepted.sendall(b"pong")
    assert client.recv(4) == b"pong"


@pytest.mark.parametrize("direction", ["-L", "-R"])
def test_a_port_is_forwarded(served, direction):
    with socket.create_server((HOST, 0)) as listener:
        entry = free_port()
        route = f"{HOST}:{entry}:{HOST}:{listener.getsockname()[1]}"
        with forwarding(served, direction, route), connect((HOST, entry)) as client:
            assert_joined(client, listener)


def test_socks_works_as_vs_code_uses_it(served):
    with socket.create_server((HOST, 0)) as listener:
        entry, port = free_port(), listener.getsockname()[1]
        with forwarding(served, "-D", f"{HOST}:{entry}"), connect((HOST, entry)) as client:
            client.sendall(b"\4\1" + port.to_bytes(2) + socket.inet_aton(HOST) + b"\0")
            assert client.recv(8)[1] == 0x5A  # Granted.
            assert_joined(client, listener)


@pytest.fixture
def short_folder():
    """Give a short path, because pytest's folders can be too long for a socket."""
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


def test_a_port_is_forwarded_to_a_unix_socket(served, short_folder):
    with socket.create_server(str(short_folder / "s"), family=socket.AF_UNIX) as listener:
        entry = free_port()
        with forwarding(served, "-L", f"{HOST}:{entry}:{short_folder}/s"), connect((HOST, entry)) as client:
            assert_joined(client, listener)


def test_the_agent_is_forwarded(served, short_folder, monkeypatch):
    monkeypatch.setenv("SSH_AUTH_SOCK", path := str(short_folder / "agent"))
    with subprocess.Popen(["ssh-agent", "-D", "-a", path], stdout=subprocess.DEVNULL) as agent:
        try:
            connect(path, socket.AF_UNIX).close()
            subprocess.run(["ssh-add", "-q", served.folder / "ann"], check=True)
            assert succeed(served, "ssh", "-A", HOST, "ssh-add -L").startswith(hostkey.public("ann"))
        finally:
            agent.terminate()
