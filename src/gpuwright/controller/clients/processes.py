"""Run a program on the controller, and hide the environment's secrets in its output."""

import contextlib
import os
import re
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence

from gpuwright.host.system import tail
from gpuwright.shared.errors import GpuwrightError
from gpuwright.shared.redact import HIDDEN, redact

_SECRET_NAME = re.compile(r"PASS|SECRET|TOKEN|KEY|CREDENTIAL", re.IGNORECASE)
_GRACE_SECONDS = 20


def scrubbed(text: str, *others: str) -> str:
    """Return ``text`` with the environment's secrets and the strings in ``others`` hidden."""
    secrets = (value.strip() for name, value in os.environ.items() if _SECRET_NAME.search(name))
    for secret in sorted([*secrets, *others], key=len, reverse=True):
        if len(secret) > 3:
            text = text.replace(secret, HIDDEN)
    return redact(text)


def run(
    argv: Sequence[str],
    seconds: float,
    watch: Callable[[], None] = lambda: None,
    variables: Mapping[str, str] | None = None,
) -> tuple[int, str]:
    """Run a program for at most ``seconds``, and return its exit status and last lines of output.

    ``watch`` is called every second, and may raise an exception to stop the program.
    """
    program, deadline = os.path.basename(argv[0]), time.monotonic() + seconds
    # A file, so that a child can finish its work after the autoscaler has been killed.
    with tempfile.TemporaryFile() as log:
        try:
            child = subprocess.Popen(
                argv,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                env={**os.environ, **(variables or {})},
            )
        except OSError as error:
            raise GpuwrightError(f"{program} cannot be run: {error.strerror}") from None
        try:
            while not _ends(child, min(1, seconds)):
                watch()
                if time.monotonic() > deadline:
                    raise GpuwrightError(f"{program} did not end in {seconds:.0f} s")
        finally:
            for number in (signal.SIGTERM, signal.SIGKILL):
                if child.poll() is None:
                    with contextlib.suppress(ProcessLookupError):
                        os.killpg(child.pid, number)
                    _ends(child, _GRACE_SECONDS)
        log.seek(0)
        return child.returncode, tail(scrubbed(log.read().decode(errors="replace")), 12)


def _ends(child: "subprocess.Popen[bytes]", seconds: float) -> bool:
    with contextlib.suppress(subprocess.TimeoutExpired):
        child.wait(seconds)
    return child.returncode is not None
