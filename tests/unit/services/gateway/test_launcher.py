"""The launcher that each Python kernel's pod gets, in a made-up image with a stand-in for ipykernel."""

import json
import shutil
import signal
import socket
import subprocess
import sys
from importlib import resources

import pytest

from gpuwright.services.gateway.startup import OWN_LAUNCHER_STATUS
from tests.unit.services.builders import free_port

KERNEL = """
import json, os, signal, sys
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
with open(sys.argv[2], "r+") as connection:
    print(os.environ["WHICH"], json.load(connection)["key"], flush=True)
signal.sigwait([signal.SIGINT])
sys.exit(3)
"""


class Pod:
    def __init__(self, root):
        self.root, self.port, self.processes = root, free_port(), []
        for name in ("start.sh", "launcher.py"):
            shutil.copy(resources.files("gpuwright.services.gateway") / name, root)
        (root / "connection.json").write_text('{"key": "the-key"}')
        interrupts = {"ip": "127.0.0.1", "port": self.port, "password": "the-password"}
        (root / "interrupts.json").write_text(json.dumps(interrupts))

    def program(self, path, text=""):
        file = self.root / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"#!/bin/sh\n{text}\n")
        file.chmod(0o755)

    def python(self, path, *modules):
        library = self.root / f"lib-{path.replace('/', '-')}"
        library.mkdir()
        (library / "ipykernel_launcher.py").write_text(KERNEL)
        for module in modules:
            (library / f"{module}.py").touch()
        self.program(path, f"WHICH='{path}' PYTHONPATH='{library}' exec '{sys.executable}' -S \"$@\"")

    def start(self):
        command = ["/bin/sh", self.root / "start.sh", f"{self.root}/opt/*/bin"]
        env = {"PATH": f"{self.root}/bin:{self.root}/other bin", "TMPDIR": str(self.root)}
        self.processes.append(
            subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        )
        return self.processes[-1]

    def call(self, password):
        with socket.create_connection(("127.0.0.1", self.port)) as launcher:
            launcher.sendall(password)
            launcher.shutdown(socket.SHUT_WR)
            launcher.recv(1)


@pytest.fixture
def pod(tmp_path):
    pod = Pod(tmp_path)
    yield pod
    for process in pod.processes:
        process.terminate()
        process.communicate()


@pytest.mark.parametrize(
    "place", ["bin/python3", "bin/python3.10", "other bin/python", "opt/conda/bin/python"]
)
def test_of_two_pythons_the_one_with_ipykernel_runs_the_kernel(pod, place):
    pod.python("bin/python")
    pod.python(place, "ipykernel", "zmq")
    assert pod.start().stdout.readline() == f"{place} the-key\n"


def test_an_image_without_ipykernel_is_told_so(pod):
    pod.python("bin/python3")
    process = pod.start()
    assert f"can import ipykernel. Tried: {pod.root}/bin/python3. Add" in process.stdout.read()
    assert process.wait() == 1


def test_only_the_password_interrupts_the_kernel(pod):
    pod.python("bin/python", "ipykernel", "zmq")
    process = pod.start()
    process.stdout.readline()
    pod.call(b"")
    pod.call(b"the-pass")
    process.terminate()
    assert process.wait() == 128 + signal.SIGTERM

    process = pod.start()
    process.stdout.readline()
    pod.call(b"the-password")
    assert process.wait() == 3


def test_an_image_with_a_working_stock_launcher_keeps_its_own_command(pod):
    pod.program("bin/bootstrap-kernel.sh")
    pod.python("bin/python", "ipykernel", "zmq", "Cryptodome")
    assert pod.start().wait() == OWN_LAUNCHER_STATUS


def test_a_stock_launcher_that_would_start_the_wrong_python_is_passed_over(pod):
    """As in elyra/kernel-tf-gpu-py:3.3.0."""
    pod.program("bin/bootstrap-kernel.sh")
    pod.python("bin/python")
    pod.python("bin/python3", "ipykernel", "zmq", "Cryptodome")
    assert pod.start().stdout.readline() == "bin/python3 the-key\n"
