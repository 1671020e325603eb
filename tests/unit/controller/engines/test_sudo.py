"""Becoming root, against stand-ins that ask for a password as the two kinds of sudo do."""

import shutil
import sys
import types

import pytest
from ansible.plugins.loader import become_loader, shell_loader

from gpuwright.controller.config.inventory.login import Login
from gpuwright.controller.engines.ansible.shell import AnsibleShell
from gpuwright.controller.engines.pyinfra.openssh import Connection

PASSWORD = " it's a \\ $ecret "
INPUT = b"first\n\0second" * 50_000
# sudo-rs 0.2.5 has no -A, puts the prompt in brackets, and reads through a buffer (src/pam/converse.rs and
# rpassword.rs). The original reads byte by byte. Like sudo's I/O log, `input` records what the command gets.
SUDO = f"""\
import os, subprocess, sys
kind, folder, *words = sys.argv[1:]
options, command = words[: words.index("--")], words[words.index("--") + 1 :]
open(f"{{folder}}/seen", "w").write(repr([sys.argv, dict(os.environ)]))
print("sudo: unable to resolve host", file=sys.stderr, flush=True)
if "-A" in options or (kind != "nopasswd" and "-n" in options):
    sys.exit("sudo: a password is required")
for attempt in range(0 if kind == "nopasswd" else 3):
    prompt = options[options.index("-p") + 1]
    os.write(2, (f"[sudo: {{prompt}}] Password: " if kind == "rs" else prompt).encode())
    line = open(0, "rb", buffering=8192 if kind == "rs" else 0, closefd=False).readline()
    open(f"{{folder}}/tried", "ab").write(line)
    if line == {f"{PASSWORD}{chr(10)}".encode()!r}:
        break
    if not line:
        sys.exit("sudo: no password was provided")
    print("Sorry, try again.", file=sys.stderr, flush=True)
logged = ["sh", "-c", 'tee "$0/input" | "$@"', folder, *command]
sys.exit(subprocess.run(logged, env={{"PATH": os.environ["PATH"]}}).returncode)
"""


@pytest.fixture(params=["dash", "bash"])
def as_user(request, tmp_path, program):
    """Runs a command as root for a user who is not, on a host whose sh is either shell."""
    program("id", "echo 1000")
    (tmp_path / "bin/sh").symlink_to(shutil.which(request.param))
    (tmp_path / "sudo.py").write_text(SUDO)

    def run(kind, password, command, stdin=INPUT):
        sudo = (sys.executable, "-IS", str(tmp_path / "sudo.py"), kind, str(tmp_path))
        connection = Connection("gpu1", Login("local", (), sudo, sudo_password=password))
        return connection.run(command, stdin, root=True, timeout=60)

    return run


@pytest.mark.parametrize("kind", ["original", "rs", "nopasswd"])
def test_the_password_reaches_only_a_sudo_that_asks(as_user, tmp_path, kind):
    code, out, err = as_user(kind, PASSWORD, "cat; env >&2; printf 'last words' >&2; exit 3")
    assert (code, out) == (3, INPUT)
    assert err.startswith(b"sudo: unable to resolve host\n")
    assert err.endswith(b"last words")
    assert (tmp_path / "input").read_bytes() == INPUT
    assert b"ecret" not in err + (tmp_path / "seen").read_bytes()


@pytest.mark.parametrize("kind", ["original", "rs"])
def test_a_wrong_password_is_tried_once_and_nothing_after_it(as_user, tmp_path, kind):
    code, out, err = as_user(kind, "wrong", "echo ran")
    assert (code, out) == (1, b"")
    assert b"no password was provided" in err
    assert (tmp_path / "tried").read_bytes() == b"wrong\n"


def test_root_needs_no_sudo_and_its_command_gets_no_password(as_user, tmp_path, program):
    program("id", "echo 0")
    assert as_user("rs", PASSWORD, "cat; env | grep ecret")[1] == INPUT
    assert not (tmp_path / "seen").exists()


def test_without_a_password_sudo_never_prompts_and_quoting_survives(as_user):
    assert as_user("nopasswd", None, """printf %s "it's \\$HOME"; exit 3""", b"")[:2] == (3, b"it's $HOME")
    assert b"a password is required" in as_user("original", None, "true")[2]


@pytest.mark.parametrize(
    ("line", "is_prompt"),
    [("{}", True), ("[sudo: {}] Password: ", True), ('debug1: Sending command: sudo -p "{}"', False)],
)
def test_ansible_recognises_the_prompt_of_either_sudo(line, is_prompt):
    become = become_loader.get("sudo")
    become.set_options(direct={"become_pass": PASSWORD})
    AnsibleShell("gpu1", types.SimpleNamespace(_connection=types.SimpleNamespace(become=become)), {})
    become.build_become_command("true", shell_loader.get("sh"))
    assert become.check_password_prompt(line.format(become.prompt).encode()) == is_prompt
