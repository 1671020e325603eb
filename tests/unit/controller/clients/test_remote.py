import json
import os
import socket
import subprocess
import sys

import pytest

from gpuwright.controller.clients import remote
from gpuwright.controller.clients.remote import Output, Remote
from gpuwright.controller.config.inventory.login import Login
from gpuwright.controller.engines.pyinfra.openssh import Connection
from gpuwright.shared.errors import GpuwrightError, InputError, UnreachableError


class Local:
    def __init__(self, greeting=""):
        self.greeting, self.commands = greeting, []

    def run(self, command, stdin):
        self.commands.append(command)
        done = subprocess.run(["sh", "-c", command], input=stdin, capture_output=True)
        return Output(done.returncode, self.greeting + done.stdout.decode(), done.stderr.decode())


class Canned:
    def __init__(self, *output):
        self.output = Output(*output)

    def run(self, command, stdin):
        return self.output


@pytest.fixture
def echoing(monkeypatch):
    """The real bundle, with a main module that serves each request back."""
    echo = "def serve(operation, request): return {operation: request}"
    sources = [*remote._sources(), ("gpuwright.host.main", echo)]
    monkeypatch.setattr(remote, "_packed_sources", lambda: remote._packed(sources))


def test_a_request_travels_on_standard_input_past_a_talkative_profile(echoing):
    shell, request = Local("Welcome\n"), {"text": "hunter2 é\n"}
    assert Remote("gpu1", shell, sys.executable).call("result", request) == request
    assert "hunter2" not in shell.commands[0]


def test_a_reply_may_quote_the_marker(echoing):
    request = {"annotation": remote._MARKER}
    assert Remote("gpu1", Local(), sys.executable).call("result", request) == request


def test_an_old_python_is_named(program):
    pretence = "import sys; sys.version_info = (3, 6); sys.version = '3.6.9 (default)'"
    python = program("python", f'exec {sys.executable} -I -S -c "{pretence}\n$5"')
    with pytest.raises(InputError, match=r"gpu1: its Python is 3\.6\.9, and gpuwright needs 3\.8"):
        Remote("gpu1", Local(), python).call("none", {})


def test_a_missing_python_names_the_variable(tmp_path):
    with pytest.raises(InputError, match="ansible_python_interpreter"):
        Remote("gpu1", Local(), str(tmp_path / "absent")).call("none", {})


@pytest.mark.parametrize(
    ("output", "kind", "message"),
    [
        ((1, "", "sudo: a password is required"), GpuwrightError, "--ask-become-pass"),
        ((1, "", "sudo: 3 incorrect password attempts"), GpuwrightError, "--ask-become-pass"),
        ((1, "", "sudo-rs: Authentication failed, try again."), GpuwrightError, "--ask-become-pass"),
        ((1, "", "ann is not in the sudoers file."), GpuwrightError, "status 1: ann is not in the sudoers"),
        ((127, "", "sh: 1: exec: sudo: not found"), InputError, "needs sudo"),
        ((0, f'\n{remote._MARKER}{{"result": {{"a', ""), UnreachableError, "middle of a reply"),
    ],
)
def test_what_went_wrong_is_said_plainly(output, kind, message):
    with pytest.raises(GpuwrightError, match=f"^gpu1: .*{message}") as caught:
        Remote("gpu1", Canned(*output)).call("none", {})
    assert type(caught.value) is kind


def test_a_hosts_error_comes_without_credentials():
    reply = json.dumps({"error": "cannot download https://ann:hunter2@mirror.example/gpgkey"})
    with pytest.raises(GpuwrightError, match="gpu1: cannot download https://<hidden>@mirror"):
        Remote("gpu1", Canned(0, f"\n{remote._MARKER}{reply}", "")).call("none", {})


@pytest.mark.parametrize(
    ("python3", "used"), [(f"exit {remote._OLD_STATUS}", "python3.12"), ('exec {} "$@"', "python3")]
)
def test_a_versioned_python_is_used_where_python3_is_too_old(
    echoing, program, tmp_path, monkeypatch, python3, used
):
    program("python3", f": > {tmp_path}/python3; {python3.format(sys.executable)}")
    for name in ("python3.9", "python3.12"):
        program(name, f': > {tmp_path}/{name}; exec {sys.executable} "$@"')
    (tmp_path / "bin/sh").symlink_to("/bin/sh")
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    assert Remote("gpu1", Local()).call("result", {"a": 1}) == {"a": 1}
    assert {path.name for path in tmp_path.glob("python*")} == {"python3", used}


def test_a_closed_port_is_an_unreachable_host():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        ssh = ("ssh", "-F", os.devnull, f"-oPort={reserved.getsockname()[1]}")
        connection = Connection("gpu1", Login("127.0.0.1", ssh))
        try:
            with pytest.raises(UnreachableError, match=r"gpu1: not reached: .*refused|not installed"):
                connection.run("true")
        finally:
            connection.close()
