"""The CUDA trial on the lab's libcuda, and the rules of the real driver API that this library keeps."""

import subprocess
import sys

import pytest

from gpuwright.controller.verify import cuda as verdict
from gpuwright.controller.verify import scripts
from gpuwright.controller.verify.model import Failed, Skipped
from gpuwright.lab.nvidia import cards, cuda
from gpuwright.lab.spec import HostSpec

SCRIPT = scripts.source("cuda")


class Container:
    """A container that was given the second of its host's two cards."""

    def __init__(self, root):
        self.root = root
        cards.write_cards(root, HostSpec.parse("gpu1:worker:2"))
        self.uuids = [row.split("\t")[1] for row in (root / cards.STATE / "cards").read_text().splitlines()]
        (root / cuda.NAME).write_bytes(cuda.library())
        (root / "dev").mkdir()
        for name in ("nvidiactl", "nvidia-uvm", "nvidia1"):
            (root / "dev" / name).touch()

    def run(self, script=SCRIPT, **env):
        env |= {"LD_LIBRARY_PATH": str(self.root), "NVIDIA_SIMULATED_ROOT": str(self.root)}
        done = subprocess.run([sys.executable, "-Ic", script], env=env, capture_output=True, text=True)
        return done.returncode, done.stdout + done.stderr

    def judge(self, script=SCRIPT):
        return verdict.judge(*self.run(script), self.uuids[1])


@pytest.fixture
def container(tmp_path):
    return Container(tmp_path)


def test_the_trial_passes_on_the_card_that_was_granted(container):
    card = container.judge()
    assert (card.uuid, card.capability) == (container.uuids[1], (7, 5))
    with pytest.raises(Failed, match=f"should see {container.uuids[0]} alone"):
        verdict.judge(*container.run(), container.uuids[0])


@pytest.mark.parametrize(
    ("fault", "layer", "words"),
    [
        (cuda.CudaFault.NOT_READY, "cuda", "cuInit gave CUDA_ERROR_SYSTEM_NOT_READY.*fabricmanager"),
        (cuda.CudaFault.NO_COMPILER, "driver", "cuModuleLoadData gave.*ptxjitcompiler"),
        (cuda.CudaFault.WRONG_RESULT, "cuda", "got 1 of its results wrong"),
        (cards.DriverFault.MISMATCH, "driver", "differ in version"),
    ],
)
def test_each_fault_is_found_and_named(container, fault, layer, words):
    (container.root / cards.STATE / "fault").write_text(f"{fault}\n")
    with pytest.raises(Failed, match=words) as caught:
        container.judge()
    assert caught.value.layer == layer


def test_a_card_that_others_have_filled_is_no_fault(container):
    (container.root / cards.STATE / "fault").write_text(cuda.CudaFault.NO_MEMORY)
    with pytest.raises(Skipped, match="filled the card"):
        container.judge()


@pytest.mark.parametrize(
    ("missing", "words"), [("nvidia-uvm", "has /dev/nvidia-uvm"), ("nvidia1", "CUDA sees no card")]
)
def test_cuda_needs_its_device_nodes(container, missing, words):
    (container.root / "dev" / missing).unlink()
    with pytest.raises(Failed, match=words):
        container.judge()


def test_a_container_without_the_library_blames_the_runtime(container):
    with pytest.raises(Failed, match="capability compute") as caught:
        container.judge(SCRIPT.replace(cuda.NAME, "libabsent.so.1"))
    assert caught.value.layer == "runtime"


def test_visible_devices_are_chosen_and_ordered(container):
    (container.root / "dev/nvidia0").touch()

    def seen(value):
        report = scripts.report_in(container.run(CUDA_VISIBLE_DEVICES=value)[1])
        return [container.uuids.index(card["uuid"]) for card in report["cards"] if card["wrong"] == 0]

    assert [seen(value) for value in ("1,0", "0,-1,1", container.uuids[1][:12], "")] == [[1, 0], [0], [1], []]
    with pytest.raises(Failed, match="should see one card alone"):
        verdict.judge(*container.run(), None)


@pytest.mark.parametrize(
    ("right", "wrong", "words"),
    [
        ('call("cuInit", 0)', "pass", "cuDeviceGetCount gave CUDA_ERROR_NOT_INITIALIZED"),
        ('call("cuCtxSetCurrent", context)', "pass", "cuModuleLoadData gave CUDA_ERROR_INVALID_CONTEXT"),
        ("byref(device), ordinal", "byref(device), 1", "cuDeviceGet gave CUDA_ERROR_INVALID_DEVICE"),
        ('module, b"scale"', 'module, b"other"', "CUDA_ERROR_NOT_FOUND"),
        ('"cuLaunchKernel", function', '"cuLaunchKernel", module', "CUDA_ERROR_INVALID_HANDLE"),
        ('HtoD_v2", address', 'HtoD_v2", address.value % 2**32', "HtoD_v2 gave CUDA_ERROR_INVALID_VALUE"),
        ("function, BLOCKS,", "function, BLOCKS + 1,", "cuCtxSynchronize gave CUDA_ERROR_ILLEGAL_ADDRESS"),
        ("function, BLOCKS,", "function, BLOCKS - 1,", "got 128 of its results wrong"),
        ("%r6, %r4, %r5, %r3;", "%r6, %r4, %r5, %r2;", "got 3968 of its results wrong"),
        ("%r<7>", "%r<6>", "CUDA_ERROR_INVALID_PTX"),
        ("add.u64", "add.u32", "CUDA_ERROR_INVALID_PTX"),
        ("sm_30", "sm_90", "CUDA_ERROR_INVALID_PTX"),
    ],
)
def test_a_mistake_in_the_trial_would_show(container, right, wrong, words):
    assert SCRIPT.count(right) == 1
    with pytest.raises(Failed, match=words):
        container.judge(SCRIPT.replace(right, wrong))
