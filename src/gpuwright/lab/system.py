"""Run programs on this machine, wait for things, and write files."""

import shlex
import subprocess
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from string import Template

from gpuwright.shared.errors import GpuwrightError

DATA = Path(__file__).parent / "data"

Progress = Callable[[str], None]


class _Template(Template):
    # Unit files, shell and apt all have their own use for "$".
    delimiter = "@@"


def run(
    *command: str | Path,
    stdin: bytes | None = None,
    check: bool = True,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
) -> subprocess.CompletedProcess[str]:
    """Run a program and wait for it. With ``check``, raise a failure with the end of its output."""
    words = [str(word) for word in command]
    raw = subprocess.run(words, input=stdin or b"", capture_output=True, cwd=cwd, env=env)
    result = subprocess.CompletedProcess(
        words, raw.returncode, raw.stdout.decode(errors="replace"), raw.stderr.decode(errors="replace")
    )
    if check and result.returncode:
        output = tail(result.stdout + result.stderr)
        raise GpuwrightError(f"`{shlex.join(words)}` exited with {result.returncode}:\n{output}")
    return result


def tail(text: str, lines: int = 30) -> str:
    """Return the last lines of a log."""
    return "\n".join(text.splitlines()[-lines:])


def wait_for(what: str, ready: Callable[[], bool], seconds: float) -> None:
    """Poll until ``ready`` returns True, or raise GpuwrightError after ``seconds``."""
    deadline = time.monotonic() + seconds
    while not ready():
        if time.monotonic() > deadline:
            raise GpuwrightError(f"Gave up after {seconds:.0f} s of waiting for {what}.")
        time.sleep(0.25)


def write(path: Path, text: str, mode: int = 0o644) -> None:
    """Write a file, and create any missing parent directories."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch(mode)
    path.chmod(mode)
    path.write_text(text)


def render(name: str | Path, **values: object) -> str:
    """Return a file under ``data`` with each ``@@{name}`` filled in."""
    return _Template((DATA / name).read_text()).substitute(values)
