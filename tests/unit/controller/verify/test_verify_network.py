"""The check of traffic between nodes. Its script runs here, against loopback."""

import socket
import subprocess
import sys
import types

import pytest

from gpuwright.controller.verify import network
from gpuwright.controller.verify.model import Failed, Skipped
from gpuwright.controller.verify.trials import Finished


def dns(node, ready="True"):
    status = {"podIP": "127.0.0.1", "conditions": [{"type": "Ready", "status": ready}]}
    return {"metadata": {}, "spec": {"nodeName": node}, "status": status}


def check(server, *pods):
    def run(node, image, command, units):
        _, *arguments = network.command(command[5:], server.getsockname()[1], attempts=1)
        done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
        return Finished({}, done.returncode, done.stdout)

    return network.check(
        types.SimpleNamespace(cluster=types.SimpleNamespace(get=lambda *_: pods), run=run), "gpu1", ""
    )


def test_it_passes_only_when_a_pod_on_another_node_answers():
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        with pytest.raises(Failed, match=r"cannot reach the DNS pods on cp1: .*refused.* UDP port 8472"):
            check(server, dns("cp1"))
        server.listen()
        assert check(server, dns("cp1")) == "a pod there reaches a pod on cp1"
        with pytest.raises(Skipped, match="another node"):
            check(server, dns("gpu1"), dns("cp1", ready="False"))
