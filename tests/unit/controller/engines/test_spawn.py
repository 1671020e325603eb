"""Running a program, on plain threads and under gevent."""

import subprocess
import sys

import pytest

PROGRAM = """
import io, tempfile
from gpuwright.controller.engines.pyinfra import spawn

def run(script, *stdin, timeout=None):
    with tempfile.TemporaryFile() as out:
        try:
            code = spawn.run(["sh", "-c", script], stdin, out, out, None, timeout)
        except TimeoutError:
            code = "late"
        out.seek(0)
        print(code, out.read().decode().strip())

run("exit 3")
run("wc -c", b"ab", io.BytesIO(bytes(5_000_000)), timeout=600)
run("echo unread; exit 4", bytes(5_000_000))
run("exec sleep 600", bytes(5_000_000), timeout=0.1)
run("yes | head -1")
"""


@pytest.mark.parametrize("start", ["", "from gevent import monkey; monkey.patch_all()"])
def test_status_input_and_timeout(start):
    done = subprocess.run(
        [sys.executable, "-c", start + PROGRAM], capture_output=True, text=True, timeout=120
    )
    assert done.stdout.splitlines() == ["3 ", "0 5000002", "4 unread", "late ", "0 y"], done.stderr
