"""Running programs and finding processes."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
from typing import Any, Dict, Iterator, NamedTuple, Sequence

Json = Dict[str, Any]

NOT_FOUND = 127
TIMED_OUT = 124


class Failure(Exception):
    """An error whose message the controller shows to the operator."""


class Result(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def text(self) -> str:
        return (self.out + self.err).strip()


def run(argv: Sequence[str], stdin: bytes = b"", timeout: float = 60) -> Result:
    """Run a program and wait for it. A missing or hanging program gives a Result with the shell's code."""
    try:
        process = subprocess.Popen(
            argv,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env={**os.environ, "LC_ALL": "C"},
            start_new_session=True,
        )
    except OSError as error:
        return Result(NOT_FOUND, "", f"{argv[0]}: {error.strerror}")
    try:
        out, err = process.communicate(stdin, timeout)
    except subprocess.TimeoutExpired:
        # No wait after the kill: a process stuck inside the GPU driver cannot be reaped.
        with contextlib.suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)
        return Result(TIMED_OUT, "", f"{argv[0]} did not finish within {timeout:g} s")
    return Result(process.returncode, out.decode(errors="replace"), err.decode(errors="replace"))


def must(argv: Sequence[str], stdin: bytes = b"", timeout: float = 60) -> str:
    """Return a program's output. If it fails, raise Failure with its last lines."""
    result = run(argv, stdin, timeout)
    if result.code != 0:
        raise Failure(f"`{' '.join(argv)}` failed: {tail(result.text)}")
    return result.out


@contextlib.contextmanager
def environment(variables: dict[str, str]) -> Iterator[None]:
    """Set variables for the programs that the block runs."""
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            del os.environ[name]
        os.environ.update(before)


def tail(text: str, lines: int = 12) -> str:
    return "\n".join(line[:400] for line in text.strip().splitlines()[-lines:])


def read_text(path: str) -> str:
    """Return the file's text, or "" if it cannot be read."""
    try:
        with open(path, encoding="utf-8", errors="replace") as file:
            return file.read()
    except OSError:
        return ""


class Process(NamedTuple):
    pid: int
    argv: list[str]

    @property
    def program(self) -> str:
        """The running binary's path, even if an upgrade has replaced the file, or argv[0] if unknown."""
        try:
            path = os.readlink(f"/proc/{self.pid}/exe")
        except OSError:
            return self.argv[0]
        return path.replace(" (deleted)", "")

    def shares(self, namespace: str) -> bool:
        """Tell whether the process is in the host's own namespace of this kind."""
        try:
            return os.readlink(f"/proc/{self.pid}/ns/{namespace}") == os.readlink(f"/proc/1/ns/{namespace}")
        except OSError:
            return False


def processes(*names: str) -> list[Process]:
    """Return the processes with one of these names on the host's network, lowest PID first.

    That leaves out daemons inside users' containers, such as Docker in Docker.
    """
    found = []
    for pid in sorted(int(entry) for entry in os.listdir("/proc") if entry.isdigit()):
        if read_text(f"/proc/{pid}/comm").strip() in names:
            argv = read_text(f"/proc/{pid}/cmdline").split("\0")[:-1]
            if argv and Process(pid, argv).shares("net"):
                found.append(Process(pid, argv))
    return found


def flag(argv: Sequence[str], *names: str) -> str | None:
    """Return a flag's last value in a command line, written as ``--name value`` or ``--name=value``."""
    value = None
    for position, word in enumerate(argv):
        name, equals, rest = word.partition("=")
        if name in names:
            value = rest if equals else next(iter(argv[position + 1 :]), None)
    return value
