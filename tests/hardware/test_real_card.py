"""Against a real driver: run on a machine with a card that has 8 GiB free, in the host's PID namespace."""

import asyncio
import importlib.util
import os
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from gpuwright.controller.verify import cuda, scripts
from gpuwright.controller.verify.model import Failed
from gpuwright.services.common import discovery
from gpuwright.services.node_agent.readings import take_sample
from gpuwright.shared import names
from gpuwright.shared.gpu import smi

pytestmark = [pytest.mark.full, pytest.mark.skipif(not shutil.which("nvidia-smi"), reason="needs a card")]

MANUAL = Path(__file__).parents[2] / "docs/monitoring.md"
SHARE_MIB = 3072
TOLERANCE_MIB = 1024
# Each takes blocks of 256 MiB until it is refused, and prints how many it got.
FILL = """
held = []
try:
    while len(held) < 24:
        held.append({block})
except {refusal}:
    pass
print(len(held))
"""
FRAMEWORKS = {
    "torch": (
        "import os, torch",
        FILL.format(block="torch.ones(2**26, device='cuda')", refusal="torch.cuda.OutOfMemoryError"),
    ),
    "tensorflow": (
        "import os, tensorflow as tf",
        FILL.format(block="tf.ones(2**26)", refusal="tf.errors.ResourceExhaustedError"),
    ),
}


def first_card():
    return smi.parse(*asyncio.run(discovery.run_program(*smi.QUERY))).cards[0]


@contextmanager
def program(framework, code):
    """A Python on the first card, which waits for a line on its input after ``code``."""
    if not importlib.util.find_spec(framework):
        pytest.skip(f"needs {framework}")
    env = {**os.environ, "CUDA_VISIBLE_DEVICES": first_card().uuid, names.CONTAINER_MIB: str(SHARE_MIB)}
    command = [sys.executable, "-u", "-c", f"{code}\ninput()"]
    with subprocess.Popen(
        command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as child:
        try:
            yield child
        finally:
            child.kill()


def used_by(child):
    sample = asyncio.run(take_sample(discovery.run_program, []))
    assert sample.problem == ""
    card = sample.cards[0]
    [used] = [process.used_mib for process in card.processes if process.pid == child.pid]
    assert used <= card.used_mib <= card.total_mib
    print(f"PID {child.pid}: {card}")
    return used


def test_discovery_finds_the_card_and_its_device_node():
    card, found = first_card(), discovery.Discovery(Path("/dev"))
    asyncio.run(found.refresh())
    assert (found.problem, found.cards[card.uuid].units) == ("", card.memory_mib // 1024)
    from_xml = discovery._minors_from_xml(subprocess.check_output(["nvidia-smi", "-q", "-x"], text=True))
    assert discovery._minors_from_proc()[card.uuid] == from_xml[card.uuid]
    assert found.device_nodes(card.uuid)[:2] == [f"/dev/nvidia{from_xml[card.uuid]}", "/dev/nvidiactl"]


def test_the_cuda_trial_passes_on_the_card_and_fails_without_it():
    def trial(visible):
        env = {**os.environ, "CUDA_VISIBLE_DEVICES": visible}
        done = subprocess.run(
            [sys.executable, "-c", scripts.source("cuda")], env=env, capture_output=True, text=True
        )
        return cuda.judge(done.returncode, done.stdout + done.stderr, card.uuid)

    card = first_card()
    assert trial(card.uuid).name == card.name
    with pytest.raises(Failed, match="CUDA_ERROR_NO_DEVICE"):
        trial("")


def test_an_allocation_shows_in_its_processs_reading():
    steps = (
        "torch.ones(1, device='cuda'); print(); input(); held = torch.empty(2**29, device='cuda'); print()"
    )
    with program("torch", f"import torch; {steps}") as child:
        child.stdout.readline()
        context = used_by(child)
        print(file=child.stdin, flush=True)
        child.stdout.readline()
        assert used_by(child) - context == pytest.approx(2048, abs=8)
    assert context < TOLERANCE_MIB


@pytest.mark.parametrize(("position", "framework"), list(enumerate(FRAMEWORKS)))
def test_the_manuals_two_lines_cap_a_framework_at_its_share(position, framework):
    imports, fill = FRAMEWORKS[framework]
    cap = re.findall(r"(?s)```python\n(.*?)```", MANUAL.read_text())[position]
    with program(framework, "\n".join([imports, cap, fill])) as child:
        held = int(child.stdout.readline()) * 256
        print(f"{framework} got {held} MiB")
        assert SHARE_MIB - 256 <= held <= SHARE_MIB
        assert used_by(child) <= SHARE_MIB + TOLERANCE_MIB
